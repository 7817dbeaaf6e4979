"""Postgres away, records dropped, a full stream, and records of any size."""

import asyncio
import contextlib

import psutil
import pytest
from structlog.testing import capture_logs

from tests.crashes.cluster import until, verified
from tests.crashes.ledger_app import billing
from tests.crashes.traffic import answer_to, model
from turnlog import Agent, tool
from turnlog.core.address import Address
from turnlog.core.view import View
from turnlog.errors import Unavailable
from turnlog.live.replica import Replica
from turnlog.log import streams
from turnlog.testing import Call, Reply, Text, Wait


@contextlib.contextmanager
def killed(server):
    server.kill()
    yield
    server.start()


@contextlib.contextmanager
def frozen(server):
    main = psutil.Process(server.pid)
    main.suspend()
    children = main.children()
    try:
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.suspend()
        yield
    finally:
        for process in [*children, main]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()


async def assert_rows_catch_up(servers, conversations):
    report = await verified(servers)
    assert report.clean, report
    assert report.conversations == conversations


@pytest.mark.parametrize("away", [killed, frozen])
async def test_runs_go_on_without_postgres_and_the_rows_catch_up(turnlog, ledger, away):
    async with turnlog.serve(billing) as app:
        app.provider.script(model)
        (waiting,) = (await app.ask("do A: refund", "old")).calls
    async with turnlog.serve(billing) as app:
        app.provider.script(model)
        with away(turnlog.servers.postgres):
            await app.operator.approve("old", waiting.id)
            assert (await app.ask("do B: pay", "new")).answer == answer_to("B")
            assert (await app.user.wait("old")).answer == answer_to("A")
        await assert_rows_catch_up(turnlog.servers, 2)


async def test_a_projector_says_what_it_waits_for(turnlog):
    async with turnlog.serve(Agent("a", "openai:m")) as app:
        app.provider.script(Reply("Hello."))
        with capture_logs() as logs, killed(turnlog.servers.postgres):
            await app.ask("Hi.")
            await until(lambda: any(line["event"] == "projection_waits" for line in logs))
    (line,) = (line for line in logs if line["event"] == "projection_waits")
    assert line["error"] == "Postgres did not answer."


async def test_a_second_projector_takes_over_from_a_frozen_or_killed_one(cluster):
    cluster.provider.script(model)
    (first,) = await cluster.start("projector")
    rest, second = await cluster.start("ingest,dispatcher,gateway", "projector")
    user = cluster.client(rest)
    with first.frozen():
        with second.frozen():
            assert (await user.ask("a", "billing", "do A: pay")).answer == answer_to("A")
        await assert_rows_catch_up(cluster.servers, 1)
    await user.ask("a", "billing", "do B: sync")
    second.kill()
    await user.ask("b", "billing", "do C:")
    await assert_rows_catch_up(cluster.servers, 2)


@pytest.mark.parametrize("dropped", ["every third", "all from the last words on"])
async def test_dropped_republished_records_are_read_from_the_log(turnlog, monkeypatch, dropped):
    receive, heard, lost, gate = Replica.receive, [], [], asyncio.Event()

    def lossy(replica, seq, previous, message):
        heard.append(seq)
        drop = len(heard) % 3 == 0 if dropped == "every third" else gate.is_set()
        if drop and replica._sources is gateway.conversations.sources:
            lost.append(seq)
        else:
            receive(replica, seq, previous, message)

    monkeypatch.setattr(Replica, "receive", lossy)
    words = [f"{number} " for number in range(20)]
    async with (
        turnlog.serve(billing, only=["gateway"]) as gateway,
        turnlog.serve(billing, only=["ingest"]) as worker,
    ):
        worker.provider.script(Reply(Text([*words, Wait(gate), "end"], pace=0.01)))
        await gateway.user.send("c", "billing", "Count.")
        live = View("c")
        async for _ in gateway.user.follow("c", view=live):
            if live.answer == "".join(words):
                gate.set()
        assert lost
        assert live.answer == "".join(words) + "end"
        assert live == await gateway.user.view("c")


async def test_a_full_stream_refuses_new_work_and_loses_nothing(turnlog, ledger):
    gate = asyncio.Event()
    async with turnlog.serve(billing) as app:
        first = Reply(Text(["Half", Wait(gate), " and half."]), Call("pay", {"ref": "A"}))
        app.provider.script(first, Reply("Paid."))
        log = app.conversations.sources.log
        await app.user.send("c", "billing", "Pay A.")
        async for view in app.user.follow("c"):
            if view.answer == "Half":
                break
        info = await log.broker.js.stream_info(
            streams.name(log.of(Address("default", "c")).partition)
        )
        limited = {**info.config.as_dict(), "max_bytes": info.state.bytes}
        update = f"STREAM.UPDATE.{info.config.name}"
        assert "error" not in await log.broker.api(update, **limited)
        gate.set()

        with pytest.raises(Unavailable, match="maximum bytes"):
            await app.user.request("POST", "/v1/conversations/c/cancel", dict, {})
        assert ledger.entries() == []
        assert "error" not in await log.broker.api(update, **{**limited, "max_bytes": -1})

        view = await app.user.wait("c")
        texts = [block.text for block in view.blocks if block.kind == "text"]
        assert texts == ["Pay A.", "Half and half.", "Paid."]
        assert len(ledger.entries()) == 1


async def test_frames_and_facts_past_the_brokers_limit_come_back_whole(turnlog):
    large = "é" * 800_000

    @tool
    def fetch() -> str:
        """Fetch a lot."""
        return large

    agent = Agent("a", "anthropic:m", tools=[fetch])
    async with turnlog.serve(agent) as app:
        assert len(large.encode()) > app.conversations.sources.log.broker.nc.max_payload
        app.provider.script(Reply(Call("fetch")), Reply(Text([large, "."])))
        await app.user.send("c", "a", "Fetch.")

        async def answered():
            return (await app.user.view("c")).runs[0].ended_at

        await until(answered)
        assert app.provider.requests[1].results[0].content.startswith(large[:50_000])
        await assert_rows_catch_up(turnlog.servers, 1)
    async with turnlog.serve(agent) as app:
        view = await app.user.view("c")
        assert (view.calls[0].result, view.answer) == (large, large + ".")
