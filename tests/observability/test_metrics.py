import asyncio

from tests.crashes.cluster import until
from tests.observability.receiver import metric, reaches
from tests.runs.talk import Talk
from turnlog import Agent, Approval, tool
from turnlog.core.address import Address
from turnlog.log import streams
from turnlog.testing import Call, Reply


@tool(approval=Approval(owner="finance"))
def refund() -> str:
    return "refunded"


@tool(timeout=0.05)
async def stuck() -> str:
    await asyncio.Future()


AGENT = Agent("billing", "anthropic:m", tools=[refund, stuck])


async def test_gauges_follow_what_waits_for_a_person(turnlog):
    async with turnlog.serve(AGENT) as app:
        talk = Talk(app)
        talk.script(Reply(Call("refund"), Call("refund"), Call("stuck")), Reply("Done."))
        await talk.ask()
        await reaches(app.url, "waiting_approvals", 2)
        await reaches(app.url, "unresolved_calls", 1)
        await app.operator.approve(talk.id, "1.0")
        await app.operator.reject(talk.id, "1.1")
        await talk.ended()
        await app.operator.resolve(talk.id, "1.2", ran=False)
        await reaches(app.url, "waiting_approvals", 0)
        await reaches(app.url, "unresolved_calls", 0)
        for reason in ("", "rejected", "timeout"):
            assert await metric(app.url, "calls_total", reason=reason) == 1

        log = app.conversations.sources.log
        partition = log.of(Address("default", "bad")).partition
        await log.broker.js.publish(streams.subject(partition, "default.bad.facts"), b"junk")
        assert await metric(app.url, "halted_partitions") == 0
        await reaches(app.url, "set_aside_conversations", 1)
        damage = (
            "update turnlog.checkpoints set seq = seq + 99, epoch = epoch + 1 where partition = 0"
        )
        await app.conversations.sources.database.fetch(damage)
        await reaches(app.url, "halted_partitions", 1)


async def test_lag_shows_without_a_projector_and_a_scrape_needs_no_postgres(turnlog, servers):
    async with turnlog.serve(AGENT, only=["gateway", "ingest"]) as app:
        app.provider.script(Reply("Done."))
        view = await app.ask("Go.")
        assert await metric(app.url, "projector_lag_records") == view.seq
        await until(lambda: metric(app.url, "projector_lag_seconds"))
    async with turnlog.serve(AGENT) as app:
        await reaches(app.url, "projector_lag_records", 0)
        await reaches(app.url, "waiting_approvals", 0)
        await asyncio.to_thread(servers.postgres.stop)
        try:
            await reaches(app.url, "waiting_approvals", None)
            names = ("postgres_up", "nats_up", "runs_total", "projector_lag_records")
            assert [await metric(app.url, name) for name in names] == [0, 1, 0, None]
        finally:
            await asyncio.to_thread(servers.postgres.start)
        await reaches(app.url, "waiting_approvals", 0)
