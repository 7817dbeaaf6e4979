"""Traffic on three NATS nodes, with two of each service. `make chaos-cluster` runs it."""

import asyncio
import contextlib
import functools
import random
import signal
from types import SimpleNamespace

import pytest

from tests.cluster.nodes import Nodes
from tests.crashes import test_chaos as chaos
from tests.crashes.cluster import Cluster, until
from tests.crashes.traffic import model
from turnlog.log import streams
from turnlog.testing import ScriptedProvider
from turnlog_services.runtime import SERVICES

# Long enough for elections, and for every process to have left the node.
AWAY_SECONDS = 15
LEASE = 3
FAULTS = [
    *((fault, "leader") for fault in ("kill", "cut off", "freeze")),
    *(("kill", name) for name in SERVICES),
]

pytestmark = pytest.mark.timeout(600 + chaos.RUNS)


@pytest.fixture
async def cluster(turnlog, tmp_path):
    await turnlog._empty_servers()
    async with (
        Nodes.running(tmp_path) as nodes,
        ScriptedProvider() as provider,
        contextlib.AsyncExitStack() as stack,
    ):
        local = turnlog.servers
        servers = SimpleNamespace(
            nodes=nodes, nats_url=nodes.url, database_url=local.database_url, secret=local.secret
        )
        provider.script(model)
        yield Cluster(servers, provider, tmp_path, stack)


async def inflict(cluster, pick, fault, name):
    if name != "leader":
        await chaos.inflict(cluster, pick, fault, name)
        return
    nodes = cluster.servers.nodes
    await cluster.ready()
    node = await nodes.leader_of(streams.name(pick.randrange(streams.DEFAULT_PARTITIONS)))
    if fault == "kill":
        await asyncio.to_thread(node.kill)
        await two_nodes_do_work(cluster)
        await asyncio.to_thread(node.start)
    else:
        with nodes.cut_off(node) if fault == "cut off" else node.frozen():
            await two_nodes_do_work(cluster)
    await nodes.settled()


async def two_nodes_do_work(cluster):
    await asyncio.sleep(AWAY_SECONDS)
    known = len(cluster.ledger.entries())
    await until(lambda: len(cluster.ledger.entries()) > known + 10)


async def test_no_fault_breaks_a_promise(cluster):
    # They all start at once, on servers that hold nothing.
    await cluster.start(*SERVICES * 2, lease=LEASE)
    found = await cluster.servers.nodes.settled()
    assert {stream["config"]["num_replicas"] for stream in found.values()} == {3}
    pick = random.Random(chaos.SEED)
    count = await chaos.endure(cluster, pick, FAULTS, functools.partial(inflict, cluster, pick))
    assert count["unknown outcomes"] and count["decisions"]


async def test_no_run_fails_in_a_rolling_restart(cluster):
    await cluster.start(*SERVICES * 2, lease=10)
    nodes = cluster.servers.nodes
    members = {f"{each.only} {n}": each for n, each in enumerate(cluster.services)}
    members |= {f"nats {n}": node for n, node in enumerate(nodes.all)}

    async def replace(_, name):
        member = members[name]
        if member in nodes.all:
            await asyncio.to_thread(member.stop)
            await asyncio.to_thread(member.start)
            await nodes.settled()
        else:
            member.signal(signal.SIGTERM)
            assert await member.exit_code() == 0
            member.start()
            await cluster.ready()

    restarts = [("restart", name) for name in members]
    count = await chaos.endure(cluster, random.Random(chaos.SEED), restarts, replace)
    assert count["runs finished"]
    assert not (count["runs failed"] or count["unknown outcomes"] or count["turns taken over"])
