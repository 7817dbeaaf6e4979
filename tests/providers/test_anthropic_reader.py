import pytest

from tests.providers.driver import Talk, read, sse
from tests.providers.streams import ARGS, sample
from tests.providers.streams import Messages as m
from turnlog.core.events import Usage

SEARCH = [
    m.call(0, "srv_1", "web_search", "server_tool_use", input={}),
    m.delta(0, partial_json='{"query": "rain"}'),
    m.stop(0),
]


def turn(*events, reason="tool_use"):
    return read("anthropic", *events, *m.end(reason))


def test_thinking_and_a_call_can_be_open_at_once():
    talk = turn(
        m.start(0, "thinking"),
        m.delta(0, thinking="Look "),
        m.call(1),
        m.delta(1, partial_json=ARGS[:9]),
        m.delta(0, thinking="it up."),
        m.delta(1, partial_json=ARGS[9:]),
        m.stop(1),
        m.stop(0),
    )
    assert talk.shape == [("thinking", "Look it up."), ("get_invoice", ARGS)]


@pytest.mark.parametrize(("fields", "text"), [({}, ""), ({"input": {"a": 1}}, '{"a":1}')])
def test_arguments_without_deltas_come_from_the_start_event(fields, text):
    assert turn(m.call(0, **fields), m.stop(0)).shape == [("get_invoice", text)]


def test_call_cut_off_before_its_arguments_is_not_given_any():
    talk = turn(m.call(0, input={}), reason="max_tokens")
    assert (talk.ending.status, talk.shape) == ("truncated", [("get_invoice", "")])


@pytest.mark.parametrize("again", [0, 1])
@pytest.mark.parametrize("replayed", [True, False])
def test_repeated_announcement_makes_no_twin_and_doubles_nothing(again, replayed):
    rest = [ARGS[:4], ARGS[4:]] if replayed else [ARGS[9:]]
    deltas = [m.delta(again, partial_json=text) for text in rest]
    talk = turn(m.call(0), m.delta(0, partial_json=ARGS[:9]), m.call(again), *deltas, m.stop(again))
    assert talk.shape == [("get_invoice", ARGS)]


def test_another_call_under_a_used_index_is_its_own_call():
    first = [m.call(0, "a", input={"n": 1}), m.stop(0)]
    talk = turn(*first, m.call(0, "b", input={"n": 2}), m.stop(0))
    assert [call.args for call in talk.calls] == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("stray", [m.delta(0, partial_json="{"), m.delta(7, text="lost")])
def test_delta_that_has_no_block_fails_the_turn(stray):
    talk = turn(m.start(0, "text"), m.delta(0, text="Hi"), stray)
    assert (talk.ending.status, talk.ending.retryable) == ("failed", True)
    assert talk.shape == [("text", "Hi")]


def test_incomplete_block_is_void_and_a_fallback_reuses_its_index():
    talk = turn(
        m.call(0),
        m.stop(0, incomplete=True),
        m.start(0, "fallback", to={"model": "n"}),
        m.stop(0),
        m.start(1, "text", text="Hi"),
        reason="end_turn",
    )
    assert [block.void for block in talk.blocks] == [True, False, False]
    assert [part["type"] for part in talk.messages("anthropic")[1]["content"]] == [
        "fallback",
        "text",
    ]


@pytest.mark.parametrize(
    ("content", "state"), [([{"url": "u"}], "succeeded"), ({"type": "search_error"}, "failed")]
)
def test_result_in_the_next_response_settles_the_providers_card(content, state):
    talk = turn(*SEARCH, reason="pause_turn")
    [card] = talk.calls
    assert talk.ending.paused and (card.executor, card.args) == ("provider", {"query": "rain"})
    result = m.start(0, "web_search_tool_result", tool_use_id="srv_1", content=content)
    talk.turn("anthropic", sse(result, m.stop(0), *m.end()))
    assert [step.state for step in card.history] == ["preparing", state]
    assert card.result == content and talk.blocks[0].hidden


def test_card_cites_the_frame_that_announced_it():
    events = sample("anthropic")
    [call] = Talk().turn("anthropic", sse(*events)).calls
    assert events[call.history[0].offset]["content_block"]["type"] == "tool_use"


def test_refusal_forbids_running_its_calls():
    assert not turn(m.call(0), m.stop(0), reason="refusal").ending.runnable


def test_cut_turn_keeps_the_usage_so_far():
    talk = read("anthropic", *sample("anthropic")[:4])
    assert talk.c.turns[-1].usage == Usage(10, None, 3, partial=True)
