import asyncio
import json

import pytest

from tests.runs.talk import agents, every_format, states, texts
from turnlog import tool
from turnlog.testing import Call, Interleave, Raw, Reply, Text, Thinking, Wait

ran = []


@pytest.fixture(autouse=True)
def _forget():
    ran.clear()


@tool(read_only=True)
async def get_invoice(id: str) -> dict[str, str]:
    ran.append(id)
    return {"id": id, "status": "paid"}


@tool
def clock() -> str:
    ran.append("clock")
    return "noon"


@tool
def write(title: str, body: str = "") -> int:
    ran.append(title)
    return len(body)


@tool
def awkward() -> dict[str, str]:
    return {"k\0\udc00": "a\0b\ud83dc😀"}


@tool
def large(size: int) -> str:
    return "é" * (size // 2)


AGENTS = agents(get_invoice, clock, write, awkward, large)


def sse(*events):
    return Raw(
        "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events).encode()
    )


def block(index, **content):
    return {"type": "content_block_start", "index": index, "content_block": content}


def stop(index):
    return {"type": "content_block_stop", "index": index}


def message(*events, reason):
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 1}}}
    end = {"type": "message_delta", "delta": {"stop_reason": reason}}
    return Reply(sse(start, *events, end, {"type": "message_stop"}))


@every_format
async def test_a_text_and_a_call_that_are_open_at_once_stay_apart(talk, format):
    text = Text(["Let me check the payment", " status on that invoice."])
    call = Call("get_invoice", ['{"id": "INV-', '2291"}'], id="call_31Ab")
    talk.script(Reply(Interleave(text, call, order=[0, 1, 0, 1], close=[1, 0])), Reply("Paid."))
    _, sentence, card, _ = (await talk.ask()).blocks
    assert sentence.text == "Let me check the payment status on that invoice."
    assert (card.id, card.provider_id) == ("1.1", "call_31Ab")
    assert (card.args_text, ran) == ('{"id": "INV-2291"}', ["INV-2291"])


@pytest.mark.parametrize("format", ["anthropic", "openai"])
async def test_blocks_keep_the_order_of_announcement_whenever_they_close(talk, format):
    calls = Call("get_invoice", {"id": "A"}), Call("get_invoice", {"id": "B"})
    first = Interleave(Thinking("I need both of them."), *calls, close=[2, 1, 0])
    talk.script(Reply(first, Thinking("Now wait."), "Looking."), Reply("Paid."))
    live = await talk.ask()
    kinds = [each.kind for each in live.blocks if each.turn == 1]
    assert kinds == ["thinking", "call", "call", "thinking", "text"]
    assert live.blocks[1].text == "I need both of them."
    assert [card.args for card in live.calls] == [{"id": "A"}, {"id": "B"}]
    assert live == await talk.user.view(talk.id)


@every_format
async def test_a_call_with_no_preamble_draws_no_empty_bubble(talk, format):
    talk.script(Reply(Text([]), Call("clock")), Reply("Noon."))
    assert [each.kind for each in (await talk.ask()).blocks] == ["text", "call", "text"]


@every_format
async def test_a_promise_to_look_draws_no_card(talk, format):
    talk.script(Reply("Let me look that up"))
    view = await talk.ask()
    assert (view.calls, view.runs[0].status, len(talk.requests)) == ([], "finished", 1)


async def test_a_repeated_announcement_makes_no_twin(talk):
    announced = block(0, type="tool_use", id="toolu_1", name="clock", input={})
    talk.script(message(announced, announced, stop(0), reason="tool_use"), Reply("Noon."))
    (card,) = (await talk.ask()).calls
    assert (states(card), ran) == (["preparing", "queued", "running", "succeeded"], ["clock"])


@every_format
async def test_arguments_that_parse_start_nothing_before_the_turn_ends(talk, format):
    gate = asyncio.Event()
    talk.script(Reply(Call("get_invoice", {"id": "A"}), Wait(gate)), Reply("Paid."))
    await talk.send()
    view = await talk.until(lambda view: view.calls and view.calls[0].args_text.endswith("}"))
    assert (view.calls[0].state, view.calls[0].args, ran) == ("preparing", None, [])
    gate.set()
    assert (await talk.wait()).calls[0].state == "succeeded"


@every_format
async def test_an_empty_argument_string_is_an_empty_object(talk, format):
    talk.script(Reply(Call("clock", "")), Reply("Noon."))
    (card,) = (await talk.ask()).calls
    assert (card.args, ran) == ({}, ["clock"])
    assert talk.requests[1].results[0].args == {}


@every_format
async def test_a_call_that_is_cut_off_never_runs_and_the_model_is_told(talk, format):
    cut = Reply(Call("write", '{"title": "Plan", "body": "It beg'), stop="length")
    talk.script(cut, Reply("That was too long."), Reply("Yes."))
    view = await talk.ask()
    (card,) = view.calls
    assert (card.state, card.reason, card.args, ran) == ("failed", "truncated", None, [])
    assert view.turns[1].status == "truncated"
    assert "cut off" in talk.requests[1].results[0].content
    assert (await talk.ask("Still there?")).answer == "Yes."


@every_format
async def test_nul_is_kept_and_half_a_surrogate_pair_is_replaced(talk, format):
    odd, kept = "a\0b\ud83dc😀", "a\0b\ufffdc😀"
    calls = Call("awkward"), Call("get_invoice", {"id": odd})
    talk.script(Reply(Text([odd]), *calls), Reply("Done."))
    view = await talk.ask(odd, id="\0")
    assert texts(view) == [kept, kept, "Done."]
    assert (view.calls[0].result, ran) == ({"k\0\ufffd": kept}, [kept])
    stored = [each async for each in talk.operator.calls(conversation=talk.id)]
    assert [each.result for each in stored] == [card.result for card in view.calls]


@every_format
async def test_a_megabyte_of_arguments_and_four_of_result_arrive_whole(talk, format):
    text = json.dumps({"title": "big", "body": "x" * 2**20})
    pieces = [text[at : at + 50_000] for at in range(0, len(text), 50_000)]
    talk.script(Reply(Call("write", pieces), Call("large", {"size": 4 << 20})), Reply("Done."))
    view = await talk.ask()
    assert [card.result for card in view.calls] == [2**20, "é" * (2 << 20)]
    assert len(talk.requests[1].results[0].args["body"]) == 2**20
    assert (await talk.user.view(talk.id, at=view.seq - 1)).calls == view.calls


@every_format
async def test_no_request_holds_display_state(talk, format):
    talk.script(Reply("Checking.", Call("get_invoice", {"id": "A"})), Reply("Paid."), Reply("Ok."))
    await talk.ask()
    await talk.user.feedback(talk.id, "expanded", call="1.1")
    await talk.user.feedback(talk.id, "wrong")
    await talk.ask("Thanks.")
    shown = "succeeded preparing queued running history args_text executor expanded wrong seq"
    for word in [*shown.split(), '"ms"', '"state"', '"turn"', "1.1"]:
        assert word.encode() not in talk.requests[2].raw


async def test_a_call_that_the_provider_runs_has_a_card_and_is_never_dispatched(talk):
    search = block(0, type="server_tool_use", id="srvtoolu_1", name="clock", input={})
    found = block(1, type="web_search_tool_result", tool_use_id="srvtoolu_1", content=[])
    talk.script(message(search, stop(0), found, stop(1), reason="end_turn"))
    view = await talk.ask()
    (card,) = view.calls
    assert (card.executor, card.state, ran) == ("provider", "succeeded", [])
    assert "queued" not in states(card)
    assert (view.runs[0].status, len(talk.requests)) == ("finished", 1)
