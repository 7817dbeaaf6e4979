import asyncio

import pytest

from tests.runs.talk import FORMATS, agents, every_format, texts
from turnlog import Agent, Model, tool
from turnlog.errors import Conflict
from turnlog.testing import Call, Cut, ErrorFrame, HttpError, Reply, Stall, Text, Thinking, Wait

ran = []


@tool
def pay() -> str:
    ran.append("pay")
    return "paid"


AGENTS = [
    *agents(pay, max_turns=3, models=[f"{format}:other" for format in FORMATS]),
    Agent("impatient", Model("anthropic:m", idle_seconds=0.2)),
]


def statuses(view):
    return [turn.status for turn in view.turns[1:]]


@every_format
@pytest.mark.parametrize("status", [429, 500])
async def test_a_retry_waits_as_long_as_the_provider_asks(talk, format, status):
    talk.script(HttpError(status, retry_after=0.2), Reply("Hello."))
    view = await talk.ask()
    assert (statuses(view), view.answer) == (["superseded", "complete"], "Hello.")
    assert (view.turns[2].started_at - view.turns[1].ended_at).total_seconds() >= 0.2


@every_format
@pytest.mark.parametrize("trouble", [Cut(), ErrorFrame()], ids=["cut", "error frame"])
async def test_live_and_later_readers_end_with_one_copy_of_a_retried_answer(talk, format, trouble):
    ran.clear()
    gate = asyncio.Event()
    talk.script(Reply("Half an", Call("pay"), Wait(gate), trouble), Reply("Half an answer."))
    await talk.send()
    watched = await talk.until_state("preparing")
    gate.set()
    live = await talk.user.wait(talk.id, view=watched)
    assert live == await talk.user.view(talk.id)
    assert (statuses(live), texts(live)) == (["superseded", "complete"], ["Go.", "Half an answer."])
    assert (live.blocks[2].state, live.blocks[2].reason, ran) == ("cancelled", "interrupted", [])
    assert talk.requests[1].raw == talk.requests[0].raw
    assert {event.turn for event in await talk.events() if event.type == "frame"} == {1, 2}


@pytest.mark.parametrize("pings", [None, 0.05])
async def test_a_provider_that_goes_silent_is_hung_up_on_and_asked_again(talk, pings):
    talk.agent = "impatient"
    talk.script(Reply(Text(["Well", Stall(pings)])), Reply("Hello."))
    view = await talk.ask()
    assert (statuses(view), view.answer) == (["superseded", "complete"], "Hello.")
    assert "stalled" in view.turns[1].error
    assert talk.requests[0].closed.is_set()


async def test_a_run_fails_after_three_attempts_and_an_operator_can_retry_it(talk):
    overloaded = HttpError(529, "shard eu-7 is down", retry_after=0)
    talk.script(Reply(Call("pay")), overloaded, overloaded, overloaded, Reply("Paid."))
    view = await talk.ask()
    assert statuses(view) == ["complete", "superseded", "superseded", "failed"]
    assert (view.runs[0].status, view.runs[0].reason) == ("failed", "provider_error")
    assert "eu-7" not in repr(view)
    assert "eu-7" in (await talk.operator.view(talk.id)).runs[0].detail

    view = await talk.wait((await talk.operator.retry(talk.id)).run)
    assert (texts(view), len(view.calls)) == (["Go.", "Paid."], 1)
    with pytest.raises(Conflict, match="Only a failed run"):
        await talk.operator.retry(talk.id)


@every_format
async def test_a_refused_key_fails_the_run_at_once_and_not_the_conversation(talk, format):
    talk.script(HttpError(401), Reply("Hello."))
    view = await talk.ask()
    assert (statuses(view), "API key" in view.runs[0].error) == (["failed"], True)
    assert (await talk.ask("Again.")).answer == "Hello."


async def test_a_paused_turn_is_sent_back_so_that_it_can_go_on(talk):
    talk.script(Reply("Searching.", stop="pause"), Reply("Found."))
    view = await talk.ask()
    assert (texts(view), len(view.runs)) == (["Go.", "Searching.", "Found."], 1)
    assert talk.requests[1].body["messages"][-1]["role"] == "assistant"


@every_format
async def test_a_refusal_ends_the_run_and_runs_none_of_its_calls(talk, format):
    ran.clear()
    talk.script(Reply(Call("pay"), stop="refusal"), Reply("Hello."))
    view = await talk.ask()
    assert (view.runs[0].status, view.calls[0].state, ran) == ("finished", "cancelled", [])
    assert (await talk.ask("Something else.")).answer == "Hello."


@every_format
async def test_an_empty_answer_does_not_break_the_next_request(talk, format):
    talk.script(Reply(), Reply("Hello."))
    assert (await talk.ask()).runs[0].status == "finished"
    assert (await talk.ask("Well?")).answer == "Hello."


async def test_a_looping_model_stops_with_a_stated_reason(talk):
    talk.script(lambda _: Reply(Call("pay")))
    (run,) = (await talk.ask()).runs
    assert (run.status, run.reason, len(talk.requests)) == ("failed", "turn_limit", 3)
    assert "3 model turns" in run.error
    talk.script(Reply("Hello."))
    assert (await talk.ask("Stop that.")).answer == "Hello."


@every_format
async def test_signed_thinking_goes_back_only_to_the_model_that_made_it(talk, format):
    thoughts = Thinking("First thought."), Thinking(redacted=True), Thinking("Second thought.")
    talk.script(Reply(*thoughts, Call("pay")), lambda _: Reply(Thinking("More."), "Done."))
    await talk.ask()
    own = talk.requests[1].raw
    assert 0 < own.index(b"First thought.") < own.index(b"Second thought.")
    for other in FORMATS:
        assert (await talk.ask("And?", model=f"{other}:other")).answer == "Done."
        assert b"First thought." not in talk.requests[-1].raw


async def test_one_bad_thinking_block_does_not_end_the_conversation(talk):
    def picky(request):
        if b"Spoilt" in request.raw:
            return HttpError(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
        return Reply("Fine.")

    talk.script(Reply(Thinking("Spoilt."), Call("pay")), picky)
    assert (await talk.ask()).answer == "Fine."
    assert (await talk.ask("And?")).answer == "Fine."
    assert len(talk.requests) == 4
