"""The services' own logs. They hold ids, and no secrets or message content."""

import sys
from typing import Any

import structlog


def configure_logs(*, json: bool) -> None:
    """To stderr. Tracebacks are plain: structlog's default would print every local variable."""
    readable = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
    )
    as_json: list[Any] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso" if json else "%H:%M:%S", utc=json),
            *(as_json if json else [readable]),
        ],
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
