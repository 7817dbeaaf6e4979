"""What `/metrics` shows. The route has no token, so labels hold only names from the app's code.

Whatever happens is counted by the process whose append stored it: once, and by no rebuild.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterable
from typing import get_args

import structlog
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import generate_latest

from turnlog import clock
from turnlog.app.app import App
from turnlog.core import events as e
from turnlog.core.address import Address
from turnlog.core.conversation import Conversation
from turnlog.core.items import Call, Run, Turn
from turnlog.errors import Unavailable
from turnlog.live.replica import Sources
from turnlog.log import changes, codec, streams
from turnlog.log.bookmarks import Bookmark
from turnlog.log.cursor import Message
from turnlog.store import census, projection

logger = structlog.get_logger()

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)
_TOKENS = ("input", "output", "cache_read", "cache_write", "reasoning")
_SETTLES = (e.CallSucceeded, e.CallFailed, e.CallCancelled, e.CallDecided)
_UNKNOWN = "unknown"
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
    at = b"".join(codec.first_line(message.data).split(b" ")[2:3]) if message else b""
    return max(clock.now() - int(at), 0) / 1000 if at.isdigit() else 0


class Metrics:
    """`counts_rows` is for the process that runs the projector."""

    def __init__(self, app: App, sources: Sources, *, counts_rows: bool) -> None:
        self._app, self._sources, self._counts_rows = app, sources, counts_rows
        self._registry = registry = CollectorRegistry()
        self._models = {
            model.name
            for agent in app.agents.values()
            for model in (*agent.models.values(), agent.fallback)
            if model
        }
        self._gauges: list[Metric] = []
        self._census: census.Census | None = None
        self._census_due = 0.0
        self._counting: asyncio.Task[None] | None = None
        ProcessCollector(registry=registry)
        registry.register(self)

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(name, help, labels, "turnlog", registry=registry)

        def seconds(name: str, help: str, *labels: str) -> Histogram:
            return Histogram(name, help, labels, "turnlog", registry=registry, buckets=_SECONDS)

        model, tool = ("agent", "model"), ("agent", "tool")
        self._runs = counter("runs", "Runs that ended.", "agent", "status")
        self._turns = counter("turns", "Model turns that ended.", *model, "status")
        self._calls = counter("calls", "Calls that settled.", *tool, "outcome", "reason")
        self._tokens = counter("tokens", "Tokens that providers reported.", *model, "type")
        self._first_text = seconds(
            "time_to_first_text_seconds", "From a turn's request to its first text.", *model
        )
        self._call_time = seconds("call_duration_seconds", "How long tools ran.", *tool)
        self.spans = counter("spans", "Spans that the collector answered for.", "outcome")
        self.export_failures = counter("span_export_failures", "Exports to be tried again.")
        # A series that is born at 1 shows no increase, so those that alerts need start at 0.
        for agent in app.agents:
            for status in get_args(e.RunOutcome):
                self._runs.labels(agent, status)
        self.spans.labels("refused")

    def count(self, address: Address, c: Conversation, record: e.Facts) -> None:
        """`c` includes the record."""
        if c.head.copying or c.head.fork:
            return
        for fact in record.facts:
            if isinstance(fact, e.TurnEnded):
                turn = c.turns[fact.turn]
                self._count_turn(self._agent(c, c.runs[turn.run]), turn)
            elif isinstance(fact, e.RunEnded):
                run = c.runs[fact.run]
                self._count_run(address, self._agent(c, run), run)
            elif isinstance(fact, _SETTLES):
                call = c.call(fact.call)
                if call.settled and call.history[-1].seq == record.seq:
                    self._count_call(self._agent(c, c.run_of(call)), call)

    def _agent(self, c: Conversation, run: Run) -> str:
        """An import can name any agent, and the proxy names its own."""
        is_ours = run.agent in self._app.agents
        return "proxy" if c.head.proxied else run.agent if is_ours else _UNKNOWN

    def _count_run(self, address: Address, agent: str, run: Run) -> None:
        self._runs.labels(agent, run.status).inc()
        if run.status == "failed":
            where = {"tenant": address.tenant, "conversation": address.conversation, "run": run.run}
            logger.warning("run_failed", **where, trace_id=run.trace_id, reason=run.reason)

    def _count_turn(self, agent: str, turn: Turn) -> None:
        if not turn.model:
            return  # Only a history tells of it.
        model = turn.model if turn.model in self._models else _UNKNOWN
        self._turns.labels(agent, model, turn.status).inc()
        if turn.first_text_at:
            waited = max(turn.first_text_at - turn.started_at, 0) / 1000
            self._first_text.labels(agent, model).observe(waited)
        for type in _TOKENS if turn.usage else ():
            if (tokens := getattr(turn.usage, f"{type}_tokens") or 0) > 0:
                self._tokens.labels(agent, model, type).inc(tokens)

    def _count_call(self, agent: str, call: Call) -> None:
        listed = self._app.server_of(agent, call.name) and (call.worker or call.approval)
        tool = call.name if listed or self._app.tool(agent, call.name) else _UNKNOWN
        self._calls.labels(agent, tool, call.state, call.reason or "").inc()
        if call.ms is not None:
            self._call_time.labels(agent, tool).observe(call.ms / 1000)

    def collect(self) -> Iterable[Metric]:
        return self._gauges

    async def scrape(self) -> bytes:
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
        return generate_latest(self._registry)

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
