"""The life of a process that runs services: its checks, its signals and its end."""

import asyncio
import contextlib
import gc
import os
import signal
import socket
from collections.abc import Awaitable, Callable, Collection

import structlog

from turnlog.app.app import App
from turnlog.settings import Settings
from turnlog_services import runtime
from turnlog_services.cli.connection import run
from turnlog_services.cli.options import DEFAULT_PORT
from turnlog_services.logs import configure_logs

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def check_keys(app: App, only: Collection[str]) -> None:
    if "ingest" in only:
        from turnlog_services.ingest.service import endpoints_for

        endpoints_for(app)


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _end_at_once(number: int, _: object) -> None:
    """The local servers have keepers, which stop them when this process is gone."""
    os._exit(128 + number)


def on_first_signal(stop: Callable[[], object]) -> None:
    """SIGINT, SIGTERM or SIGHUP calls `stop`. After that, the first two end the process."""

    def handle(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, _end_at_once)
        # A terminal that closes sends it twice: once itself, and once through its shell.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        stop()

    for number in _SIGNALS:
        signal.signal(number, handle)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, handle)


def interrupt() -> None:
    raise KeyboardInterrupt


async def serve_until_signal(
    app: App,
    settings: Settings,
    only: Collection[str],
    listener: socket.socket | None,
    ready: Callable[[], Awaitable[None]],
) -> None:
    """Start the services and await `ready`. They drain when it returns, or on a signal."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    draining = False

    def stop() -> None:
        if not draining:
            task.cancel()

    on_first_signal(lambda: loop.is_closed() or loop.call_soon_threadsafe(stop))
    with contextlib.suppress(asyncio.CancelledError):
        async with runtime.running(app, settings, only, listener):
            # What was loaded lives as long as the process: keep it out of every later collection.
            gc.collect()
            gc.freeze()
            # Nearly all garbage goes by reference count, and a collection stalls every stream.
            gc.set_threshold(100_000, 10, 100)
            with contextlib.suppress(asyncio.CancelledError):
                await ready()
            task.uncancel()
            draining = True


def serve(target: str, host: str, port: int | None, only: str | None) -> None:
    on_first_signal(interrupt)
    configure_logs(json=True)
    services = runtime.parse_services(only)
    app = App.load(target)
    settings = Settings.from_env()
    if port is None and "gateway" in services:
        port = DEFAULT_PORT
    listener = None if port is None else runtime.listen(host, port)

    async def ready() -> None:
        url = url_of(listener) if listener else None
        structlog.get_logger().info("ready", services=services, url=url)
        await asyncio.Event().wait()

    with listener or contextlib.nullcontext():
        run(serve_until_signal(app, settings, services, listener, ready))
