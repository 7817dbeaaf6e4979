import json

import pytest

from tests.copies.billing import AGENTS, LEDGER, LOOKUP, REFUND, refunded  # noqa: F401
from tests.runs.talk import Talk, every_format, states
from turnlog.errors import Conflict, Forbidden, Invalid, NotFound
from turnlog.testing import Call, Reply


async def fork(talk, turn, **options):
    made = await talk.operator.fork(talk.id, turn, **options)
    forked = Talk(talk.app, made.id, talk.agent)
    forked.user = talk.operator
    return forked


async def listed(entries):
    return [getattr(each, "conversation", None) or each.id async for each in entries]


@every_format
async def test_a_fork_asks_again_and_then_gives_the_recorded_result(talk, format):
    before = await refunded(talk)
    talk.script(LOOKUP, REFUND, Reply("Done."))
    forked = await fork(talk, 1)
    lookup, refund = (await forked.wait()).calls
    assert (lookup.source, lookup.result) == ("recorded", before.calls[0].result)
    assert (refund.state, refund.approval.decision) == ("awaiting_approval", None)

    await talk.operator.approve(forked.id, refund.id)
    view = await forked.ended()
    assert (view.calls[1].source, view.calls[1].result) == ("recorded", "Refunded 120.0.")
    assert "running" not in states(view.calls[1])
    assert (view.answer, LEDGER) == ("Done.", [])
    assert await talk.operator.view(talk.id) == before


@pytest.mark.parametrize(("turn", "kept"), [(0, 1), (1, 1), (2, 2), (3, 3)])
async def test_a_fork_sends_the_request_of_that_point(talk, turn, kept):
    before = await refunded(talk)
    talk.script(Reply("Again."))
    view = await (await fork(talk, turn)).wait()
    assert (len(view.turns), view.answer) == (kept + 1, "Again.")
    assert [b.kind for b in view.blocks[:-1]] == [b.kind for b in before.blocks if b.turn < kept]
    async with talk.operator.open("GET", f"/v1/conversations/{talk.id}/turns/{kept}/request") as r:
        assert [request.raw for request in talk.requests] == [await r.read()]


async def test_a_new_call_runs_only_if_it_is_read_only(talk):
    await refunded(talk)
    talk.script(Reply(Call("get_invoice", {"id": "INV-2"}), Call("email", {"to": "a"})), Reply("."))
    lookup, email = (await (await fork(talk, 1)).wait()).calls
    assert (lookup.state, lookup.source) == ("succeeded", None)
    assert (email.state, email.reason, email.may_have_run) == ("failed", "sandbox", False)
    assert LEDGER == [("get_invoice", "INV-2", "user", "default")]
    assert "did not run" in talk.requests[-1].results[1].content


async def test_an_approval_does_not_let_a_tool_out_of_the_sandbox(talk):
    await refunded(talk)
    talk.script(REFUND, Reply("."))
    forked = await fork(talk, 2)
    await forked.wait()
    await talk.operator.approve(forked.id, "2.0", args={"id": "INV-1", "amount": 5})
    assert ((await forked.ended()).calls[1].reason, LEDGER) == ("sandbox", [])


async def test_a_live_fork_runs_new_calls_after_another_persons_approval(talk):
    await refunded(talk)
    other = Call("refund", {"id": "INV-1", "amount": 7})
    talk.script(Reply(Call("email", {"to": "a"}), other), Reply("."))
    forked = await fork(talk, 2, live=True)
    await forked.wait()
    assert LEDGER == [("email", "a")]
    with pytest.raises(Forbidden, match="your own request"):
        await talk.operator.approve(forked.id, "2.1")
    await talk.app.client("fay", roles=["finance"]).approve(forked.id, "2.1")
    await forked.ended()
    assert LEDGER == [("email", "a"), ("refund", "INV-1", 7)]


async def test_a_live_fork_does_not_repeat_an_effect_from_before_its_turn(talk):
    await refunded(talk)
    talk.script(REFUND, Reply("."))
    forked = await fork(talk, 3, live=True)
    await forked.wait()
    await talk.app.client("fay", roles=["finance"]).approve(forked.id, "3.0")
    assert ((await forked.ended()).calls[2].source, LEDGER) == ("recorded", [])


