"""The HTTP application, and serving it on the services' own event loop."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator
from importlib.metadata import version

import uvicorn
from litestar import Litestar
from litestar.config.cors import CORSConfig
from litestar.datastructures import State
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme

from turnlog.tasks import end
from turnlog_services.console.routes import console
from turnlog_services.gateway import probes, routes
from turnlog_services.gateway.heads import LimitedHeads
from turnlog_services.gateway.http import MAX_BODY_BYTES, ApiRequest, Gateway, problem
from turnlog_services.metrics import Metrics
from turnlog_services.proxy.relay import Proxy

_CORS_HEADERS = ["authorization", "content-type", "last-event-id", "traceparent", "user-agent"]


def application(
    gateway: Gateway | None, metrics: Metrics | None = None, *, api: bool = True
) -> Litestar:
    """Without `api`, only the probes, for a process that runs other services."""
    bearer = SecurityScheme(type="http", scheme="bearer", bearer_format="JWT")
    openapi = OpenAPIConfig(
        title="turnlog",
        version=version("turnlog"),
        use_handler_docstrings=True,
        components=Components(security_schemes={"bearer": bearer}),
        # The other renderers load their scripts from other hosts.
        render_plugins=[JsonRenderPlugin()],
    )
    origins = list(gateway.settings.cors_origins) if gateway else []
    cors = CORSConfig(origins, allow_headers=_CORS_HEADERS, expose_headers=["retry-after"])
    return Litestar(
        [probes.healthz, probes.readyz, probes.metrics, *([routes.v1(), console()] if api else [])],
        state=State({"gateway": gateway, "metrics": metrics}),
        request_class=ApiRequest,
        request_max_body_size=MAX_BODY_BYTES,
        exception_handlers={Exception: problem},
        openapi_config=openapi if api else None,
        logging_config=None,
        # Without credentials, so the console's cookie is of no use to these origins.
        cors_config=cors if origins else None,
    )


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the whole process's business."""
        yield


@contextlib.asynccontextmanager
async def serving(
    gateway: Gateway, metrics: Metrics, listener: socket.socket, *, api: bool
) -> AsyncIterator[None]:
    app, settings = application(gateway, metrics, api=api), gateway.settings
    proxy = Proxy(app, settings, gateway.identity.authenticate, gateway.recorder) if api else None
    config = uvicorn.Config(
        proxy or app,
        http=LimitedHeads,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        # A proxied response has the provider's.
        server_header=False,
        date_header=False,
        # Longer than load balancers keep theirs, so that they close first.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=3,
    )
    server = _Server(config)
    # The socket is listening already, so requests wait in its backlog until this accepts them.
    served = asyncio.create_task(server.serve([listener]))
    keepers = [asyncio.create_task(gateway.streams.keep_alive())]
    if api:
        keepers.append(asyncio.create_task(gateway.identity.keep()))
    try:
        yield
    finally:
        gateway.streams.close()
        server.should_exit = True
        await served
        await end(keepers)
        if proxy:
            await proxy.close()
