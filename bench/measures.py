"""The measurements. The same code drives turnlog and each peer."""

import asyncio
import gc
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from itertools import pairwise
from math import ceil, sqrt
from statistics import median
from typing import Any
from urllib.request import ProxyHandler, build_opener
from uuid import uuid4

from bench.workload import PACED_RUN_SECONDS, WORDS, Wrong, check_words, expect

OnText = Callable[[str], None]
Figures = dict[str, Any]

HELD_P99_MS = 50
# A user starts the next run when the last has ended, so a slow subject is sent fewer words.
HELD_SHARE = 0.97


class Subject(ABC):
    """What is measured. `tool_started` is when its tool last began, by `time.monotonic()`."""

    provider: str
    tool_started: float | None = None

    @abstractmethod
    async def run(self, conversation: str, on_text: OnText) -> None:
        """Send the prompt. Returns when the run has ended or waits for approval."""

    @abstractmethod
    async def approve(self, conversation: str, on_text: OnText) -> None:
        """Approve the waiting call. Returns when the run has ended."""

    @abstractmethod
    def forget(self, conversation: str) -> None:
        """Drop what the caller holds of it."""

    @abstractmethod
    async def settle(self) -> None:
        """Wait for the work that outlasts a run."""

    @abstractmethod
    def cpu_seconds(self) -> dict[str, float]:
        """So far, for each process that counts."""

    @abstractmethod
    async def written_bytes(self) -> dict[str, int]:
        """So far, for each store."""


def ask_provider(url: str, body: bytes | None = None) -> Figures:
    with build_opener(ProxyHandler({})).open(url, body) as response:
        return json.load(response)


def provider_stats(subject: Subject) -> Figures:
    return ask_provider(subject.provider + "/stats")


def percentile(values: list[float], share: float) -> float | None:
    return round(sorted(values)[int(share * (len(values) - 1))], 2) if values else None


def since(before: dict[str, Any], now: dict[str, Any], scale: float = 1) -> dict[str, float]:
    return {name: round((now[name] - before[name]) * scale, 2) for name in now}


async def checked_run(subject: Subject, conversation: str, on_text: OnText | None = None) -> None:
    parts: list[str] = []

    def both(text: str) -> None:
        parts.append(text)
        on_text(text)

    await subject.run(conversation, both if on_text else parts.append)
    check_words("".join(parts))


async def fresh_run(subject: Subject, on_text: OnText | None = None) -> None:
    conversation = uuid4().hex
    await checked_run(subject, conversation, on_text)
    subject.forget(conversation)


async def warm_up(subject: Subject, runs: int) -> None:
    await asyncio.gather(*(fresh_run(subject) for _ in range(runs)))
    await subject.settle()
    gc.collect()
    gc.freeze()  # Spares the peers long collections of their own imports.
    provider_stats(subject)


async def throughput(subject: Subject, users: int, seconds: float) -> Figures:
    """Each user starts a new conversation as soon as the last has ended."""
    await warm_up(subject, min(users, 32))
    mock, written = provider_stats(subject)["cpu_s"], await subject.written_bytes()
    cpu, own, start = subject.cpu_seconds(), time.process_time(), time.monotonic()
    durations = []

    async def user() -> None:
        while (began := time.monotonic()) < start + seconds:
            await fresh_run(subject)
            durations.append((time.monotonic() - began) * 1e3)

    await asyncio.gather(*(user() for _ in range(users)))
    answered = time.monotonic()
    await subject.settle()
    runs, settled = len(durations), time.monotonic()
    split, stats = since(cpu, subject.cpu_seconds(), 1e3 / runs), provider_stats(subject)
    expect(stats["requests"] == 2 * runs, f"{runs} runs made {stats['requests']} requests")
    return {
        "cpu_ms": round(sum(split.values()), 2),
        "cpu_ms_by_process": split,
        "runs": runs,
        "runs_per_s": round(runs / (settled - start), 1),
        "run_p99_ms": percentile(durations, 0.99),
        "settle_s": round(settled - answered, 2),
        "written_bytes": since(written, await subject.written_bytes(), 1 / runs),
        "provider_bytes": stats["sent_bytes"] // runs,
        "provider_cpu_ms": round((stats["cpu_s"] - mock) / runs * 1e3, 2),
        "driver_cpu_ms": round((time.process_time() - own) / runs * 1e3, 2),
    }


