"""`make changes-soak` plays this with 1,000 runs."""

import asyncio
import contextlib
import json
import os
import random
from collections import defaultdict

import pytest

from tests.changes.stream import STREAM, TOOL_RUN, announced, billing, jetstream, model
from tests.crashes.cluster import Cluster, until

RUNS = int(os.environ.get("CHANGES_RUNS", 48))
RUNS_EACH, USERS = 4, 6


@pytest.mark.timeout(120 + RUNS)
async def test_a_consumer_that_was_down_gets_every_change_in_order(turnlog, tmp_path):
    chance, kills = random.Random(1), 0
    only = ("ingest", "dispatcher", "gateway")
    async with (
        turnlog.serve(billing, only=only) as app,
        jetstream(app.settings.nats_url) as js,
        contextlib.AsyncExitStack() as stack,
    ):
        app.provider.script(model)
        cluster = Cluster(turnlog.servers, app.provider, tmp_path, stack)
        (projector,) = await cluster.start("projector", lease=0.5)
        consumer = await js.pull_subscribe("turnlog.changes.>", "down", STREAM)
        names = [f"c{n}" for n in range(RUNS // RUNS_EACH)]
        remaining, allowed = iter(names), asyncio.Semaphore(0)

        async def user():
            for name in remaining:
                for _ in range(RUNS_EACH):
                    await allowed.acquire()
                    await app.ask("lookup", name)

        async def count():
            return (await js.stream_info(STREAM)).state.messages

        async with asyncio.TaskGroup() as group:
            for _ in range(USERS):
                group.create_task(user())
            # Runs are let in by the batch, so that each projector dies with work in hand.
            for batch in range(0, RUNS, step := max(RUNS // 40, 12)):
                goal = (batch + chance.random() * min(step, RUNS - batch)) * len(TOOL_RUN)
                for _ in range(step):
                    allowed.release()

                async def got_there(goal=goal):
                    return await count() >= goal

                await until(got_there)
                await asyncio.to_thread(projector.kill)
                await asyncio.to_thread(projector.start)
                kills += 1
        await announced(app)

        got = defaultdict(list)
        total = await count()
        while sum(map(len, got.values())) < total:
            for message in await consumer.fetch(min(500, total - sum(map(len, got.values()))), 20):
                change = json.loads(message.data)
                got[change["conversation"]].append((change["id"], change["kind"]))
                await message.ack()
    # A repeat is allowed, and known by its id.
    assert {name: list(dict(changes).values()) for name, changes in got.items()} == dict.fromkeys(
        names, TOOL_RUN * RUNS_EACH
    )
    print(f"{RUNS} runs, {kills} kills, {total} changes, {total - RUNS * len(TOOL_RUN)} repeats")
