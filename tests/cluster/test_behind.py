"""In a cluster, the node that answers can be behind another. Here one server plays both."""

import asyncio
import itertools
from collections import Counter

import pytest

from tests.crashes.cluster import until
from turnlog import Agent, tool
from turnlog.core.address import Address
from turnlog.errors import Unavailable
from turnlog.live.batch import Backlog
from turnlog.log import codec, cursor, streams
from turnlog.log.broker import Broker
from turnlog.log.log import Log
from turnlog.log.work import NotYet, WorkFeed
from turnlog.store import projection
from turnlog.store.projection import Checkpoint
from turnlog.store.rows import Rows
from turnlog.tasks import beside
from turnlog.testing import Call, Reply

ADDRESS = Address("default", "test")


@tool
def look() -> str:
    """Look."""
    return "seen"


agent = Agent("a", "openai:m", tools=[look])


def answer_nothing(monkeypatch, times):
    """The leader has applied nothing yet, for so many questions about a conversation's end."""
    get, asked = Log.get, itertools.count()

    async def behind(log, partition, **which):
        if "last_by_subj" in which and next(asked) < times:
            return None
        return await get(log, partition, **which)

    monkeypatch.setattr(Log, "get", behind)


@pytest.mark.parametrize("times", [1, 20])
async def test_work_that_the_leader_does_not_show_yet_is_not_dropped(turnlog, monkeypatch, times):
    async with turnlog.serve(agent, only=["gateway"]) as app:
        await app.user.send("test", "a", "Look.")
        app.provider.script(Reply(Call("look", {})), Reply("Done."))
        answer_nothing(monkeypatch, times)
        async with turnlog.serve(agent, provider=app.provider, only=["ingest", "dispatcher"]):
            await until(lambda: len(app.provider.requests) == 2, 20)


async def test_a_projector_folds_no_short_read(turnlog, monkeypatch):
    async with turnlog.serve(agent, only=["gateway", "ingest"]) as app:
        app.provider.script(Reply("Hello."))
        await app.ask("Hi.")
        log, database, *_ = app.conversations.sources
        partition = log.of(ADDRESS).partition
        last = await log.get(partition, seq=await log.last_seq(partition))
        monkeypatch.setattr(Broker, "in_cluster", True)
        answer_nothing(monkeypatch, 99)
        with pytest.raises(Unavailable):
            await Backlog(log, database, Checkpoint(partition, 0, b""), 0).add([last])


async def test_a_cursor_gives_up_on_a_replica_that_stands_still(turnlog, monkeypatch):
    def expire(self):
        asyncio.get_running_loop().call_soon(self._receive, b"", b"", b"", b"NATS/1.0 408")

    monkeypatch.setattr(cursor.Cursor, "_pull", expire)
    monkeypatch.setattr(cursor, "_STALL_SECONDS", 0)
    await turnlog._empty_servers()
    async with Log.open(turnlog.servers.nats_url) as log, log.follow(0, 0) as following:
        monkeypatch.setattr(Broker, "in_cluster", True)
        assert [await following.take() for _ in range(3)] == [[], [], []]
        await log.broker.request(streams.subject(0, "t.c.frames"), b"x")
        with pytest.raises(Unavailable):
            for _ in range(5):
                await following.take()


async def test_a_partition_without_a_leader_holds_up_no_other(turnlog, monkeypatch):
    ensure, refused = WorkFeed._ensure_consumer, []

    async def leaderless(feed, partition):
        if partition == 0:
            refused.append(feed)
            raise Unavailable("NATS did not answer.")
        await ensure(feed, partition)

    async with turnlog.serve(agent) as app:
        monkeypatch.setattr(WorkFeed, "_ensure_consumer", leaderless)
        log = app.conversations.sources.log
        await log.broker.nc.force_reconnect()
        # Until the pulls from before have expired.
        await until(lambda: len(refused) >= 6)
        id = next(id for id in "abcdefgh" if log.of(Address("default", id)).partition)
        app.provider.script(Reply("Hello."))
        async with asyncio.timeout(20):
            assert (await app.ask("Hi.", id)).runs[0].status == "finished"


