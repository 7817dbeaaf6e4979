"""Disks that really fill up, under the chaos test's traffic and with its checks."""

import asyncio
import itertools
import random
import re
from types import SimpleNamespace

import asyncpg
import pytest

from tests.cluster.nodes import Node, Nodes
from tests.cluster.program import for_cluster, version_of
from tests.cluster.test_doctor import trouble
from tests.crashes.cluster import Cluster, until
from tests.crashes.test_chaos import endure
from tests.crashes.traffic import model
from tests.disk.conftest import Disk
from turnlog.errors import Unavailable
from turnlog.log import streams
from turnlog.testing import ScriptedProvider
from turnlog_services.servers import Servers

pytestmark = pytest.mark.timeout(300)
STORE = {"store_dir": ".", "sync_interval": "always", "max_file_store": 1 << 30}


def version():
    return tuple(map(int, re.findall(r"\d+", version_of(for_cluster().path))[:3]))


@pytest.fixture
def local(stack, tmp_path):
    return stack.enter_context(Servers(tmp_path / "servers"))


async def serve(stack, local, nats_url):
    provider = await stack.enter_async_context(ScriptedProvider())
    provider.script(model)
    servers = SimpleNamespace(
        nats_url=nats_url, database_url=local.database_url, secret=local.secret
    )
    cluster = Cluster(servers, provider, local.directory.parent, stack)
    await cluster.start("gateway", "ingest,dispatcher,approvals,projector", lease=10)
    return cluster


async def tools_start(cluster):
    known = len(cluster.ledger.entries())
    await until(lambda: len(cluster.ledger.entries()) > known + 10)


async def under_traffic(cluster, fault):
    """No acknowledged message, decision or stop is lost, every run ends, no tool starts twice."""
    once = itertools.count()

    async def cause(_):
        if not next(once):
            await tools_start(cluster)
            await fault()
            await tools_start(cluster)

    count = await endure(cluster, random.Random(1), [("full disk",)], cause)
    assert not count["runs failed"]


async def refusal(cluster):
    """Of a message that no block of the disk has room for."""
    with pytest.raises(Unavailable) as refused:
        await cluster.client(cluster.services[0]).send("new", "billing", "x" * 70_000)
    return str(refused.value)


async def restart(nodes):
    for node in nodes:
        await asyncio.to_thread(node.kill)
    for node in nodes:
        await asyncio.to_thread(node.start)


def has_said(node, words):
    return words in node.log.read_text()


@pytest.mark.parametrize("crash", [False, True])
async def test_nats(stack, local, tmp_path, crash):
    node = stack.enter_context(Node(tmp_path / "nats", for_cluster(), jetstream=STORE))
    disk, cluster = Disk(node, stack), await serve(stack, local, node.url)
    operator = cluster.client(cluster.services[0], "boss", ["operator"])
    # Later ones give no reason, and store nothing more until they are restarted.
    mends_itself = version() < (2, 11)

    async def fault():
        disk.fill()
        await until(lambda: has_said(node, "no space left"))
        assert ("The log is full" if mends_itself else "NATS") in await refusal(cluster)
        assert (await operator.view("c0")).runs
        assert ("fault", "space") in await trouble(cluster.servers)
        if crash:
            await restart([node])
            await until(lambda: has_said(node, "no space left"))
        disk.make_room()
        if not mends_itself:
            await restart([node])

    await under_traffic(cluster, fault)
    assert not await trouble(cluster.servers)


@pytest.fixture
async def nodes(stack, tmp_path):
    if version() < (2, 15):
        pytest.skip("A full cluster of 2.10 loses records. Set TURNLOG_NATS_SERVER to 2.15.")
    return await stack.enter_async_context(Nodes.running(tmp_path, for_cluster()))


def replicas_agree(nodes):
    def stored(node):
        blocks = node.data.glob("jetstream/*/streams/TURNLOG_LOG_*/msgs/*.blk")
        return [block.read_bytes() for block in sorted(blocks)]

    first, second, third = map(stored, nodes.all)
    return first and first == second == third


@pytest.mark.parametrize("count", [1, 3])
async def test_nodes_of_a_cluster(stack, local, nodes, count):
    disks = {node: Disk(node, stack) for node in nodes.all}
    cluster = await serve(stack, local, nodes.url)

    async def fault():
        full = nodes.all if count == 3 else [await nodes.leader_of(streams.name(0))]
        for node in full:
            disks[node].fill()
        await until(lambda: sum(has_said(node, "no space left") for node in full) > count // 2)
        if count == 3:
            await refusal(cluster)
        else:
            await tools_start(cluster)
        for node in full:
            disks[node].make_room()
        await restart(full)
        await nodes.settled()

    await under_traffic(cluster, fault)
    await until(lambda: replicas_agree(nodes))


async def test_a_cluster_at_max_file_store(stack, local, nodes):
    async def limit(size):
        for node in nodes.all:
            node._configuration["jetstream"] = STORE | {"max_file_store": size}
        await restart(nodes.all)

    await limit(600_000)
    cluster = await serve(stack, local, nodes.url)

    async def fault():
        await until(lambda: any(has_said(node, "limits exceeded") for node in nodes.all))
        await refusal(cluster)
        assert "fault" in {level for level, _ in await trouble(cluster.servers)}
        await limit(STORE["max_file_store"])
        await nodes.settled()

    await under_traffic(cluster, fault)
    await until(lambda: replicas_agree(nodes))


async def test_postgres(stack, local):
    postgres = local.postgres
    disk, cluster = Disk(postgres, stack), await serve(stack, local, local.nats_url)
    operator = cluster.client(cluster.services[0], "boss", ["operator"])

    async def fault():
        disk.fill()
        await until(lambda: "No space left" in postgres.log.read_text())
        await tools_start(cluster)
        assert "No space left" in (await trouble(local))["fault", "space"]

        # With no room for the next file of its write-ahead log, it stops.
        connection = await asyncpg.connect(local.database_url)
        with pytest.raises((asyncpg.PostgresError, OSError)):
            for _ in range(20):
                await connection.execute("select pg_switch_wal(), txid_current()")
        connection.terminate()
        await until(lambda: "PANIC" in postgres.log.read_text())
        await tools_start(cluster)
        assert (await operator.view("c0")).runs
        disk.make_room()
        await asyncio.to_thread(postgres.start)

    await under_traffic(cluster, fault)
    assert not await trouble(local)
