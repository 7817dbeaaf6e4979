"""Many viewers of one paced run."""

import asyncio
import time
from uuid import uuid4

from bench.deployment import path
from bench.measures import checked_run, percentile, since
from bench.viewer import Viewer
from bench.wide.case import Case, Trial
from bench.workload import FORMATS, check_words


async def viewers(trial: Trial) -> None:
    turnlog, conversation = trial.turnlog, uuid4().hex
    turnlog.agent = f"unpaced-{trial.format}"
    await checked_run(turnlog, conversation)
    latencies: list[float] = []
    joined = asyncio.Semaphore(0)

    def consume(text: str) -> None:
        now = time.monotonic_ns()
        latencies.extend((now - int(sent)) / 1e6 for sent in text.split())

    async def view() -> None:
        first, viewer = Viewer(), Viewer(consume)

        def feed(data: bytes) -> bool:
            if first.seq:
                return viewer.feed_until_ended(data)
            first.feed(data)
            if first.seq:
                joined.release()
            return False

        await turnlog.http.stream(path(conversation, "/updates"), None, feed)
        check_words(viewer.text("text"))

    async with asyncio.TaskGroup() as group:

        async def join() -> None:
            for _ in range(trial.size):
                group.create_task(view())
            for _ in range(trial.size):
                await joined.acquire()

        await trial.time("all join", join)
        turnlog.agent, cpu = f"paced-{trial.format}", turnlog.cpu_seconds()
        await checked_run(turnlog, conversation)
    trial.record("CPU of the run", sum(since(cpu, turnlog.cpu_seconds(), 1e3).values()), "ms")
    trial.record("provider to viewer, p50", percentile(latencies, 0.5), "ms")
    trial.record("provider to viewer, p99", percentile(latencies, 0.99), "ms")


CASES = [Case("viewers", 1000, "viewers", viewers, FORMATS)]
