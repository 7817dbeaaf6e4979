"""The gauges of `/metrics`. They describe the whole deployment, and are read at each scrape."""

import asyncio
import contextlib
import time
from collections.abc import Iterable

from prometheus_client.core import GaugeMetricFamily, Metric

from turnlog import clock
from turnlog.errors import Unavailable
from turnlog.live.replica import Sources
from turnlog.log import changes, codec, streams
from turnlog.log.bookmarks import Bookmark
from turnlog.log.cursor import Message
from turnlog.store import census, projection

# How long a scrape waits for a server.
_PATIENCE = 1.0
# A census is kept this many times as long as it took, which bounds its share of Postgres's time.
_KEPT_FACTOR, _KEPT_SECONDS = 100, 60


def _gauge(name: str, help: str, value: float) -> Metric:
    return GaugeMetricFamily(f"turnlog_{name}", help, value)


def _by_partition(name: str, help: str, values: dict[int, float]) -> Metric:
    family = GaugeMetricFamily(f"turnlog_{name}", help, labels=["partition"])
    for partition, value in values.items():
        family.add_metric([str(partition)], value)
    return family


def _age(message: Message | None) -> float:
    at = codec.time_of(message.data) if message else None
    return max(clock.now() - at, 0) / 1000 if at else 0


class Gauges:
    def __init__(self, sources: Sources, *, counts_rows: bool) -> None:
        self._sources, self._counts_rows = sources, counts_rows
        self._gauges: list[Metric] = []
        self._census: census.Census | None = None
        self._census_due = 0.0
        self._counting: asyncio.Task[None] | None = None

    def collect(self) -> Iterable[Metric]:
        return self._gauges

    async def measure(self) -> None:
        """A gauge that cannot be known is left out, since zero would say that all is well."""
        lag, rows = await asyncio.gather(self._lag(), self._rows())
        connected = self._sources.log.broker.nc.is_connected
        partitions = range(self._sources.log.partitions)
        halted = sum(map(self._is_halted, partitions))
        self._gauges = [
            _gauge("nats_up", "Whether this process is connected to NATS.", connected),
            _gauge("halted_partitions", "Partitions that take no work.", halted),
            *lag,
            *rows,
        ]

    def _is_halted(self, partition: int) -> bool:
        try:
            self._sources.admit(partition)
        except Unavailable:
            return True
        return False

    async def _lag(self) -> list[Metric]:
        """Every process reports it, since it matters most when no projector is running."""
        log, up = self._sources.log, False
        records: dict[int, float] = {}
        seconds: dict[int, float] = {}
        held_back: dict[int, float] = {}
        with contextlib.suppress(Unavailable, TimeoutError):
            checkpoints = await projection.checkpoints(self._sources.database, _PATIENCE)
            reached, up = {each.partition: each.seq for each in checkpoints}, True
            async with asyncio.timeout(_PATIENCE):
                for partition in range(log.partitions):
                    seq, everything = reached.get(partition, 0), streams.subject(partition, ">")
                    records[partition] = max(await log.last_seq(partition) - seq, 0)
                    oldest = await log.get(partition, seq=seq + 1, next_by_subj=everything)
                    seconds[partition] = _age(oldest)
                    announced = await Bookmark(log, changes.READER, partition).read()
                    held_back[partition] = max(seq - announced, 0)
        return [
            _gauge("postgres_up", "Whether Postgres answered this process.", up),
            _by_partition("projector_lag_records", "Records that are not projected yet.", records),
            _by_partition("projector_lag_seconds", "The age of the oldest of them.", seconds),
            _by_partition("changes_lag_records", "Projected, and not announced yet.", held_back),
        ]

    async def _rows(self) -> list[Metric]:
        if self._counts_rows and time.monotonic() >= self._census_due:
            if self._counting is None or self._counting.done():
                self._counting = asyncio.create_task(self._take_census())
            await asyncio.wait([self._counting], timeout=_PATIENCE)
        if self._census is None or not self._sources.database.answering:
            return []
        waiting, unresolved, set_aside = self._census
        return [
            _gauge("waiting_approvals", "Calls that wait for a decision.", waiting),
            _gauge("unresolved_calls", "Calls of which nobody knows whether they ran.", unresolved),
            _gauge("set_aside_conversations", "Conversations that cannot be folded.", set_aside),
        ]

    async def _take_census(self) -> None:
        began = time.monotonic()
        try:
            self._census = await census.take(self._sources.database)
        except Unavailable:
            self._census = None
            return
        now = time.monotonic()
        self._census_due = now + min((now - began) * _KEPT_FACTOR, _KEPT_SECONDS)