async def paced(subject: Subject, streams: int, seconds: float) -> Figures:
    """Users start evenly over one run's length, then loop. Words sent in the window count."""
    ramp = PACED_RUN_SECONDS if streams > 1 else 0
    ask_provider(subject.provider + "/hurry")
    await warm_up(subject, min(streams, 8))
    opens = time.monotonic_ns() + int(ramp * 1e9)
    closes = opens + int(seconds * 1e9)
    latencies: list[float] = []

    def consume(text: str) -> None:
        now = time.monotonic_ns()
        for sent in map(int, text.split()):
            if opens <= sent < closes:
                latencies.append((now - sent) / 1e6)

    async def user(index: int) -> None:
        await asyncio.sleep(ramp * index / streams)
        while time.monotonic_ns() < closes:
            await fresh_run(subject, consume)

    def cpu_seconds() -> dict[str, float]:
        mock = provider_stats(subject)["cpu_s"]
        return subject.cpu_seconds() | {"driver": time.process_time(), "provider": mock}

    users = [asyncio.create_task(user(index)) for index in range(streams)]
    # Reading the clocks holds this loop up, so it is done just outside the window.
    await asyncio.sleep(ramp - 0.1)
    cpu, start = cpu_seconds(), time.monotonic()
    await asyncio.sleep(closes / 1e9 + 0.1 - time.monotonic())
    cores = since(cpu, cpu_seconds(), 1 / (time.monotonic() - start))
    await asyncio.sleep(0.1)
    # What was sent in the window has arrived, or is late anyway. The rest is only checked.
    ask_provider(subject.provider + "/hurry")
    # A peer past its capacity may time out, which is a count not held. Wrong words never pass.
    errors = [error for error in await asyncio.gather(*users, return_exceptions=True) if error]
    for error in errors:
        if isinstance(error, Wrong) or streams == 1:
            raise error
    await subject.settle()
    p99 = percentile(latencies, 0.99)
    share = len(latencies) / (streams * WORDS * seconds / PACED_RUN_SECONDS)
    return {
        "p50_ms": percentile(latencies, 0.5),
        "p99_ms": p99,
        "share_of_nominal_load": round(share, 3),
        "errors": sorted(set(map(repr, errors))),
        "held": not errors and share >= HELD_SHARE and p99 <= HELD_P99_MS,
        "cores_by_process": cores,
    }


async def streams(subject: Subject, first: int, seconds: float, tries: int = 5) -> Figures:
    """The highest count held: up or down from `first` past the limit, then in between."""
    held, missed, count, steps = 0, 0, first, []
    while count and (len(steps) < tries or not held):
        steps.append({"streams": count, **await paced(subject, count, seconds)})
        held, missed = (count, missed) if steps[-1]["held"] else (held, count)
        if not missed:
            count = ceil(held * 1.5)
        elif not held:
            count = missed * 2 // 3 if len(steps) == 1 else missed // 2
        elif missed > max(held * 1.12, held + 1):
            count = round(sqrt(held * missed))
        else:
            break
    return {"held": held, "not_held": missed or None, "steps": steps}


async def _timed(subject: Subject, runs: int, once: Callable[[], Awaitable[None]]) -> Figures:
    cpu = subject.cpu_seconds()
    for _ in range(runs):
        await once()
    await subject.settle()
    return {"cpu_ms_by_process": since(cpu, subject.cpu_seconds(), 1e3 / runs)}


async def hop(subject: Subject, runs: int, seconds: float) -> Figures:
    """From the end of the first turn to the arrival of the second request."""
    await warm_up(subject, 4)
    cpu = await _timed(subject, runs, lambda: fresh_run(subject))
    hops = provider_stats(subject)["hops_ms"]
    expect(len(hops) == runs, f"{runs} runs made {len(hops)} hops")
    return {"p50_ms": percentile(hops, 0.5), "max_ms": percentile(hops, 1), **cpu}


async def approval(subject: Subject, runs: int, seconds: float) -> Figures:
    """From just before the decision is sent to the first line of the tool."""
    waits = []

    async def once() -> None:
        conversation, parts = uuid4().hex, []
        subject.tool_started = None
        await subject.run(conversation, parts.append)
        await asyncio.sleep(0.1)
        start = time.monotonic()
        await subject.approve(conversation, parts.append)
        expect((subject.tool_started or 0) > start, "the tool did not run after its approval")
        waits.append((subject.tool_started - start) * 1e3)
        check_words("".join(parts))

    await _timed(subject, 5, once)
    waits.clear()
    cpu = await _timed(subject, runs, once)
    return {"p50_ms": percentile(waits, 0.5), "max_ms": percentile(waits, 1), **cpu}


async def growth(subject: Subject, runs: int, seconds: float) -> Figures:
    """One conversation, each run settled before the next."""
    await warm_up(subject, 20)
    conversation, cpu, written = uuid4().hex, [], [await subject.written_bytes()]
    for _ in range(runs):
        before = subject.cpu_seconds()
        await checked_run(subject, conversation)
        await subject.settle()
        cpu.append(since(before, subject.cpu_seconds(), 1e3))
        written.append(await subject.written_bytes())
    sent = provider_stats(subject)["last_messages"]
    expect(sent == 4 * runs - 1, f"the last request had {sent} messages")

    def typical(some: list[dict[str, float]]) -> dict[str, float]:
        return {name: median(each[name] for each in some) for name in some[0]}

    # One run is noisy, so each end is the median of five.
    stored = [since(*pair) for pair in pairwise(written)]
    first, last = typical(cpu[:5]), typical(cpu[-5:])
    return {
        "first_cpu_ms": round(sum(first.values()), 2),
        "last_cpu_ms": round(sum(last.values()), 2),
        "cpu_ms_by_process": last,
        "first_bytes": typical(stored[:5]),
        "last_bytes": typical(stored[-5:]),
        "total_bytes": since(written[0], written[-1]),
    }


# The measurement, the provider's mode, and the default count of users or runs.
MEASURES = {
    "throughput": (throughput, "unpaced", 32),
    "paced": (paced, "paced", 1),
    "streams": (streams, "paced", 64),
    "hop": (hop, "hop", 11),
    "approval": (approval, "unpaced", 20),
    "growth": (growth, "unpaced", 100),
}