async def test_a_worker_waits_out_an_election_at_its_start(turnlog, monkeypatch):
    ensure, asked = WorkFeed._ensure_consumer, itertools.count()

    async def electing(feed, partition):
        if next(asked) < 6:
            raise Unavailable("NATS did not answer.")
        await ensure(feed, partition)

    monkeypatch.setattr(WorkFeed, "_ensure_consumer", electing)
    async with turnlog.serve(agent) as app:
        app.provider.script(Reply("Hello."))
        assert (await app.ask("Hi.")).runs[0].status == "finished"


async def test_a_projector_that_froze_in_an_erasure_is_taken_over(turnlog, monkeypatch):
    frozen = asyncio.Event()

    async def freeze(*_):
        frozen.set()
        await asyncio.Event().wait()

    async with turnlog.serve(agent, only=["gateway"]) as app:
        database, rows = app.conversations.sources.database, Rows()
        monkeypatch.setattr("turnlog.store.database._SILENT_SECONDS", 1)
        monkeypatch.setattr(projection.erasures, "write", freeze)
        at, rows.forks = await projection.hold(database, 0, "a", 0), {ADDRESS: "source"}
        async with beside(projection.commit(database, at, at, rows)):
            await frozen.wait()
            assert await projection.hold(database, 0, "b", 5) == at


async def test_work_that_a_consumer_skipped_in_an_election_is_found(turnlog, monkeypatch):
    receive, skipped = WorkFeed._receive, []

    def skip(feed, partition, subject, reply, data, headers):
        """Each role's work is never delivered, and its pull ends as at a change of leader."""
        if reply and codec.has_work(data, feed._role):
            skipped.append(feed._role)
            feed._reply(reply, b"")
            reply, headers = b"", b"NATS/1.0 409"
        receive(feed, partition, subject, reply, data, headers)

    monkeypatch.setattr(WorkFeed, "_receive", skip)
    async with turnlog.serve(agent, lease_seconds=1) as app:
        monkeypatch.setattr(Broker, "in_cluster", True)
        monkeypatch.setattr(Broker, "replicas", 1)
        app.provider.script(Reply(Call("look", {})), Reply("Done."))
        async with asyncio.timeout(30):
            view = await app.ask("Look.")
        assert (view.runs[0].status, view.calls[0].result) == ("finished", "seen")
        assert len(app.provider.requests) == 2 and {*skipped} == {"ingest", "dispatcher"}


async def test_found_work_that_has_to_wait_is_tried_again_alone(turnlog, monkeypatch):
    """Or, while any retry is waiting, every worker would go on handling the whole log."""
    handled = Counter()

    async def handle(delivery):
        handled[id := delivery.address.conversation] += 1
        if id == "waits":
            raise NotYet(60)
        return True

    async with turnlog.serve(agent, only=["gateway"]) as app:
        log = app.conversations.sources.log
        partition = log.of(Address("default", "waits")).partition
        ids = (f"c{n}" for n in itertools.count())
        done = next(id for id in ids if log.of(Address("default", id)).partition == partition)
        for id in ("waits", done):
            await app.user.send(id, "a", "Hi.")
        feed = WorkFeed(log, "ingest", "w", 0.5, 100)
        monkeypatch.setattr(feed, "_pull", lambda partition: None)
        async with feed.serving(handle):
            feed._skipped.doubt(partition, 0)
            await until(lambda: handled["waits"] >= 3)
    assert handled[done] == 1


async def test_found_work_without_a_slot_delays_no_delivery_and_comes_later(turnlog, monkeypatch):
    go, handled = asyncio.Event(), set()

    async def handle(delivery):
        handled.add(delivery.address.conversation)
        return await go.wait()

    async with turnlog.serve(agent, only=["gateway"]) as app:
        log, ids = app.conversations.sources.log, set("abc")
        for id in ids:
            await app.user.send(id, "a", "Hi.")
        feed = WorkFeed(log, "ingest", "w", 0.5, 1)
        monkeypatch.setattr(feed, "_pull", lambda partition: None)
        async with feed.serving(handle):
            for partition in range(log.partitions):
                feed._skipped.doubt(partition, 0)
            await until(lambda: handled and not feed._skipped._doubts)
            go.set()
            await until(lambda: handled == ids)
    assert not feed._put_off_until
