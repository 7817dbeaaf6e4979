"""An OTLP/HTTP receiver that a test can take down, slow, or make refuse."""

import asyncio
import contextlib
from types import SimpleNamespace

import aiohttp
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.crashes.cluster import free_port, until


def _value(value):
    found = getattr(value, value.WhichOneof("value"))
    return [_value(each) for each in found.values] if value.HasField("array_value") else found


def _attributes(of):
    return {each.key: _value(each.value) for each in of.attributes}


class Receiver:
    def __init__(self):
        self.spans, self.bodies, self.headers = [], [], []
        self.refusal = lambda body: None
        self.open = asyncio.Event()
        self.open.set()
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    async def start(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/v1/traces", self._take)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()

    async def stop(self):
        await self._runner.cleanup()

    async def _take(self, request):
        body = await request.read()
        self.headers.append(request.headers)
        await self.open.wait()
        if status := self.refusal(body):
            return web.Response(status=status)
        self.bodies.append(body)
        self.spans += [
            SimpleNamespace(
                name=span.name,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                start=span.start_time_unix_nano // 10**6,
                end=span.end_time_unix_nano // 10**6,
                status=span.status,
                attributes=_attributes(span),
                resource=_attributes(of.resource),
            )
            for of in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in of.scope_spans
            for span in scope.spans
        ]
        return web.Response(content_type="application/x-protobuf")

    def of(self, run):
        return [span for span in self.spans if span.trace == run.trace_id]

    async def trace(self, run):
        """Its spans, once the run's own has come, which is the last."""
        await until(lambda: any(span.name.startswith("invoke_agent") for span in self.of(run)), 30)
        return self.of(run)

    def has_duplicates(self):
        return len({span.id for span in self.spans}) < len(self.spans)


@contextlib.asynccontextmanager
async def receiving(monkeypatch):
    receiver = Receiver()
    await receiver.start()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
    try:
        yield receiver
    finally:
        await receiver.stop()


async def scrape(*urls):
    """The samples of all these processes."""
    samples = []
    for url in urls:
        async with aiohttp.request("GET", f"{url}/metrics", raise_for_status=True) as response:
            families = text_string_to_metric_families(await response.text())
            samples += [sample for family in families for sample in family.samples]
    return samples


async def metric(urls, name, **labels):
    """The sum of the matching samples, or None if there are none."""
    samples = await scrape(*[urls] if isinstance(urls, str) else urls)
    named = (each for each in samples if each.name == f"turnlog_{name}")
    values = [each.value for each in named if labels.items() <= each.labels.items()]
    return sum(values) if values else None


async def reaches(urls, name, value, **labels):
    async def is_there():
        return await metric(urls, name, **labels) == value

    await until(is_there, 30)