@pytest.mark.parametrize("live", [False, True])
async def test_the_operator_stands_in_for_the_user_only_where_nothing_can_run(talk, live):
    await refunded(talk)
    talk.script(Reply(Call("close_account")), Reply("."))
    forked = await fork(talk, 1, live=live)
    await forked.wait()
    if live:
        with pytest.raises(Forbidden):
            await talk.operator.approve(forked.id, "1.0")
    else:
        with pytest.raises(NotFound):
            await talk.user.call(forked.id, "1.0")
        await talk.operator.approve(forked.id, "1.0")
        assert (await forked.ended()).calls[0].reason == "sandbox"
    assert LEDGER == []


async def test_a_fork_takes_another_model_instructions_and_results(talk):
    await refunded(talk)
    talk.script(REFUND, Reply("."))
    results = {"1.2": {"status": "due"}, "2.0": "No."}
    forked = await fork(talk, 2, model="anthropic:other", instructions="Doubt.", results=results)
    await forked.wait()
    await talk.operator.approve(forked.id, "2.0")
    view = await forked.ended()
    assert [(card.source, card.result) for card in view.calls] == [
        ("changed", result) for result in results.values()
    ]
    first = talk.requests[0]
    assert (first.model, first.instructions) == ("other", "Doubt.")
    assert json.loads(first.results[0].content) == {"status": "due"}

    talk.script(Reply("Still."))
    assert (await forked.ask("And?")).answer == "Still."
    assert (talk.requests[-1].model, talk.requests[-1].instructions) == ("other", "Doubt.")


async def test_a_rejected_call_can_be_given_a_result(talk):
    talk.script(REFUND, Reply("No."), Reply("Yes."))
    await talk.ask()
    await talk.operator.reject(talk.id, "1.0")
    await talk.ended()
    view = await (await fork(talk, 2, results={"1.0": "Refunded."})).wait()
    assert (view.calls[0].state, talk.requests[-1].results[0].content) == ("succeeded", "Refunded.")


async def test_a_fork_is_hidden_from_the_customer_and_the_inboxes(talk):
    await refunded(talk)
    talk.script(REFUND)
    forked = await fork(talk, 2)
    await forked.wait()
    assert forked.id in await listed(talk.operator.conversations())
    assert forked.id not in await listed(talk.operator.approvals())
    assert forked.id not in await listed(talk.operator.calls())
    for client in (talk.user, talk.app.client("operator")):
        assert forked.id not in await listed(client.conversations())
        with pytest.raises(NotFound):
            await client.view(forked.id)
        with pytest.raises(NotFound):
            await client.send(forked.id, talk.agent, "Hello?")


async def test_a_fork_of_a_busy_conversation_takes_none_of_its_waiting_work(talk):
    talk.script(LOOKUP, REFUND, Reply("Forked."))
    await talk.ask()
    await talk.send("Queued.")
    view = await (await fork(talk, 2)).wait()
    assert ([run.status for run in view.runs], view.answer) == (["finished"], "Forked.")
    assert (await talk.user.view(talk.id)).runs[0].status == "waiting"


async def test_what_cannot_be_forked_is_refused_with_its_cause(talk):
    await refunded(talk)
    for error, cause, options in [
        (NotFound, "no turn 9", {"turn": 9}),
        (NotFound, "no turn -1", {"turn": -1}),
        (NotFound, "no call '7.7'", {"turn": 1, "results": {"7.7": 1}}),
        (Invalid, "'openai:x' is unknown", {"turn": 1, "model": "openai:x"}),
        (Invalid, "is not allowed", {"turn": 1, "id": "a.b"}),
        (Conflict, "is taken", {"turn": 1, "id": talk.id}),
    ]:
        with pytest.raises(error, match=cause):
            await talk.operator.fork(talk.id, **options)
    with pytest.raises(Forbidden):
        await talk.user.fork(talk.id, 1)
    with pytest.raises(NotFound):
        await talk.app.client("o", tenant="other", roles=["operator"]).fork(talk.id, 1)
    assert talk.requests == []
