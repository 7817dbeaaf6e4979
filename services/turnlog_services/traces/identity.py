"""Span ids and sampling. Both follow from the log, so every process finds the same."""

import contextlib
from collections.abc import Iterator
from hashlib import blake2b

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.sampling import Decision

from turnlog.core.address import Address
from turnlog.core.items import Call, Run


def span_id(address: Address, run: Run, what: str, seq: int) -> bytes:
    """`seq` is the record at which the span begins."""
    name = f"{run.trace_id} {address.tenant} {address.conversation} {what} {seq}"
    return blake2b(name.encode(), digest_size=8).digest()


def _remote(run: Run, span: int, sampled: bool) -> trace.Span:
    flags = trace.TraceFlags(sampled)
    return trace.NonRecordingSpan(trace.SpanContext(int(run.trace_id, 16), span, True, flags))


class Identity:
    """The SDK's reading of the variables for the resource and the sampler."""

    def __init__(self) -> None:
        self.resource = Resource.create()
        if str(self.resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            self.resource = self.resource.merge(Resource({SERVICE_NAME: "turnlog"}))
        self._provider = TracerProvider(resource=self.resource, shutdown_on_exit=False)

    def is_sampled(self, run: Run) -> bool:
        caller = None
        if parent := run.traceparent:
            span = _remote(run, int(parent[36:52], 16), bool(int(parent[53:55], 16) & 1))
            caller = trace.set_span_in_context(span)
        result = self._provider.sampler.should_sample(caller, int(run.trace_id, 16), "invoke_agent")
        return result.decision is Decision.RECORD_AND_SAMPLE

    @contextlib.contextmanager
    def exporting_tools_spans(self, exporter: SpanExporter) -> Iterator[None]:
        """An app that has set a provider of its own keeps it."""
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
            trace.set_tracer_provider(self._provider)
        try:
            yield
        finally:
            self._provider.force_flush()

    def within(
        self, address: Address, run: Run, call: Call, hidden: bool
    ) -> contextlib.AbstractContextManager[object]:
        """Make the span of a call that has just started the parent of new spans."""
        began = next(step for step in reversed(call.history) if step.state == "running")
        id = int.from_bytes(span_id(address, run, call.id, began.seq))
        return trace.use_span(_remote(run, id, not hidden and self.is_sampled(run)))
