"""Running any of the services in one process. `dev` and `serve --only` take this same path."""

import asyncio
import contextlib
import errno
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from functools import partial

import structlog

from turnlog.app.app import App
from turnlog.app.host import Host
from turnlog.errors import TurnlogError
from turnlog.live.conversations import Conversations
from turnlog.log.log import Log
from turnlog.settings import Settings
from turnlog.store.database import Database
from turnlog.tasks import beside
from turnlog.tokens import check_secret
from turnlog_services.doctor.jetstream import refuse_unsafe
from turnlog_services.logs import configure_logs
from turnlog_services.metrics import Metrics
from turnlog_services.traces.config import Tracing

SERVICES = ("ingest", "projector", "dispatcher", "approvals", "gateway")


def parse_services(only: str | None) -> tuple[str, ...]:
    names = SERVICES if only is None else tuple(name.strip() for name in only.split(","))
    if unknown := [name for name in names if name not in SERVICES]:
        raise TurnlogError(f"There is no service {unknown[0]!r}. There are: {', '.join(SERVICES)}.")
    return names


def listen(host: str, port: int) -> socket.socket:
    """Bind first, so that a port in use is found before anything has started."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=4096)
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise TurnlogError(
                f"Port {port} is already in use. Pick another with --port."
            ) from None
        raise TurnlogError(f"Cannot listen on {host}, port {port}: {error}") from None
    # Accepted sockets inherit it. asyncio's own loop would not set it on these.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextlib.asynccontextmanager
async def running(
    app: App,
    settings: Settings,
    only: Collection[str] = SERVICES,
    listener: socket.socket | None = None,
) -> AsyncIterator[Conversations]:
    """Serve for the length of the block. Leaving it normally drains, and an exception does not.

    `listener` serves the API if `only` has the gateway, and else just the probes.
    """
    if not structlog.is_configured():
        configure_logs(json=False)
    if "gateway" in only and (settings.secret or not settings.oidc):
        check_secret(settings.secret)
    tracing = Tracing.from_env()
    worker = secrets.token_hex(6)
    drains: list[Callable[[float], Awaitable[None]]] = []
    gateway = None
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        # Each service is imported when it is needed, so that a process pays only for its own.
        if "ingest" in only:
            from turnlog_services.ingest.service import Ingest, endpoints_for

            endpoints = endpoints_for(app)
        if tracing:
            from turnlog_services.traces import collector, identity, service, spans

            ids = identity.Identity()
            if "projector" in only:
                send = await enter(collector.connect(tracing))
            if "dispatcher" in only:
                stack.enter_context(ids.exporting_tools_spans(collector.sdk_exporter(tracing)))
        log = await enter(Log.open(settings.nats_url, settings.nats))
        await refuse_unsafe(log.broker)
        database = await enter(Database.open(settings.database_url))
        conversations = await enter(Conversations.open(log, database))
        metrics = Metrics(app, conversations.sources, counts_rows="projector" in only)
        conversations.sources = conversations.sources._replace(appended=metrics.count)
        if "projector" in only:
            from turnlog_services.projector.eraser import Eraser
            from turnlog_services.projector.service import Projector

            if tracing:
                bookmarks = await service.open_bookmarks(log, database)
            lease, days = settings.lease_seconds, settings.changes_days
            await enter(Projector(log, database, worker, lease, changes_days=days).serving())
            await enter(beside(Eraser(conversations.sources, worker).keep()))
            if tracing:
                new_spans = partial(spans.Spans, app, tracing, ids)
                await enter(
                    service.Tracer(
                        log, database, worker, tracing, new_spans, bookmarks, send, metrics
                    ).serving()
                )
        if "approvals" in only:
            from turnlog_services.approvals import decisions, retention, sweeper

            await enter(decisions.taking_decisions(conversations, app, settings))
            orphans = sweeper.withdraw_orphans(conversations, app, settings.lease_seconds)
            await enter(beside(sweeper.sweep_overdue(conversations), orphans))
            if kept := settings.retention_days:
                await enter(beside(retention.enforce(conversations, kept, settings.audit_days)))
        if "ingest" in only or "dispatcher" in only:
            host = await enter(Host.open(app))
            if tracing:
                host.call_scope = ids.within
        if listener:
            from turnlog_services.gateway import api, http, server

            gateway = http.Gateway(api.Api(conversations, app, settings), settings)
            await enter(server.serving(gateway, metrics, listener, api="gateway" in only))
        if "dispatcher" in only:
            from turnlog_services.dispatcher.service import Dispatcher

            dispatcher = Dispatcher(conversations, host, settings, worker)
            await enter(dispatcher.serving())
            drains.append(dispatcher.drain)
        if "ingest" in only:
            ingest = Ingest(conversations, host, endpoints, settings, worker)
            await enter(ingest.serving())
            drains.append(ingest.feed.drain)
        yield conversations
        if gateway:
            gateway.ready = False
        await asyncio.gather(*(drain(settings.drain_seconds) for drain in drains))
