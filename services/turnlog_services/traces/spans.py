"""Ended runs, turns and calls as OTLP spans. The GenAI conventions' names are kept here."""

import itertools
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from turnlog.app.app import App
from turnlog.core.address import Address
from turnlog.core.events import TurnOutcome
from turnlog.core.items import Call, Run, Transition, Turn
from turnlog.store.excerpts import Excerpt
from turnlog_services.traces.attributes import NAME_LENGTH, attribute, encode, set_value
from turnlog_services.traces.config import Tracing
from turnlog_services.traces.content import Content
from turnlog_services.traces.identity import Identity, span_id

_VERSION = version("turnlog")
_NANOS = 1_000_000


# A span's time and the record at it.
Moment = tuple[int, int]


def _usage(item: Run | Turn, prefix: str) -> dict[str, Any]:
    usage = item.usage
    if usage is None:
        return {}
    return {
        f"{prefix}.input_tokens": usage.input_tokens,
        f"{prefix}.output_tokens": usage.output_tokens,
        f"{prefix}.cache_read.input_tokens": usage.cache_read_tokens,
        # The conventions have not settled on one of these two.
        f"{prefix}.cache_write.input_tokens": usage.cache_write_tokens,
        f"{prefix}.cache_creation.input_tokens": usage.cache_write_tokens,
        f"{prefix}.reasoning.output_tokens": usage.reasoning_tokens,
        "turnlog.usage.partial": usage.partial or None,
        "turnlog.cost": item.cost,
    }


