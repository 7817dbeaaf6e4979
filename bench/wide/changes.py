"""From a fact in the log to a subscriber of the changes, when idle and at half of peak."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import datetime

import msgspec
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from bench.deployment import Deployment, deploy
from bench.measures import fresh_run, percentile
from bench.rows import Row
from bench.session import Session
from bench.workload import expect

_IDLE_RATE = 2


class _Timed(msgspec.Struct):
    at: datetime
    kind: str


async def _latencies(turnlog: Deployment, rate: float, seconds: float) -> list[float]:
    """A fact's time is taken before it is appended, so the append counts too."""
    latencies: list[float] = []
    finished = asyncio.Semaphore(0)

    async def receive(message: Msg) -> None:
        change = msgspec.json.decode(message.data, type=_Timed)
        latencies.append((time.time() - change.at.timestamp()) * 1e3)
        if change.kind == "run.finished":
            finished.release()

    config = ConsumerConfig(deliver_policy=DeliverPolicy.NEW, ack_policy=AckPolicy.NONE)
    subscription = await turnlog.js.subscribe(
        "turnlog.changes.>", cb=receive, config=config, manual_ack=True
    )
    runs, start = int(rate * seconds), time.monotonic()
    expect(runs, "the peak is too low to halve")
    async with asyncio.timeout(seconds + 120), asyncio.TaskGroup() as group:
        for run in range(runs):
            await asyncio.sleep(start + run / rate - time.monotonic())
            group.create_task(fresh_run(turnlog))
        for _ in range(runs):
            await finished.acquire()
    await subscription.unsubscribe()
    return latencies


class Latency:
    """Its targets are absolute, so it is not a `Case`, which compares two sizes."""

    name = "changes"

    async def __call__(self, session: Session) -> AsyncIterator[Row]:
        async with deploy(session.rig) as turnlog:
            peak = await turnlog.measure("throughput", session.count("throughput"), session.seconds)
            half = peak["runs_per_s"] / 2
            busy = await _latencies(turnlog, half, 2 * session.seconds)
            await asyncio.sleep(3)
            idle = await _latencies(turnlog, _IDLE_RATE, 2 * session.seconds)
        name, note = "fact to subscriber", f"{half:.0f} runs/s, {len(busy):,} changes"
        yield Row(f"{name}, idle, p50", percentile(idle, 0.5), "ms", at_most="25")
        yield Row(f"{name}, half of peak, p50", percentile(busy, 0.5), "ms", note=note)
        yield Row(f"{name}, half of peak, p99", percentile(busy, 0.99), "ms", at_most="250")


CASES = [Latency()]
