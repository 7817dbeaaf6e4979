import asyncio
from datetime import timedelta

import pytest

from tests.runs.talk import agents, every_format, states
from turnlog import Approval, CallContext, tool
from turnlog.errors import Conflict, Forbidden, Invalid, NotFound
from turnlog.testing import Call, Reply

ran, asked = [], []


@pytest.fixture(autouse=True)
def _forget():
    ran.clear()
    asked.clear()


@tool(approval=Approval(owner="finance", expires=3600))
def email(to: str, call: CallContext, copies: int = 1) -> str:
    ran.append((to, copies, call.approval.by))
    return "sent"


def plain(name, **terms):
    def run(amount: int = 0) -> str:
        ran.append(name)
        return "done"

    return tool(name=name, approval=Approval(**terms))(run)


def is_large(args, call):
    asked.append(args["amount"])
    return args["amount"] > 100


async def manager(args, call):
    return f"user:boss-of-{call.user.subject}"


AGENTS = agents(
    email,
    plain("hurried", owner="finance", expires=timedelta(milliseconds=200)),
    plain("own"),
    plain("trusting", owner="finance", allow_self=True),
    plain("ruled", when=is_large, owner=manager, summary=lambda args, _: f"Pay {args['amount']}"),
)


async def waiting(talk, *calls):
    talk.script(Reply(*calls or [Call("email", {"to": "a@x"})]), lambda _: Reply("Noted."))
    view = await talk.ask()
    assert view.runs[0].status == "waiting"
    return view


def told(talk):
    return talk.requests[1].results[0].content


@every_format
async def test_each_answer_reaches_only_the_call_that_it_names(talk, format):
    await waiting(talk, Call("email", {"to": "a@x"}), Call("email", {"to": "b@x"}))
    await talk.operator.approve(talk.id, "1.1")
    await talk.until_state("awaiting_approval", "succeeded")
    assert (len(talk.requests), (await talk.wait()).runs[0].status) == (1, "waiting")
    await talk.operator.reject(talk.id, "1.0", comment="Wrong person.")

    first, second = (await talk.ended()).calls
    assert (first.state, first.reason, ran) == ("cancelled", "rejected", [("b@x", 1, "operator")])
    assert states(second) == ["preparing", "awaiting_approval", "queued", "running", "succeeded"]
    assert "rejected" in told(talk) and "did not run" in told(talk) and "Wrong" in told(talk)
    assert talk.requests[1].user_text == "Go."


@every_format
async def test_the_model_is_told_of_an_edit_and_both_versions_stay_on_record(talk, format):
    await waiting(talk)
    await talk.operator.approve(talk.id, "1.0", args={"to": "b@x", "copies": "2"}, comment="Moved.")
    (card,) = (await talk.ended()).calls
    approval = card.approval
    assert (card.args, approval.proposed_args) == ({"to": "b@x", "copies": 2}, {"to": "a@x"})
    assert (approval.decision, approval.by, approval.comment) == ("edit", "operator", "Moved.")
    assert (approval.at, ran) == (card.history[2].at, [("b@x", 2, "operator")])
    assert talk.requests[1].results[0].args == {"to": "a@x"}
    assert "changed" in told(talk) and "b@x" in told(talk) and told(talk).endswith("sent")


@pytest.mark.parametrize("args", [{}, {"to": "b", "copies": 1.5}, {"to": "b", "cc": "c"}])
async def test_a_bad_edit_is_refused_and_changes_nothing(talk, args):
    before = await waiting(talk)
    with pytest.raises(Invalid, match="schema"):
        await talk.operator.approve(talk.id, "1.0", args=args)
    assert await talk.user.view(talk.id) == before


async def test_the_same_decision_again_is_accepted_and_another_is_not(talk):
    await waiting(talk)
    await talk.operator.approve(talk.id, "1.0", args={"to": "b@x"})
    before = await talk.ended()
    await talk.operator.approve(talk.id, "1.0", args={"to": "b@x"})
    for other in (None, {"to": "c@x"}):
        with pytest.raises(Conflict, match="already"):
            await talk.operator.approve(talk.id, "1.0", args=other)
    assert (await talk.user.view(talk.id), len(ran)) == (before, 1)


