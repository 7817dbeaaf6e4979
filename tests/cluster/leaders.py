"""What a process sees of three NATS nodes when one of them goes. `make chaos-cluster` runs it."""

import asyncio
import os
import time

import pytest

from tests.cluster.nodes import Nodes
from tests.cluster.program import for_cluster
from tests.crashes.cluster import until
from turnlog.errors import Unavailable
from turnlog.log import changes, objects, streams
from turnlog.log.log import Log

OBJECTS = streams.of_bucket(streams.OBJECTS)


@pytest.fixture
async def nodes(tmp_path):
    async with Nodes.running(tmp_path, for_cluster()) as nodes:
        async with Log.open(nodes.url):
            await nodes.settled()
        yield nodes


def node_of(log):
    return log.broker.nc._server_info["server_name"]


async def test_a_cut_off_node_is_left_though_it_still_leads(nodes):
    node = nodes.leader()
    await nodes.lead(node, *map(streams.name, range(3)))
    async with Log.open(node.url) as log:
        before = node_of(log)
        with nodes.cut_off(node):
            began = time.monotonic()
            await until(lambda: node_of(log) != before)
            # It would step down by itself after 10 s at the earliest.
            assert time.monotonic() - began < 10


async def test_one_election_drives_nobody_from_a_sound_node(nodes):
    dying = nodes.leader()
    sound = next(node for node in nodes.all if node is not dying)
    await nodes.lead(dying, streams.name(0))
    await nodes.lead(sound, streams.name(1), streams.name(2))
    async with Log.open(sound.url) as log:
        await asyncio.to_thread(dying.kill)

        async def is_led():
            return await log.last_seq(0) == 0

        await until(is_led)
        assert log.broker.nc.stats["reconnects"] == 0


async def test_every_read_of_an_object_works_without_one_node(nodes):
    sound = nodes.leader()
    await nodes.lead(sound, OBJECTS, streams.name(0))
    async with Log.open(sound.url) as log:
        await objects.put(log.broker, "t.c.body", data := os.urandom(300_000))
        with next(node for node in nodes.all if node is not sound).frozen():
            for _ in range(20):
                assert await objects.get(log.broker, "t.c.body") == data
            assert await objects.get(log.broker, "t.c.other") is None


async def test_a_cut_off_leader_is_not_believed_that_an_object_is_missing(nodes):
    node = nodes.leader()
    await nodes.lead(node, OBJECTS)
    async with Log.open(node.url) as log:
        with nodes.cut_off(node), pytest.raises(Unavailable):
            # Sooner than this the others cannot have elected another, let alone stored anything.
            await asyncio.sleep(1)
            await objects.get(log.broker, "t.c.body")


async def test_a_change_that_was_only_proposed_does_not_count_as_stored(nodes):
    node, change = (
        nodes.leader(),
        changes.Packed(changes.subject("x", "t", "c").encode(), b"1", b""),
    )
    async with Log.open(node.url) as log:
        await changes.ensure(log.broker, 3600)
        await nodes.lead(node, changes.STREAM)
        publisher = changes.Publisher(log.broker)
        with nodes.cut_off(node):
            # Newer servers refuse it themselves.
            for cause in ("did not answer", "has not stored it|id is in process"):
                with pytest.raises(Unavailable, match=cause):
                    await publisher.publish([change])
