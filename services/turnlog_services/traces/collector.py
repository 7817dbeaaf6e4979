"""Sending encoded spans, by the protocol that the variables name.

The SDK's exporters take its own span objects, which would cost more than all the rest of tracing,
and do not tell a collector that is away from one that refuses.
"""

import asyncio
import contextlib
import gzip
import os
import ssl
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib import import_module
from urllib.parse import urlsplit

import aiohttp
from google.protobuf.text_format import MessageToString  # type: ignore[import-untyped]
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SpanExporter
from opentelemetry.util.re import parse_env_headers

from turnlog.errors import TurnlogError
from turnlog_services.traces.config import Tracing, choice, otlp

Send = Callable[[ExportTraceServiceRequest], Awaitable[None]]

_GRPC = "opentelemetry.exporter.otlp.proto.grpc.trace_exporter"


class Away(Exception):
    """The spans may be taken later. That includes a wrong key or address."""


class Refused(Exception):
    """These very spans are too large, or not acceptable."""


def sdk_exporter(tracing: Tracing) -> SpanExporter:
    if tracing.protocol == "grpc":
        exporter: SpanExporter = import_module(_GRPC).OTLPSpanExporter()
        return exporter
    return ConsoleSpanExporter() if tracing.protocol == "console" else OTLPSpanExporter()


def connect(tracing: Tracing) -> contextlib.AbstractAsyncContextManager[Send]:
    if tracing.protocol == "console":
        return contextlib.nullcontext(_print)
    return _grpc(tracing) if tracing.protocol == "grpc" else _http(tracing)


async def _print(request: ExportTraceServiceRequest) -> None:
    print(MessageToString(request, as_one_line=True), flush=True)


def _url() -> str:
    url = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip()
    url = url or f"{(otlp('ENDPOINT') or 'http://localhost:4318').removesuffix('/')}/v1/traces"
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise TurnlogError("OTEL_EXPORTER_OTLP_ENDPOINT must be a URL such as http://localhost:4318.")


def _tls() -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=otlp("CERTIFICATE") or None)
        if own := otlp("CLIENT_CERTIFICATE"):
            context.load_cert_chain(own, otlp("CLIENT_KEY") or None)
    except OSError as error:
        raise TurnlogError(f"An OTEL_EXPORTER_OTLP certificate cannot be read: {error}") from None
    return context


@contextlib.asynccontextmanager
async def _http(tracing: Tracing) -> AsyncIterator[Send]:
    url, tls = _url(), _tls()
    headers = {
        **parse_env_headers(otlp("HEADERS"), liberal=True),
        "content-type": "application/x-protobuf",
    }
    coding = choice(
        "OTEL_EXPORTER_OTLP_COMPRESSION", otlp("COMPRESSION"), "none", "gzip", "deflate"
    )
    if coding != "none":
        headers["content-encoding"] = coding
    timeout = aiohttp.ClientTimeout(total=tracing.timeout_seconds)

    async def send(request: ExportTraceServiceRequest) -> None:
        body = request.SerializeToString()
        if coding != "none":
            body = gzip.compress(body, 1) if coding == "gzip" else zlib.compress(body, 1)
        try:
            async with session.post(url, data=body, ssl=tls, allow_redirects=False) as response:
                await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Away(type(error).__name__) from None
        if response.status >= 300:
            raise (Refused if response.status in (400, 413) else Away)(f"HTTP {response.status}")

    async with aiohttp.ClientSession(headers=headers, timeout=timeout, trust_env=True) as session:
        yield send


@contextlib.asynccontextmanager
async def _grpc(tracing: Tracing) -> AsyncIterator[Send]:
    grpc, exporter = import_module("grpc"), import_module(_GRPC).OTLPSpanExporter()

    async def send(request: ExportTraceServiceRequest) -> None:
        options = {"metadata": exporter._headers, "timeout": tracing.timeout_seconds}
        try:
            await asyncio.to_thread(exporter._client.Export, request, **options)
        except grpc.RpcError as error:
            code = error.code().name
            too_large = code == "RESOURCE_EXHAUSTED" and "larger than" in error.details()
            raise (Refused if too_large or code == "INVALID_ARGUMENT" else Away)(code) from None

    try:
        yield send
    finally:
        exporter.shutdown()
