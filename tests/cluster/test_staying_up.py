"""A process that lives on must come back to work once a server's trouble has passed."""

import asyncio
import os
import secrets
import signal
from unittest import mock
from urllib.parse import urlsplit

import asyncpg
import pytest

from tests.cluster.nodes import Node
from tests.crashes.cluster import until
from turnlog.errors import TurnlogError, Unavailable
from turnlog.log import failover, objects
from turnlog.log.direct import message
from turnlog.log.log import Log
from turnlog.nats_options import NatsOptions
from turnlog.store import database as store
from turnlog.store import roster
from turnlog.store.database import Database
from turnlog.tasks import beside
from turnlog_services.projector.share import Share


@pytest.fixture
async def own(turnlog_servers):
    """A role and a database of one name: their URL, and a way to alter them."""
    name, url = f"own_{secrets.token_hex(4)}", turnlog_servers.database_url
    admin = await asyncpg.connect(url)
    await admin.execute(f"create role {name} login password 'first'")
    await admin.execute(f"create database {name} owner {name}")
    yield (
        f"postgresql://{name}:first@127.0.0.1:{urlsplit(url).port}/{name}",
        lambda change: admin.execute(f"alter role {name} {change}"),
    )
    await admin.execute(f"drop database {name} with (force)")
    await admin.execute(f"drop role {name}")
    await admin.close()


async def test_nats_that_threw_us_out_is_tried_again(tmp_path):
    with Node(tmp_path / "nats", max_connections=9) as node:
        file, key = node.data.with_suffix(".conf"), '"max_connections": '

        def reload(old, new):
            file.write_text(file.read_text().replace(f"{key}{old}", f"{key}{new}"))
            os.kill(node.pid, signal.SIGHUP)

        async with Log.open(node.url) as a, Log.open(node.url) as b:
            reload(9, 1)
            await until(lambda: not (a.broker.nc.is_connected and b.broker.nc.is_connected))
            reload(1, 9)
            await until(lambda: a.broker.nc.is_connected and b.broker.nc.is_connected, 10)
            assert await a.last_seq(0) == await b.last_seq(0) == 0


async def test_a_frozen_server_is_given_up_however_many_wait_to_write(tmp_path, monkeypatch):
    """Until then, all that is sent piles up in memory."""
    monkeypatch.setitem(failover.RECONNECTING, "ping_interval", 1)
    with Node(tmp_path / "nats") as node:
        async with Log.open(node.url) as log:
            nc = log.broker.nc
            with node.frozen():
                # More than the sockets hold, and then a subscription for each new conversation.
                nc.put(message(b"nobody", bytes(500_000)) * 40)
                await until(lambda: not nc._pending)
                async with beside(*(nc.subscribe(f"c{n}") for n in range(1100))):
                    await until(lambda: not nc.is_connected, 15)
            await until(lambda: nc.is_connected)
            assert await log.last_seq(0) == 0


@pytest.mark.parametrize("partitions", [1, 2, 4])
@pytest.mark.parametrize("is_cut_off", [False, True])
async def test_a_node_is_left_for_silence_and_not_for_one_election(
    tmp_path, monkeypatch, partitions, is_cut_off
):
    answers = []

    def has_majority(info):
        if "error" in info:
            return False
        answers.append(info)
        return not is_cut_off and len(answers) > min(partitions, 2)

    monkeypatch.setattr(failover, "_PROBE_SECONDS", 0.3)
    monkeypatch.setattr(failover, "has_majority", has_majority)
    monkeypatch.setattr(failover, "_leave", leave := mock.AsyncMock())
    with Node(tmp_path / "nats") as node:
        async with (
            Log.open(node.url, NatsOptions(partitions=partitions)) as log,
            beside(failover._watch(log.broker.nc)),
        ):
            await until(lambda: len(answers) > 3)
    assert leave.called == is_cut_off


async def test_servers_that_are_no_cluster_are_refused(tmp_path):
    with (
        Node(tmp_path / "a") as a,
        Node(tmp_path / "b") as b,
        pytest.raises(TurnlogError, match="each would keep a log of its own"),
    ):
        async with Log.open(f"{a.url},{b.url}"):
            pass


async def test_an_object_is_whole_or_missing(tmp_path):
    with Node(tmp_path / "nats") as node:
        async with Log.open(node.url) as log:
            for size in (300_000, 1, 0):
                await objects.put(log.broker, f"t.c.{size}", data := os.urandom(size))
                assert await objects.get(log.broker, f"t.c.{size}") == data
            # As an erasure does under a read.
            await log.broker.api("STREAM.MSG.DELETE.OBJ_TURNLOG_OBJECTS", seq=2)
            assert await objects.get(log.broker, "t.c.300000") is None


async def test_writes_go_on_after_a_switchover(own):
    url, alter = own
    async with Database.open(url):
        await alter("set default_transaction_read_only = on")
    async with Database.open_unmigrated(url) as database:
        assert await roster.count(database) == 0
        # The open connection stays read-only, as one to the former primary does.
        await alter("reset default_transaction_read_only")
        with pytest.raises(Unavailable):
            await roster.attend(database, "a", 5)
        assert await roster.attend(database, "a", 5) == ["a"]


async def test_a_changed_password_is_an_outage(own):
    url, alter = own
    async with Database.open_unmigrated(url) as database:
        await alter("password 'second'")
        with pytest.raises(Unavailable):
            await database.fetch("select 1")
        with pytest.raises(TurnlogError, match="password authentication failed"):
            async with Database.open(url):
                pass
        await alter("password 'first'")
        assert await database.fetch("select 1")


async def test_concurrent_migrations_under_any_default_isolation(own):
    url, alter = own
    await alter("set default_transaction_isolation = 'repeatable read'")

    async def start():
        async with Database.open(url) as database:
            return await roster.count(database)

    assert await asyncio.gather(*(start() for _ in range(4))) == [0] * 4


async def test_a_process_that_froze_in_its_migration_holds_up_no_start(own, monkeypatch):
    url, frozen = own[0], asyncio.Event()

    async def freeze(_):
        monkeypatch.undo()
        frozen.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(store, "_SILENT_SECONDS", 1)
    monkeypatch.setattr(store, "pending_migrations", freeze)
    async with Database.open_unmigrated(url) as first, beside(first.migrate()):
        await frozen.wait()
        async with asyncio.timeout(30), Database.open(url) as second:
            assert await roster.count(second) == 0


async def test_a_projector_attends_again_after_any_error(own):
    async with Database.open(own[0]) as database:
        share = Share(mock.Mock(), database, "a", 1)
        with mock.patch.object(
            roster, "attend", side_effect=asyncpg.LockNotAvailableError()
        ) as bad:
            keeping = asyncio.create_task(share.keep())
            await until(lambda: bad.called)
        await until(lambda: roster.count(database), 10)
        keeping.cancel()
