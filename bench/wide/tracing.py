"""What traces add to the CPU of a run, with a collector that only counts."""

import asyncio
import sys
from collections.abc import AsyncIterator
from statistics import median

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bench.deployment import deploy
from bench.rows import Row
from bench.session import Session
from bench.workload import expect

_PAIRS = 5
_EXPORT_SECONDS = 2.5
# The agent, two turns and a tool.
_SPANS = 4


class Tracing:
    name = "tracing"

    def __init__(self) -> None:
        self._spans = 0

    async def _take(self, request: web.BaseRequest) -> web.Response:
        (resource,) = ExportTraceServiceRequest.FromString(await request.read()).resource_spans
        self._spans += len(resource.scope_spans[0].spans)
        return web.Response()

    async def _cpu(self, session: Session, collector: str) -> float:
        launcher = ["env", f"OTEL_EXPORTER_OTLP_ENDPOINT={collector}", sys.executable]
        self._spans = 0
        async with deploy(session.rig, launcher=launcher) as turnlog:
            settle = turnlog.settle

            async def settle_spans() -> None:
                """So that the last spans count, and those of the warm-up do not."""
                await settle()
                await asyncio.sleep(_EXPORT_SECONDS)

            turnlog.settle = settle_spans
            figures = await turnlog.measure(
                "throughput", session.count("throughput"), session.seconds
            )
            wanted = _SPANS * await turnlog.postgres.fetchval("select count(*) from turnlog.runs")
        expect(self._spans == (wanted if collector else 0), f"{self._spans} of {wanted} spans came")
        return figures["cpu_ms"]

    async def __call__(self, session: Session) -> AsyncIterator[Row]:
        runner = web.ServerRunner(web.Server(self._take))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            # In turns, so that a machine whose speed drifts affects both alike.
            pairs = [
                (await self._cpu(session, url), await self._cpu(session, ""))
                for _ in range(1 if session.quick else _PAIRS)
            ]
        finally:
            await runner.cleanup()
        on, off = zip(*pairs, strict=True)
        session.keep("tracing", {"on_cpu_ms": on, "off_cpu_ms": off})
        yield Row("CPU of a traced run", median(on), "ms", "untraced", median(off), at_most="1.1")


CASES = [Tracing()]
