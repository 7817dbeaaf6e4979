import asyncio
import threading

import pytest

from tests.runs.talk import PATIENCE, agents, eventually, every_format, states, texts
from turnlog import CallContext, tool
from turnlog.testing import Call, Reply, Stall, Text, Thinking, Wait

go_on, reported = threading.Event(), threading.Event()


@pytest.fixture(autouse=True)
def _reset():
    go_on.clear()
    reported.clear()
    yield
    go_on.set()


@tool
async def export(call: CallContext) -> str:
    await call.progress({"rows": 1})
    await eventually(go_on.is_set)
    return "exported"


@tool
def stubborn(call: CallContext) -> str:
    go_on.wait(PATIENCE)
    call.progress("late")
    reported.set()
    return "finished after all"


@tool(read_only=True)
async def browse() -> None:
    await asyncio.Future()


AGENTS = agents(export, stubborn, browse)


async def test_progress_shows_on_a_running_card_and_only_the_result_settles_it(talk):
    talk.script(Reply(Call("export")), Reply("Done."))
    await talk.send()
    (card,) = (await talk.until(lambda view: view.calls and view.calls[0].progress)).calls
    assert (card.state, card.progress, card.result) == ("running", {"rows": 1}, None)
    go_on.set()
    (card,) = (await talk.wait()).calls
    assert (card.state, card.result) == ("succeeded", "exported")
    assert talk.requests[1].results[0].content == "exported"


@every_format
async def test_a_stopped_call_has_a_stand_in_result_in_every_later_request(talk, format):
    talk.script(Reply(Call("export"), Call("browse")), lambda _: Reply("Hello."))
    await talk.send()
    await talk.until(lambda v: len(v.calls) == 2 and v.calls[0].progress and v.calls[1].history[2:])
    await talk.user.cancel(talk.id)
    view = await talk.wait()
    assert (view.runs[0].status, len(talk.requests)) == ("cancelled", 1)
    settled = [(card.state, card.reason, card.may_have_run) for card in view.calls]
    assert settled == [("cancelled", "user", True), ("cancelled", "user", False)]
    for _ in range(2):
        assert (await talk.ask("Hello?")).answer == "Hello."
        assert talk.requests[-1].raw.count(b"may have taken effect") == 1


@every_format
async def test_a_stop_in_mid_turn_keeps_the_text_and_closes_the_connection(talk, format):
    half = Call("export", ['{"a', Stall()])
    talk.script(Reply(Thinking("Hm."), "One. Two.", half), lambda _: Reply("Hello."))
    await talk.send()
    await talk.until(lambda view: view.calls and view.calls[0].args_text)
    assert (await talk.user.cancel(talk.id)).status == "cancelled"
    await asyncio.wait_for(talk.requests[0].closed.wait(), PATIENCE)

    view = await talk.user.view(talk.id)
    assert (texts(view), view.turns[1].status) == (["Go.", "One. Two."], "cancelled")
    assert (states(view.calls[0]), view.calls[0].reason) == (["preparing", "cancelled"], "user")
    for _ in range(2):
        assert (await talk.ask("Go on.")).answer == "Hello."
        assert b"One. Two." in talk.requests[-1].raw


async def test_closing_a_viewer_cancels_nothing_and_a_stop_comes_from_any_process(
    talk, shared_harness
):
    gate = asyncio.Event()
    talk.script(Reply(Text(["One.", Wait(gate), " Two.", Stall()])))
    await talk.send()
    seen = await talk.until(lambda view: view.answer)
    gate.set()
    async with shared_harness.serve(AGENTS, only=["gateway"]) as other:
        async for view in other.user.follow(talk.id, view=seen):
            if view.answer == "One. Two." and not view.runs[0].ended_at:
                await other.user.cancel(talk.id)
    await asyncio.wait_for(talk.requests[0].closed.wait(), PATIENCE)
    assert (seen.runs[0].status, seen) == ("cancelled", await talk.wait())


async def test_what_a_stopped_tool_says_later_does_not_reopen_its_card(talk):
    talk.script(Reply(Call("stubborn")))
    await talk.send()
    await talk.until_state("running")
    await talk.user.cancel(talk.id)
    await talk.wait()
    go_on.set()
    live = await talk.until(lambda view: view.calls[0].resolutions)
    (card,) = live.calls
    assert states(card)[-2:] == ["running", "cancelled"]
    assert (reported.is_set(), card.progress, card.result) == (True, None, None)
    assert live == await talk.user.view(talk.id)


async def test_a_tool_that_returns_within_its_grace_settles_with_its_result(talk):
    talk.script(Reply(Call("stubborn")))
    await talk.send()
    await talk.until_state("running")
    await talk.user.cancel(talk.id)
    go_on.set()
    view = await talk.wait()
    assert (view.runs[0].status, view.calls[0].result) == ("cancelled", "finished after all")


async def test_a_stop_names_its_run_and_does_nothing_to_one_that_has_ended(talk):
    talk.script(Reply(Stall()), Reply("Third."))
    for text in ("First.", "Second.", "Third."):
        await talk.send(text)
    await talk.app.provider.request(0)
    await talk.user.cancel(talk.id, 1)
    await talk.user.cancel(talk.id, 0)
    view = await talk.ended()
    assert [run.status for run in view.runs] == ["cancelled", "cancelled", "finished"]
    assert b"Second." not in talk.requests[1].raw
    for run in (0, 2, None):
        await talk.user.cancel(talk.id, run)
    assert await talk.user.view(talk.id) == view


@every_format
async def test_a_message_can_interrupt_the_answer(talk, format):
    talk.script(Reply(Text(["Once upon", Stall()])), Reply("Short."))
    await talk.send()
    await talk.until(lambda view: view.answer)
    view = await talk.ask("Shorter.", when_busy="interrupt")
    assert [run.status for run in view.runs] == ["cancelled", "finished"]
    assert texts(view) == ["Go.", "Once upon", "Shorter.", "Short."]


async def test_simultaneous_messages_run_one_at_a_time_in_the_order_received(talk):
    talk.script(lambda request: Reply(f"Re: {request.user_text}"))
    accepted = await asyncio.gather(*(talk.send(str(n)) for n in range(8)))
    order = sorted(range(8), key=lambda n: accepted[n].run)
    assert texts(await talk.ended()) == [text for n in order for text in (str(n), f"Re: {n}")]
