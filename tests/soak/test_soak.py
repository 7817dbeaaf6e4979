"""Mixed traffic against one `serve`, for SOAK_MINUTES. `make soak` runs it."""

import asyncio
import contextlib
import itertools
import json
import os
import random
import signal
import statistics
import subprocess
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil
import pytest

from tests.crashes.cluster import TURNLOG, free_port, until, verified
from tests.crashes.traffic import Visit, insist, model
from turnlog import Client, mint_token
from turnlog.log.broker import Broker
from turnlog.testing import ScriptedProvider

MINUTES = float(os.environ.get("SOAK_MINUTES", 0))
AT_ONCE = 5
WARM_UP, SAMPLES = 0.1, 60
# Longer than an idle conversation is kept.
REST_SECONDS = 35
# Pools keep what the busiest moment needed. A leak of one for each hundred runs is far more.
SLACK = {"threads": 8, "descriptors": 12, "tasks": 4}
COUNTS = ("consumers", "subscriptions", "receivers", "tasks", "threads", "descriptors")
GROWTH = 0.05

pytestmark = pytest.mark.skipif(not MINUTES, reason="`make soak` runs it")


class Serve:
    def __init__(self, servers, provider, folder):
        self.servers, self.provider, self.log = servers, provider, folder / "serve.log"
        self._census, port = folder / "census", free_port()
        self.url = f"http://127.0.0.1:{port}"
        environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith("TURNLOG_")},
            **provider.env,
            "TURNLOG_NATS_URL": servers.nats_url,
            "TURNLOG_DATABASE_URL": servers.database_url,
            "TURNLOG_SECRET": servers.secret,
            "LEDGER": str(folder / "ledger"),
            "CENSUS": str(self._census),
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }
        app = Path(__file__).with_name("counted_app.py")
        with self.log.open("wb") as log:
            command = [*TURNLOG, "serve", app, "--port", str(port)]
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    async def answers(self, path):
        assert self.process.poll() is None, self.log.read_text()[-4000:]
        with contextlib.suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", self.url + path) as response:
                return response.status == 200

    def client(self, subject, roles=()):
        return Client(self.url, mint_token(subject, roles=roles, secret=self.servers.secret))

    async def census(self):
        self._census.unlink(missing_ok=True)
        self.process.send_signal(signal.SIGUSR1)
        await until(self._census.exists)
        async with Broker.open(self.servers.nats_url) as broker:
            streams = await broker.js.streams_info()
        process = psutil.Process(self.process.pid)
        return json.loads(self._census.read_text()) | {
            "consumers": sum(stream.state.consumer_count for stream in streams),
            "threads": process.num_threads(),
            "descriptors": process.num_fds(),
            "MiB": round(process.memory_info().rss / 2**20, 1),
        }

    async def at_rest(self):
        """The least of a few, since periodic work comes and goes."""
        await asyncio.sleep(REST_SECONDS)
        found = [await asyncio.sleep(0.3, await self.census()) for _ in range(5)]
        return {name: min(each[name] for each in found) for name in found[0]}


class Traffic:
    def __init__(self, serve):
        self._serve, self._numbers, self.count = serve, itertools.count(), Counter()

    async def flow(self, seconds):
        end = time.monotonic() + seconds

        async def keep_visiting():
            while time.monotonic() < end:
                await self._visit(next(self._numbers))
                self._serve.provider.requests.clear()

        await asyncio.gather(*(keep_visiting() for _ in range(AT_ONCE)))

    async def _visit(self, number):
        """Each has people and connections of its own."""
        serve, pick = self._serve, random.Random(number)
        async with (
            serve.client(f"user{number}") as user,
            serve.client(f"boss{number}", ["operator", "finance"]) as operator,
        ):
            visit = Visit(f"c{number}", 1, [user], [operator])
            playing = asyncio.create_task(visit.play())
            await until(lambda: visit.messages or playing.done())
            while not playing.done():
                await self._glance(pick.choice([user, operator]), visit.id, pick.uniform(0, 1))
                await asyncio.wait([playing], timeout=0.5)
            await playing
            if number > 50:  # One that the process has let go of.
                old = f"c{pick.randrange(number - 50)}"
                await insist([operator], lambda client: client.view(old))
                self.count["old conversations read"] += 1
            await insist([operator], lambda client: anext(client.approvals(), None))
        self.count.update(f"runs {run.status}" for run in visit.reloaded.runs)
        self.count.update(
            conversations=1, calls=len(visit.reloaded.calls), decisions=len(visit.decisions)
        )

    async def _glance(self, client, id, seconds):
        """A reload, then a viewer that leaves without a word."""
        view = await insist([client], lambda client: client.view(id))
        with contextlib.suppress(TimeoutError):
            updates = contextlib.aclosing(client.updates(id, after=view.seq))
            async with updates as stream, asyncio.timeout(seconds):
                async for update in stream:
                    view.apply(update)
        self.count["reloads and passing viewers"] += 1


@pytest.mark.timeout(600 + 60 * MINUTES)
async def test_memory_is_flat_and_nothing_leaks(turnlog_servers, tmp_path):
    seconds, samples = 60 * MINUTES * (1 - WARM_UP), []
    async with ScriptedProvider(model) as provider, contextlib.AsyncExitStack() as stack:
        serve = Serve(turnlog_servers, provider, tmp_path)
        stack.callback(serve.process.kill)
        await until(lambda: serve.answers("/readyz"), 120)
        traffic = Traffic(serve)
        await traffic.flow(60 * MINUTES * WARM_UP)
        before = await serve.at_rest()
        print(f"\nAt rest, warmed up: {before}")
        flowing = asyncio.create_task(traffic.flow(seconds))
        while not (await asyncio.wait([flowing], timeout=seconds / SAMPLES))[0]:
            await serve.answers("/metrics")
            samples.append(await serve.census())
            print(f"{traffic.count['conversations']:6} conversations: {samples[-1]}", flush=True)
        await flowing
        after = await serve.at_rest()
        print(f"At rest, at the end: {after}\n{dict(sorted(traffic.count.items()))}")
        report = await verified(turnlog_servers)

    third = len(samples) // 3
    for name in ("MiB", "blocks"):
        # The peaks, since garbage in cycles builds up between two collections.
        middle, last = (
            statistics.quantiles((each[name] for each in part), n=10)[-1]
            for part in (samples[third:-third], samples[-third:])
        )
        print(f"{name}, 90th percentile: {middle:.1f} in the middle third, {last:.1f} in the last")
        assert last <= middle * (1 + GROWTH), f"{name} grew"
    assert [name for name in COUNTS if after[name] > before[name] + SLACK.get(name, 0)] == []
    assert report.clean, report
    assert "Traceback" not in serve.log.read_text()
    assert all(traffic.count[each] for each in ("runs finished", "runs cancelled", "decisions"))