class Spans:
    """One request to a collector."""

    def __init__(self, app: App, tracing: Tracing, identity: Identity, partition: int) -> None:
        self._app, self._tracing, self._identity = app, tracing, identity
        self._partition = partition
        self.request = ExportTraceServiceRequest()
        ours = self.request.resource_spans.add()
        for key, value in identity.resource.attributes.items():
            set_value(ours.resource.attributes.add(key=key).value, value)
        self.spans = ours.scope_spans.add(scope={"name": "turnlog", "version": _VERSION}).spans
        # By run: what its spans share, or None if it has none.
        self._shared: dict[Run, tuple[bytes, bytes, bytes] | None] = {}

    def _share(self, of: Excerpt, run: Run) -> tuple[bytes, bytes, bytes] | None:
        if of.head.fork or run.run < of.head.imported_runs or not self._identity.is_sampled(run):
            return None
        attributes = (
            encode("gen_ai.conversation.id", of.address.conversation),
            attribute("gen_ai.agent.name", run.agent),
            attribute("turnlog.tenant", of.address.tenant),
            attribute("turnlog.run", run.run),
            attribute("turnlog.log.partition", self._partition),
        )
        return bytes.fromhex(run.trace_id), _root(of.address, run), b"".join(attributes)

    def _add(
        self,
        of: Excerpt,
        run: Run,
        what: str | None,
        name: str,
        start: Moment,
        end: Moment,
        attributes: dict[str, Any],
        error: str | None = None,
    ) -> Span | None:
        """`what` is None for the run's own span."""
        if run not in self._shared:
            self._shared[run] = self._share(of, run)
        if not (shared := self._shared[run]):
            return None
        trace_id, root, common = shared
        caller = bytes.fromhex(run.traceparent[36:52]) if run.traceparent else b""
        span: Span = self.spans.add(
            trace_id=trace_id,
            span_id=span_id(of.address, run, what, start[1]) if what else root,
            parent_span_id=root if what else caller,
            name=name[:NAME_LENGTH],
            kind=Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=start[0] * _NANOS,
            end_time_unix_nano=end[0] * _NANOS,
        )
        span.MergeFromString(common + b"".join(itertools.starmap(attribute, attributes.items())))
        span.attributes.add(key="turnlog.log.seq").value.int_value = start[1]
        span.attributes.add(key="turnlog.log.end_seq").value.int_value = end[1]
        if error:
            span.status.code = Status.STATUS_CODE_ERROR
            span.attributes.add(key="error.type").value.string_value = error
        return span

    def _tell(self, span: Span, content: Mapping[str, str | None], error: str | None) -> None:
        span.MergeFromString(b"".join(itertools.starmap(encode, content.items())))
        if error and span.status.code:
            span.status.message = error[: self._tracing.text_limit]

    def _content(self, *turns: Turn | None) -> Content:
        private = {name for turn in turns if turn for name in turn.private_tools}
        return Content(self._tracing.text_limit, private)

    def _messages(self, of: Excerpt, given: Turn | None, made: Turn | None) -> dict[str, str]:
        content, messages = self._content(given, made), dict[str, str]()
        if given:
            messages |= content.input(given.role, of.blocks_of(given.turn))
        if made:
            messages |= content.output(of.blocks_of(made.turn), made.stop_reason or made.status)
        return messages

    def add_run(self, of: Excerpt, number: int, seq: int) -> None:
        run = of.runs.get(number)
        if run is None or run.ended_at is None:
            return
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "turnlog.status": run.status,
            "turnlog.reason": run.reason,
            # Viewers add up `gen_ai.usage` over a trace, and the turns have it already.
            **_usage(run, "turnlog.usage"),
        }
        times = (run.received_at, run.received_seq), (run.ended_at, seq)
        error = (run.reason or "_OTHER") if run.status == "failed" else None
        span = self._add(of, run, None, f"invoke_agent {run.agent}", *times, attributes, error)
        if span and self._tracing.content:
            own = sorted((t for t in of.turns.values() if t.run == number), key=lambda t: t.turn)
            asked = own[0] if own and own[0].role == "user" else None
            answer = own[-1] if run.status == "finished" and own else None
            messages = self._messages(of, asked, answer)
            self._tell(span, {**messages, "user.id": run.user.subject}, run.error)

    def add_turn(self, of: Excerpt, number: int, status: TurnOutcome, seq: int) -> None:
        """`status` is how it ended. By now its row may say that a later run has replaced it."""
        turn = of.turns.get(number)
        # A turn that only a history tells of has no model, and took no time here.
        if turn is None or not turn.model or turn.ended_at is None or turn.run not in of.runs:
            return
        first, stop = turn.first_text_at, turn.stop_reason
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "anthropic" if turn.format == "anthropic" else "openai",
            "gen_ai.request.model": turn.model,
            "gen_ai.request.stream": None if of.head.proxied else True,
            "gen_ai.response.finish_reasons": (stop[:NAME_LENGTH],) if stop else None,
            "turnlog.time_to_first_text": first and max(first - turn.started_at, 0) / 1000,
            "turnlog.turn": number,
            "turnlog.attempt": turn.attempt,
            "turnlog.status": status,
            **_usage(turn, "gen_ai.usage"),
        }
        times = (turn.started_at, turn.started_seq), (turn.ended_at, seq)
        error = "provider_error" if status in ("failed", "superseded") else None
        run, name = of.runs[turn.run], f"chat {turn.model}"
        if span := self._add(of, run, "turn", name, *times, attributes, error):
            span.kind = Span.SPAN_KIND_CLIENT
            if self._tracing.content:
                given = of.turns.get(of.answered_by(turn))
                self._tell(span, self._messages(of, given, turn), turn.error)

    def add_call(self, of: Excerpt, place: tuple[int, int], seq: int) -> None:
        """The waits and attempts that the record at `seq` ended."""
        call, turn = of.blocks.get(place[0], {}).get(place[1]), of.turns.get(place[0])
        if not (isinstance(call, Call) and turn and turn.run in of.runs):
            return
        for before, step in itertools.pairwise(call.history):
            if step.seq != seq:
                continue
            if before.state == "awaiting_approval":
                self._add_wait(of, of.runs[turn.run], call, before, step)
            elif before.state == "running" or (before.state == "queued" and call.waits_for):
                self._add_attempt(of, turn, call, before, step)
            elif step.state == "failed":
                self._add_attempt(of, turn, call, step, step)

    def _add_wait(
        self, of: Excerpt, run: Run, call: Call, start: Transition, end: Transition
    ) -> None:
        approval = call.approval
        attributes = {
            "turnlog.call": call.id,
            "turnlog.tool": call.name,
            "turnlog.approval.outcome": (approval and approval.decision) or end.reason,
        }
        times = (start.at, start.seq), (end.at, end.seq)
        span = self._add(of, run, f"wait {call.id}", f"approval {call.name}", *times, attributes)
        if span and approval and self._tracing.content:
            who = {"turnlog.approval.owner": approval.owner, "turnlog.approval.by": approval.by}
            self._tell(span, who, None)

    def _add_attempt(
        self, of: Excerpt, turn: Turn, call: Call, start: Transition, end: Transition
    ) -> None:
        run = of.runs[turn.run]
        # A name that the model made up is its own text.
        known = call.started or self._app.tool(run.agent, call.name)
        name = call.name if known or self._tracing.content else "unknown"
        attempt = sum(step.state == "running" and step.seq <= start.seq for step in call.history)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": call.provider_id,
            "turnlog.call": call.id,
            "turnlog.attempt": attempt,
            "turnlog.status": end.state,
            "turnlog.reason": end.reason,
        }
        times = (start.at, start.seq), (end.at, end.seq)
        fine = end.state == "succeeded" or end.reason in ("user", "interrupted")
        error = None if fine else end.reason or "retried"
        span = self._add(of, run, call.id, f"execute_tool {name}", *times, attributes, error)
        if span and self._tracing.content:
            told = call.error if end.reason and call.name not in turn.private_tools else None
            self._tell(span, self._content(turn).call(call, end.state == "succeeded"), told)


def _root(address: Address, run: Run) -> bytes:
    return span_id(address, run, f"run {run.run}", run.received_seq)
