"""Services that stop and start again, with the same app or another."""

import asyncio
import contextlib
import threading

import pytest

from tests.runs.talk import PATIENCE, Talk, eventually, states, texts
from turnlog import Agent, Approval, CallContext, tool
from turnlog.errors import TurnlogError
from turnlog.testing import Call, Reply, ScriptedProvider, Sleep, Stall, Text

LEASE = {"lease_seconds": 0.4}
NO_DISPATCHER = ["ingest", "projector", "approvals", "gateway"]
ran = []


@pytest.fixture
async def provider():
    ran.clear()
    async with ScriptedProvider(Reply(Call("pay", {"cents": 5})), lambda _: Reply("Ok.")) as it:
        yield it
    assert not any(request.refused for request in it.requests)


def pay(cents: int) -> str:
    ran.append(cents)
    return "paid"


def pay_in(cents: int, currency: str) -> str:
    return pay(cents)


def billing(*tools, name="billing", model="anthropic:m", **options):
    return Agent(name, model, tools=tools, **options)


def gated(**terms):
    return tool(approval=Approval(**{"owner": "finance", **terms}))(pay)


async def test_a_waiting_run_outlives_its_process_and_keeps_its_terms(turnlog, provider):
    async with turnlog.serve(billing(gated()), provider=provider) as app:
        await Talk(app).ask()
    changed = billing(gated(owner="legal"), model="openai:m")
    async with turnlog.serve(changed, provider=provider) as app:
        assert [each async for each in app.operator.approvals()] == []
        await app.client("fay", roles=["finance"]).approve("c", "1.0")
        assert ((await Talk(app).ended()).answer, ran) == ("Ok.", [5])


async def test_an_approval_expires_across_a_restart(turnlog, provider):
    only = ["ingest", "gateway"]
    async with turnlog.serve(billing(gated(expires=0.2)), provider=provider, only=only) as app:
        await Talk(app).ask()
    async with turnlog.serve(billing(gated()), provider=provider):
        told = (await asyncio.wait_for(provider.request(1), PATIENCE)).results[0]
    assert "expired" in told.content and ran == []


@pytest.mark.parametrize(
    ("after", "reason", "status"),
    [
        (billing(), "unknown_tool", "finished"),
        (billing(tool(name="pay")(pay_in)), "invalid_arguments", "finished"),
        (billing(gated(), name="renamed"), "unknown_tool", "failed"),
    ],
    ids=["tool removed", "tool changed", "agent removed"],
)
async def test_a_deploy_settles_a_waiting_call_with_a_reason(
    turnlog, provider, after, reason, status
):
    async with turnlog.serve(billing(gated()), provider=provider) as app:
        await Talk(app).ask()
    async with turnlog.serve(after, provider=provider, **LEASE) as app:
        view = await Talk(app).ended()
    assert (view.calls[0].state, view.calls[0].reason, ran) == ("failed", reason, [])
    assert view.runs[0].status == status


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (pay, billing(), "unknown_tool"),
        (pay, billing(tool(name="pay")(pay_in)), "invalid_arguments"),
        (pay, billing(gated()), "needs_approval"),
        (gated(when=lambda *_: False), billing(gated()), "needs_approval"),
    ],
    ids=["removed", "changed", "now gated", "now always gated"],
)
async def test_a_queued_call_that_todays_tool_cannot_run_fails_unstarted(
    turnlog, provider, before, after, reason
):
    async with turnlog.serve(billing(before), provider=provider, only=NO_DISPATCHER) as app:
        await Talk(app).send()
        await Talk(app).until_state("queued")
    async with turnlog.serve(after, provider=provider, **LEASE) as app:
        view = await Talk(app).ended()
    assert (states(view.calls[0])[-2:], view.calls[0].reason) == (["queued", "failed"], reason)
    assert (view.answer, ran) == ("Ok.", [])


async def test_a_drain_lets_a_running_tool_finish(turnlog, provider):
    async def slow(cents: int) -> str:
        ran.append(cents)
        await asyncio.sleep(0.3)
        return "paid"

    agent = billing(tool(name="pay")(slow))
    async with turnlog.serve(agent, provider=provider, drain_seconds=PATIENCE) as app:
        await Talk(app).send()
        await eventually(lambda: ran)
    async with turnlog.serve(agent, provider=provider, **LEASE) as app:
        view = await Talk(app).ended()
    assert (view.calls[0].result, view.answer, ran) == ("paid", "Ok.", [5])


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_tool_whose_worker_went_away_runs_again_only_if_that_is_safe(
    turnlog, provider, idempotent
):
    over = threading.Event()

    def slow(cents: int, call: CallContext) -> str:
        ran.append(call.idempotency_key)
        over.wait(PATIENCE if call.attempt == 1 else 0)
        return "paid"

    agent = billing(tool(name="pay", idempotent=idempotent)(slow))
    async with turnlog.serve(agent, provider=provider, **LEASE) as app:
        await Talk(app).send()
        await eventually(lambda: ran)
    async with turnlog.serve(agent, provider=provider, **LEASE) as app:
        (card,) = (await Talk(app).ended()).calls
    over.set()
    told = provider.requests[1].results[0].content
    assert ran == [ran[0]] * (1 + idempotent)
    if idempotent:
        assert (card.state, told) == ("succeeded", "paid")
    else:
        assert (card.state, card.reason, card.may_have_run) == ("failed", "outcome_unknown", True)
        assert "may have taken effect" in told


async def test_a_viewer_sees_an_answer_finish_after_its_worker_restarts(turnlog, provider):
    provider.script(Reply(Text(["Half", Stall()])), Reply(Text(["Half", Sleep(0.01), " done."])))
    async with turnlog.serve(billing(), only=["gateway"]) as gateway:
        talk = Talk(gateway)
        async with turnlog.serve(billing(), provider=provider, only=["ingest"], **LEASE):
            await talk.send()
            following = asyncio.create_task(talk.wait())
            await talk.until(lambda view: view.answer)
        async with turnlog.serve(billing(), provider=provider, only=["ingest"], **LEASE):
            view = await following
    assert [turn.status for turn in view.turns] == ["complete", "superseded", "complete"]
    assert texts(view) == ["Go.", "Half done."]


async def test_a_lifespan_that_agents_share_is_entered_and_left_once(turnlog, provider):
    class Pools:
        @contextlib.asynccontextmanager
        async def open(self):
            ran.append("enter")
            yield "pool"
            ran.append("leave")

    def use(cents: int, call: CallContext) -> str:
        return call.deps

    pools = Pools()
    both = [billing(tool(name="pay")(use), name=name, lifespan=pools.open) for name in "ab"]
    async with turnlog.serve(both, provider=provider) as app:
        assert (await Talk(app, agent="b").ask()).calls[0].result == "pool"
    assert ran == ["enter", "leave"]


async def test_a_lifespan_that_fails_stops_the_start_with_its_cause(turnlog):
    def unreachable():
        raise ConnectionError("no route to the ledger")

    with pytest.raises(TurnlogError, match=r"lifespan failed.*ledger"):
        async with turnlog.serve(billing(lifespan=unreachable)):
            pass
