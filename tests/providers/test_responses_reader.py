import pytest

from tests.providers.driver import read
from tests.providers.streams import ARGS
from tests.providers.streams import Responses as r


def turn(*events, **end):
    return read("openai", *events, r.end(**end))


def test_sentence_and_call_can_be_open_at_once():
    events = [
        r.item("added", 0, "message"),
        r.delta(0, "Let me check the payment"),
        r.call("added", 1),
        r.args(1, '{"id": "INV-'),
        r.delta(0, " status on that invoice."),
        r.args(1, '2291"}'),
    ]
    sentence = "Let me check the payment status on that invoice."
    expected = [("text", sentence), ("get_invoice", ARGS)]
    assert read("openai", *events).shape == expected
    talk = turn(*events, r.call("done", 1, ARGS), r.said(0, sentence))
    assert (talk.shape, talk.calls[0].provider_id) == (expected, "call_31Ab")


def test_done_item_is_the_truth():
    talk = turn(r.call("added", 0), r.args(0, '{"id": 1}'), r.call("done", 0, ARGS), r.args(0, "}"))
    assert talk.shape == [("get_invoice", ARGS)]


@pytest.mark.parametrize("again", [0, 1])
def test_repeated_announcement_makes_no_twin(again):
    def whole(index):
        return [r.call("added", index), r.args(index, ARGS), r.call("done", index, ARGS)]

    assert turn(*whole(0), *whole(again)).shape == [("get_invoice", ARGS)]
    assert turn(*whole(0)[:2], *whole(again)[:2]).shape == [("get_invoice", ARGS)]


def test_snapshot_supplies_what_was_never_done_or_announced_though_ids_change():
    output = [r.said(0, "Hello.", id="new")["item"], r.call("done", 1, ARGS)["item"]]
    talk = turn(r.item("added", 0, "message", id="old"), r.delta(0, "Hel"), output=output)
    assert talk.shape == [("text", "Hello."), ("get_invoice", ARGS)]


def test_stream_without_indexes_or_item_ids_as_llama_cpp_sends_it():
    events = [
        r.item("added", 0, "message", id="msg_1"),
        r.delta(0, "Hi") | {"item_id": "msg_1"},
        r.call("added", 0, id="fc_a"),
        r.args(0, "{}") | {"item_id": "fc_a"},
        r.call("added", 0, id="fc_b"),
        r.args(0, ARGS) | {"item_id": "fc_b"},
        r.said(0, "Hi", id="msg_1"),
        r.call("done", 0, "{}", "fc_a"),
        r.call("done", 0, ARGS, "fc_b"),
    ]
    for event in events:
        del event["output_index"]
    talk = turn(*events, output=[event["item"] for event in events[-3:]])
    assert talk.shape == [("text", "Hi"), ("get_invoice", "{}"), ("get_invoice", ARGS)]


def test_resumed_stream_opens_its_text_but_never_guesses_a_call():
    assert turn(r.delta(0, "Hi")).shape == [("text", "Hi")]
    assert turn(r.args(0, "{}")).ending.status == "failed"


@pytest.mark.parametrize("status", ["incomplete", "completed"])
def test_incomplete_call_truncates_the_turn(status):
    talk = turn(r.call("done", 0, "{}", status="incomplete"), status=status)
    assert talk.ending.status == "truncated"


def test_content_filter_forbids_running_calls():
    talk = turn(status="incomplete", incomplete_details={"reason": "content_filter"})
    assert (talk.ending.stop_reason, talk.ending.runnable) == ("content_filter", False)


def test_hosted_call_shows_only_the_states_that_were_reported():
    action = {"query": "rain"}
    talk = turn(
        r.item("added", 0, "web_search_call", id="ws_1"),
        {"type": "response.web_search_call.searching", "output_index": 0},
        r.item("done", 0, "web_search_call", id="ws_1", status="completed", action=action),
        r.item("done", 1, "mcp_call", id="mcp_1", name="echo", arguments="{}", error="Down"),
        r.item("added", 2, "file_search_call", id="fs_1", status="in_progress"),
    )
    states = [[step.state for step in call.history] for call in talk.calls]
    assert states == [["preparing", "running", "succeeded"], ["preparing", "failed"], ["preparing"]]
    assert talk.calls[0].args == action
    assert {call.executor for call in talk.calls} == {"provider"}


def test_shell_call_is_ours_unless_hosted():
    shell = {"call_id": "c", "action": {"commands": ["ls"]}}
    ours = turn(r.item("done", 0, "shell_call", **shell))
    assert ours.shape == [("shell_call", '{"commands":["ls"]}')]
    assert ours.calls[0].executor == "dispatcher"
    hosted = turn(
        r.item("done", 0, "shell_call", environment={"type": "container_reference"}, **shell),
        r.item("done", 1, "shell_call_output", call_id="c", output=[{"stdout": "a"}]),
    )
    assert (hosted.calls[0].result, hosted.blocks[1].hidden) == ([{"stdout": "a"}], True)


def test_xai_search_is_not_ours_to_run():
    talk = turn(r.item("done", 0, "custom_tool_call", name="x_keyword_search", input="{}"))
    assert talk.calls[0].executor == "provider"
