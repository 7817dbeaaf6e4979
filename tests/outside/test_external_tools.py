import asyncio

import pytest

from tests.runs.talk import Talk, agents, every_format, states
from turnlog import Approval, tool
from turnlog.core.events import FrontTool
from turnlog.errors import Conflict, Forbidden, Invalid, NotFound
from turnlog.testing import Call, Reply


@tool(external=True, read_only=True)
def locate(precise: bool = False) -> str:
    """Where the browser is."""
    raise AssertionError("It runs elsewhere.")


@tool(external="warehouse", private=True)
def ship(order: int) -> str:
    """Ship an order."""
    raise AssertionError("It runs elsewhere.")


@tool(external=True, timeout=0.2)
def print_label() -> str:
    """Print a label."""
    raise AssertionError("It runs elsewhere.")


@tool(external="warehouse", approval=Approval(owner="finance"))
def scrap() -> str:
    """Scrap the stock."""
    raise AssertionError("It runs elsewhere.")


@tool
def note() -> str:
    """Take a note."""
    return "Noted."


AGENTS = agents(locate, ship, print_label, scrap, note)


def warehouse(talk):
    return talk.app.client("robot", roles=["warehouse"])


async def work(client, talk):
    return [(c.id, c.args) async for c in client.work() if c.conversation == talk.id]


@every_format
async def test_a_call_waits_for_its_result_and_the_model_goes_on(talk, format):
    talk.script(Reply(Call("locate", {"precise": "true"}), Call("note")), Reply("In Oslo."))
    view = await talk.ask()
    card = view.calls[0]
    assert (view.runs[0].status, card.executor, card.state) == ("waiting", "external", "queued")
    assert (card.waits_for, card.args) == ("user:user", {"precise": True})
    assert round((card.expires_at - card.history[-1].at).total_seconds()) == 300
    assert await work(talk.user, talk) == [(card.id, card.args)]

    await talk.user.post_result(talk.id, card.id, {"city": "Oslo"})
    view = await talk.ended()
    assert (states(view.calls[0]), view.answer) == (
        ["preparing", "queued", "succeeded"],
        "In Oslo.",
    )
    assert [result.content for result in talk.requests[1].results] == ['{"city":"Oslo"}', "Noted."]
    assert await work(talk.user, talk) == []


async def test_the_first_result_wins(talk):
    talk.script(Reply(Call("locate")), Reply("."))
    await talk.ask()
    posts = (talk.user.post_result(talk.id, "1.0", n) for n in range(20))
    answers = await asyncio.gather(*posts, return_exceptions=True)
    (won,) = (answer for answer in answers if not isinstance(answer, Conflict))
    assert (await talk.user.post_result(talk.id, "1.0", won.result)).result == won.result
    await talk.ended()
    assert [result.content for result in talk.requests[1].results] == [str(won.result)]


async def test_an_error_fails_the_call_and_not_the_run(talk):
    talk.script(Reply(Call("locate")), Reply("Sorry."))
    await talk.ask()
    card = await talk.user.post_result(talk.id, "1.0", error="Permission denied.")
    assert (card.state, card.reason, (await talk.ended()).answer) == (
        "failed",
        "tool_error",
        "Sorry.",
    )
    assert talk.requests[1].results[0].content == "Permission denied."


async def test_a_role_runs_its_call_and_sees_nothing_else(talk):
    talk.script(Reply(Call("ship", {"order": 7}), Call("note")), Reply("."))
    assert (await talk.ask()).calls[0].args is None
    assert await work(warehouse(talk), talk) == [("1.0", {"order": 7})]
    for client in (talk.user, talk.operator):
        with pytest.raises(Forbidden, match="waits for 'warehouse'"):
            await client.post_result(talk.id, "1.0", "Forged.")
    strangers = talk.app.client("eve"), talk.app.client("robot", tenant="x", roles=["warehouse"])
    for client in strangers:
        with pytest.raises(NotFound):
            await client.post_result(talk.id, "1.0", "Forged.")
    for read in (warehouse(talk).view(talk.id), warehouse(talk).call(talk.id, "1.1")):
        with pytest.raises(NotFound):
            await read
    with pytest.raises(Conflict, match="run by the dispatcher"):
        await talk.user.post_result(talk.id, "1.1", "Forged.")
    assert (await warehouse(talk).post_result(talk.id, "1.0", None)).state == "succeeded"
    await talk.ended()


async def test_a_call_is_not_handed_out_before_its_approval(talk):
    talk.script(Reply(Call("scrap")), Reply("."))
    await talk.ask()
    assert await work(warehouse(talk), talk) == []
    with pytest.raises(NotFound):
        await warehouse(talk).post_result(talk.id, "1.0", "Done.")
    await talk.operator.approve(talk.id, "1.0")
    await warehouse(talk).post_result(talk.id, "1.0", "Done.")
    assert (await talk.ended()).calls[0].state == "succeeded"


@pytest.mark.parametrize("reason", ["expired", "user"])
async def test_a_call_with_no_result_may_have_run_and_a_late_one_resolves_it(talk, reason):
    late = Call("print_label") if reason == "expired" else Call("ship", {"order": 1})
    talk.script(Reply(late), lambda _: Reply("."))
    await talk.ask()
    if reason == "user":
        await talk.user.cancel(talk.id)
    (card,) = (await talk.ended()).calls
    assert (card.state, card.reason, card.may_have_run) == ("cancelled", reason, True)
    runner = talk.user if reason == "expired" else warehouse(talk)
    with pytest.raises(Conflict, match="kept as its resolution"):
        await runner.post_result(talk.id, card.id, "Done after all.")
    await talk.ask()
    assert b"may have taken effect" in talk.requests[-1].raw
    assert b"Done after all." in talk.requests[-1].raw


async def test_a_message_can_bring_its_own_tools_for_its_run(talk):
    pick = FrontTool("pick", "Pick a colour.", {"properties": {"of": {"type": "string"}}})
    talk.script(Reply(Call("pick", {"of": "hat"})), Reply("Red."), Reply(Call("pick")), Reply("."))
    assert (await talk.ask(tools=[pick])).calls[0].waits_for == "user:user"
    assert talk.requests[0].tools["pick"] == {"type": "object", **pick.parameters}
    await talk.user.post_result(talk.id, "1.0", "red")
    await talk.ended()
    assert (await talk.ask()).calls[1].reason == "unknown_tool"
    with pytest.raises(Invalid, match="two tools named 'note'"):
        await talk.send(tools=[FrontTool("note")])


@pytest.mark.parametrize("body", [{}, {"result": 1, "error": "No."}, {"error": ""}])
async def test_a_result_is_one_or_the_other(talk, body):
    talk.script(Reply(Call("locate")))
    await talk.ask()
    with pytest.raises(Invalid):
        await talk.user.request("POST", f"/v1/conversations/{talk.id}/calls/1.0/result", dict, body)


async def test_a_fork_hands_out_nothing_that_has_an_effect(talk):
    talk.script(Reply(Call("ship", {"order": 7})), Reply("."))
    await talk.ask()
    await warehouse(talk).post_result(talk.id, "1.0", "Shipped.")
    await talk.ended()
    talk.script(Reply(Call("ship", {"order": 7}), Call("ship", {"order": 8})), Reply("."))
    forked = Talk(talk.app, (await talk.operator.fork(talk.id, 1)).id)
    same, other = (await talk.operator.wait(forked.id)).calls
    assert (same.result, same.source, other.reason) == ("Shipped.", "recorded", "sandbox")
    assert await work(warehouse(talk), forked) == []
