"""A second message, or a stop, in each phase of a run."""

import asyncio

import pytest

from tests.runs.talk import agents, eventually, texts
from turnlog import Approval, tool
from turnlog.core.runs import MAX_QUEUED
from turnlog.errors import Conflict, Invalid, TooMany
from turnlog.testing import Call, HttpError, Reply, Stall, Text


@tool
async def hang() -> None:
    await asyncio.Future()


@tool(approval=Approval())
def pay() -> str:
    raise AssertionError("Nobody approved this.")


AGENTS = agents(hang, pay)


def has_states(*wanted):
    return lambda view: tuple(card.state for card in view.calls) == wanted


# The first answer, and how to tell that the run is in the phase.
PHASES = {
    "before the first token": (Reply(Stall()), lambda view: len(view.turns) == 2),
    "in a text": (Reply(Text(["One.", Stall()])), lambda view: view.answer),
    "in the arguments": (Reply(Call("pay", ["{", Stall()])), has_states("preparing")),
    "before a retry": (
        HttpError(429, retry_after=60),
        lambda view: view.turns[-1].status == "superseded",
    ),
    "at an approval": (Reply(Call("pay")), has_states("awaiting_approval")),
    "in a tool, with an approval open": (
        Reply(Call("hang"), Call("pay")),
        has_states("running", "awaiting_approval"),
    ),
}
every_phase = pytest.mark.parametrize("phase", PHASES)


async def busy(talk, phase):
    first, reached = PHASES[phase]
    talk.script(first, lambda request: Reply(f"Re: {request.user_text[-2:]}"))
    await talk.send("A.")
    await eventually(lambda: talk.requests)
    await talk.until(reached)


def statuses(view):
    return [run.status for run in view.runs]


@every_phase
async def test_a_message_waits_or_is_refused_and_a_stop_lets_the_next_one_run(talk, phase):
    await busy(talk, phase)
    with pytest.raises(Conflict, match="still going"):
        await talk.send("X.", when_busy="reject")
    await talk.send("B.")
    await talk.send("C.")
    view = await talk.user.view(talk.id)
    assert [(run.status, run.text) for run in view.runs[1:]] == [("queued", "B."), ("queued", "C.")]
    assert "B." not in texts(view) and len(talk.requests) == 1

    await talk.user.cancel(talk.id, 1)
    await talk.user.cancel(talk.id)
    view = await talk.ended()
    assert (statuses(view), view.answer) == (["cancelled", "cancelled", "finished"], "Re: C.")
    assert b"B." not in talk.requests[1].raw and b"X." not in talk.requests[1].raw


@every_phase
@pytest.mark.parametrize("format", ["anthropic", "openai"])
async def test_a_message_interrupts(talk, phase, format):
    await busy(talk, phase)
    await talk.send("B.", when_busy="interrupt")
    view = await talk.ended()
    assert (statuses(view), view.answer) == (["cancelled", "finished"], "Re: B.")
    assert (view.runs[0].reason, len(talk.requests)) == ("interrupted", 2)
    for card in view.calls:
        assert (card.state, card.may_have_run) == ("cancelled", card.name == "hang")


async def test_two_interruptions_at_once_lose_neither_message(talk):
    await busy(talk, "in a tool, with an approval open")
    await asyncio.gather(*(talk.send(text, when_busy="interrupt") for text in ("B.", "C.")))
    view = await talk.ended()
    assert {"A.", "B.", "C."} <= set(texts(view)) and view.runs[2].status == "finished"


async def test_of_many_first_messages_that_refuse_to_wait_one_is_taken(talk):
    talk.script(Reply(Stall()))
    sent = (talk.send(when_busy="reject") for _ in range(10))
    answers = await asyncio.gather(*sent, return_exceptions=True)
    assert sum(isinstance(answer, Conflict) for answer in answers) == 9
    await eventually(lambda: talk.requests)


async def test_the_queue_has_a_limit(talk):
    await busy(talk, "at an approval")
    for _ in range(MAX_QUEUED):
        await talk.send()
    with pytest.raises(TooMany, match=str(MAX_QUEUED)):
        await talk.send()


async def test_feedback_is_about_the_answer_on_screen_and_not_a_queued_message(talk):
    await busy(talk, "at an approval")
    await talk.send("B.")
    with pytest.raises(Invalid, match="does not belong"):
        await talk.user.feedback(talk.id, "wrong", call="1.0", run=1)
    await talk.user.feedback(talk.id, "wrong")
    assert [run.marked_wrong for run in (await talk.user.view(talk.id)).runs] == [True, False]
