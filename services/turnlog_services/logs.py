"""The services' own logs. They hold ids, and no secrets or message content."""

import logging
import re
import sys
import traceback
from typing import Any

import structlog
from structlog.typing import EventDict

from turnlog.core.conversation import Unfoldable
from turnlog.errors import Unavailable

# The libraries through which requests, rows and keys pass. `client` is the MCP session.
_LIBRARIES = re.compile(
    r"(aiohttp|anthropic|asyncio|asyncpg|faststream|grpc|httpcore2?|httpx2?|litestar|nats|openai"
    r"|mcp|client$|opentelemetry|py\.warnings|urllib3|uvicorn)(\.|$)"
)
_QUOTING = re.compile(r"""[\n('"<{\[].*""", re.DOTALL)
_ARGUMENTS = re.compile(r"(?<=Error)\(.*|(?<=Exception)\(.*", re.DOTALL)
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


def _plain(text: str) -> str:
    return _CREDENTIALS.sub("", _ARGUMENTS.sub("", text))


def _traceback(error: BaseException | None, seen: set[int]) -> str:
    """Places and types. An exception's message can quote whatever it was given."""
    if error is None or id(error) in seen:
        return ""
    seen.add(id(error))
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    places = "".join(
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}\n'
        for frame, line in traceback.walk_tb(error.__traceback__)
    )
    ours = f": {_plain(str(error))}" if isinstance(error, Unavailable | Unfoldable) else ""
    earlier = "".join(_traceback(each, seen) for each in (cause, *members))
    return f"{earlier}Traceback (most recent call last):\n{places}{type(error).__name__}{ours}\n"


def _without_content(_: object, __: str, event: EventDict) -> EventDict:
    if error := event.pop("exc_info", None):
        error = sys.exception() if error is True else error
        event["exception"] = _traceback(error[1] if isinstance(error, tuple) else error, set())
    if isinstance(event.get("error"), str):
        event["error"] = _plain(event["error"])
    return event


class _Bridge(logging.Handler):
    """Gives the standard library's records the same form. An app's own keep their words."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if not _LIBRARIES.match(record.name):
                event = record.getMessage()
            elif record.levelno >= logging.WARNING:
                event = _QUOTING.sub("", str(record.msg)).strip()
            else:
                return
        except (TypeError, ValueError):
            event = str(record.msg)
        level = min(max(record.levelno // 10 * 10, logging.DEBUG), logging.CRITICAL)
        structlog.get_logger().log(
            level, _CREDENTIALS.sub("", event), logger=record.name, exc_info=record.exc_info
        )


_BRIDGE = _Bridge()


def configure_logs(*, json: bool) -> None:
    """To stderr."""
    renderer: Any = structlog.processors.JSONRenderer()
    if not json:
        renderer = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
        )
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso" if json else "%H:%M:%S", utc=json),
            _without_content,
            renderer,
        ],
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    root = logging.getLogger()
    # Under ANTHROPIC_LOG or OPENAI_LOG an SDK has added a plain handler, which prints requests.
    root.handlers = [each for each in root.handlers if type(each) is not logging.StreamHandler]
    root.addHandler(_BRIDGE)
    if json:
        logging.captureWarnings(True)
