"""Traffic on three NATS nodes, with two of each service. `make chaos-cluster` runs it."""

import asyncio
import contextlib
import functools
import random
import signal
from types import SimpleNamespace

import pytest

from tests.cluster.nodes import Nodes
from tests.cluster.program import for_cluster
from tests.crashes import test_chaos as chaos
from tests.crashes.cluster import Cluster, until, verified
from tests.crashes.traffic import insist, model
from turnlog.log import streams
from turnlog.log.broker import Broker
from turnlog.testing import ScriptedProvider
from turnlog_services.doctor.examination import Examination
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
        Nodes.running(tmp_path, for_cluster()) as nodes,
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
    assert not [each.log.name for each in cluster.services if "Error: " in each.log.read_text()]
    found = await cluster.servers.nodes.settled()
    assert {stream["config"]["num_replicas"] for stream in found.values()} == {3}
    pick = random.Random(chaos.SEED)
    count = await chaos.endure(cluster, pick, FAULTS, functools.partial(inflict, cluster, pick))
    assert count["unknown outcomes"] and count["decisions"]


async def test_large_bodies_erasure_and_doctor_without_one_node(cluster):
    servers, text = cluster.servers, "do big: " + "." * 1_500_000
    (service,) = await cluster.start(",".join(SERVICES), lease=10)
    nodes, user = servers.nodes, cluster.client(service, roles=["operator"])
    variables = {
        "TURNLOG_NATS_URL": servers.nats_url,
        "TURNLOG_DATABASE_URL": servers.database_url,
        "TURNLOG_SECRET": servers.secret,
        "OPENAI_API_KEY": "unused",
    }

    async def doctor_finds(*expected):
        async def is_so():
            findings = await Examination().run(variables, None)
            found = {(f.level, f.check) for f in findings if f.level != "ok"}
            # That one depends on the machine's nats-server.
            return found - {("warning", "durability")} == {*expected}

        await until(is_so, 90)

    await insist([user], lambda c: c.send("big", "billing", text, id="big"))
    await user.wait("big")
    await doctor_finds()
    async with Broker.open(servers.nats_url) as broker:
        consumer = await broker.api(f"CONSUMER.INFO.{streams.name(0)}.ingest")
        assert len(consumer["cluster"]["replicas"]) == 2
    node = await nodes.leader_of(f"OBJ_{streams.OBJECTS}")
    await asyncio.to_thread(node.kill)
    await doctor_finds(("warning", "nats"), ("warning", "replicas"))

    async def is_verified():
        return (await verified(servers)).clean

    await until(is_verified, 120)
    assert (await insist([user], lambda c: c.view("big"))).blocks[0].text == text
    await insist([user], lambda c: c.erase("big"))
    assert [each async for each in user.conversations()] == []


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