@pytest.mark.parametrize("mixed", [False, True])
async def test_of_fifty_decisions_through_two_gateways_one_wins(talk, shared_harness, mixed):
    await waiting(talk)
    async with shared_harness.serve(AGENTS, only=["gateway", "approvals"]) as second:
        owners = [(talk.app, second)[n % 2].client(f"o{n}", roles=["finance"]) for n in range(50)]
        decisions = (
            owner.approve(talk.id, "1.0", args={"to": f"o{n}"} if mixed else None)
            for n, owner in enumerate(owners)
        )
        answers = await asyncio.gather(*decisions, return_exceptions=True)
    winner = (await talk.ended()).calls[0].approval.by
    accepted = [each for each in answers if not isinstance(each, Conflict)]
    assert [card.approval.by for card in accepted] == [winner] * (1 if mixed else 50)
    assert ran == [(winner if mixed else "a@x", 1, winner)]
    assert [event.type for event in await talk.events()].count("call_decided") == 1


async def test_a_message_during_the_wait_is_queued_behind_the_decision(talk):
    await waiting(talk)
    view = await talk.ask("Yes, go ahead.")
    assert [run.status for run in view.runs] == ["waiting", "queued"]
    assert (view.calls[0].state, len(talk.requests), ran) == ("awaiting_approval", 1, [])
    await talk.operator.approve(talk.id, "1.0")
    assert [run.status for run in (await talk.ended()).runs] == ["finished", "finished"]
    assert [request.user_text for request in talk.requests] == ["Go.", "Go.", "Yes, go ahead."]


async def test_a_message_during_the_wait_can_be_refused(talk):
    before = await waiting(talk)
    with pytest.raises(Conflict, match="still going"):
        await talk.send("Change it.", when_busy="reject")
    assert await talk.user.view(talk.id) == before


@every_format
async def test_a_call_that_chat_overrides_is_on_record_as_undecided_and_not_run(talk, format):
    await waiting(talk)
    view = await talk.ask("Send it to b instead.", when_busy="interrupt")
    (card,) = view.calls
    assert [run.status for run in view.runs] == ["cancelled", "finished"]
    assert (card.state, card.reason, card.approval.decision) == ("cancelled", "user", None)
    assert b"The tool did not run." in talk.requests[1].raw
    with pytest.raises(Conflict, match="no longer"):
        await talk.operator.approve(talk.id, "1.0")
    assert ran == []


async def test_an_approval_expires_with_nobody_watching_and_a_late_one_is_refused(talk):
    talk.script(Reply(Call("hurried")), Reply("It expired."))
    await talk.send()
    await asyncio.wait_for(talk.app.provider.request(1), 20)
    with pytest.raises(Conflict, match="expired"):
        await talk.operator.approve(talk.id, "1.0")
    (card,) = (await talk.ended()).calls
    assert (card.state, card.reason, ran) == ("cancelled", "expired", [])
    assert "expired" in told(talk) and "did not run" in told(talk)


async def test_a_reload_during_the_wait_has_the_request_and_can_answer_it(talk):
    await waiting(talk, Call("own", {"amount": 5}))
    page = talk.app.client("user")
    (card,) = (await page.view(talk.id)).calls
    assert (card.args, card.approval.owner) == ({"amount": 5}, "user:user")
    assert card.approval.expires_at - card.history[1].at == timedelta(hours=24)
    with pytest.raises(Forbidden):
        await talk.operator.approve(talk.id, card.id)
    await page.approve(talk.id, card.id)
    assert ((await talk.ended()).answer, ran) == ("Noted.", ["own"])


async def test_nobody_passes_their_own_request_by_a_role_unless_the_tool_allows_it(talk):
    await waiting(talk, Call("email", {"to": "a@x"}), Call("trusting"))
    asker = talk.app.client("user", roles=["finance"])
    assert [each.id async for each in asker.approvals() if each.conversation == talk.id] == ["1.1"]
    with pytest.raises(Forbidden, match="your own request"):
        await asker.approve(talk.id, "1.0")
    await asker.approve(talk.id, "1.1")
    await talk.until_state("awaiting_approval", "succeeded")


async def test_rules_are_evaluated_once_and_recorded(talk):
    view = await waiting(talk, Call("ruled", {"amount": 5}), Call("ruled", {"amount": "500"}))
    small, large = view.calls
    assert (small.state, small.approval) == ("succeeded", None)
    assert (large.approval.owner, large.approval.summary) == ("user:boss-of-user", "Pay 500")
    with pytest.raises(NotFound):
        await talk.app.client("other", roles=["user:boss-of-user"]).approve(talk.id, large.id)
    await talk.app.client("boss-of-user").approve(talk.id, large.id)
    await talk.ended()
    assert (asked, ran) == ([5, 500], ["ruled", "ruled"])
