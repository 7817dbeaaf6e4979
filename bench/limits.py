"""Measurements of turnlog that have no peer: memory, many deltas, and overload."""

import asyncio
import time
from itertools import cycle, islice
from statistics import median
from uuid import uuid4

from bench.deployment import Deployment
from bench.formats import Block
from bench.measures import Figures, fresh_run, provider_stats, since, warm_up
from bench.viewer import Viewer
from bench.workload import PROSE, expect

DONE = [Block("text", ["Done."])]


def words(count: int) -> list[str]:
    return list(islice(cycle(PROSE), count))


def long_call(fragments: list[str]) -> Block:
    return Block("call", ['{"text":"', *fragments, '"}'], "count_characters")


def _slope(counts: tuple[int, int], rss: list[int]) -> Figures:
    each = (rss[1] - rss[0]) / (counts[1] - counts[0])
    return {"bytes_each": round(each), "counts": counts, "rss_bytes": rss}


async def memory_live(turnlog: Deployment, counts: tuple[int, int]) -> Figures:
    """Peak RSS with each count of paced runs under way at once, each with its viewer."""
    provider_stats(turnlog)  # An earlier measurement may have left the provider hurrying.
    await turnlog.fill("unpaced-anthropic", counts[0], "finished")  # Fills the bounded caches.
    turnlog.agent, rss = "paced-anthropic", []

    async def user(delay: float) -> tuple[float, float]:
        await asyncio.sleep(delay)
        start = time.monotonic()
        await fresh_run(turnlog)
        return start, time.monotonic()

    for count in counts:
        starts, ends = zip(
            *await asyncio.gather(*(user(2 * n / count) for n in range(count))), strict=True
        )
        expect(max(starts) < min(ends), "the streams were not all live at once")
        rss.append(turnlog.rss_bytes(peak=True))
        await turnlog.settle()
    return _slope(counts, rss)


async def memory_resting(turnlog: Deployment, counts: tuple[int, int], status: str) -> Figures:
    """RSS with each count of conversations whose run is `waiting` or `finished`."""
    rss = []
    for more in (counts[0], counts[1] - counts[0]):
        await turnlog.fill("approval" if status == "waiting" else "unpaced-anthropic", more, status)
        rss.append(turnlog.rss_bytes())
    return _slope(counts, rss)


async def deltas(turnlog: Deployment, kind: str, count: int) -> Figures:
    """One turn of `count` deltas of text or of a call's arguments. The median of three runs."""
    block = Block("text", words(count)) if kind == "text" else long_call(words(count))
    turnlog.script("anthropic", [block], DONE)
    await warm_up(turnlog, 4)
    runs = []
    for _ in range(3):
        written, cpu = await turnlog.written_bytes(), turnlog.cpu_seconds()
        start = time.monotonic()
        viewer = await turnlog.post(uuid4().hex, Viewer(), "scripted-anthropic")
        elapsed = time.monotonic() - start
        await turnlog.settle()
        runs.append(
            {
                "ms": round(elapsed * 1e3, 1),
                "cpu_ms": round(sum(since(cpu, turnlog.cpu_seconds(), 1e3).values()), 1),
                "written_bytes": sum(since(written, await turnlog.written_bytes()).values()),
                "viewer_bytes": viewer.received_bytes,
            }
        )
        viewer.expect_status("finished")
        expect(viewer.text(kind) == "".join(block.fragments), "the viewer's text differs")
    return {name: median(run[name] for run in runs) for name in runs[0]}


async def overload(turnlog: Deployment, users: int, seconds: float) -> Figures:
    """A run that fails, or loses a word, ends the measurement with an error."""
    idle = turnlog.rss_bytes()
    figures = await turnlog.measure("throughput", users, seconds)
    query = "select count(*) filter (where status = 'finished'), count(*) from turnlog.runs"
    finished, stored = await turnlog.postgres.fetchrow(query)
    made = figures["runs"] + min(users, 32)
    lost = max(made, stored) - finished
    return figures | {"lost": lost, "idle_rss": idle, "peak_rss": turnlog.rss_bytes(peak=True)}
