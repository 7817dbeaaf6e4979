"""What `/metrics` shows. The route has no token, so labels hold only names from the app's code.

Whatever happens is counted by the process whose append stored it: once, and by no rebuild.
"""

from typing import get_args

import structlog
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.exposition import generate_latest

from turnlog.app.app import App
from turnlog.core import events as e
from turnlog.core.address import Address
from turnlog.core.conversation import Conversation
from turnlog.core.items import Call, Run, Turn
from turnlog.core.usage import COUNTS
from turnlog.live.replica import Sources
from turnlog_services.gauges import Gauges

logger = structlog.get_logger()

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)
_SETTLES = (e.CallSucceeded, e.CallFailed, e.CallCancelled, e.CallDecided)
_UNKNOWN = "unknown"


class Metrics:
    """`counts_rows` is for the process that runs the projector."""

    def __init__(self, app: App, sources: Sources, *, counts_rows: bool) -> None:
        self._app, self._gauges = app, Gauges(sources, counts_rows=counts_rows)
        self._registry = registry = CollectorRegistry()
        self._models = {
            model.name
            for agent in app.agents.values()
            for model in (*agent.models.values(), agent.fallback)
            if model
        }
        ProcessCollector(registry=registry)
        registry.register(self._gauges)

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
        for name in COUNTS if turn.usage else ():
            if (tokens := getattr(turn.usage, name) or 0) > 0:
                self._tokens.labels(agent, model, name.removesuffix("_tokens")).inc(tokens)

    def _count_call(self, agent: str, call: Call) -> None:
        listed = self._app.server_of(agent, call.name) and (call.worker or call.approval)
        tool = call.name if listed or self._app.tool(agent, call.name) else _UNKNOWN
        self._calls.labels(agent, tool, call.state, call.reason or "").inc()
        if call.ms is not None:
            self._call_time.labels(agent, tool).observe(call.ms / 1000)

    async def scrape(self) -> bytes:
        await self._gauges.measure()
        return generate_latest(self._registry)
