"""What the standard OTEL_* variables ask for."""

import math
import os
from dataclasses import dataclass
from importlib.util import find_spec

from turnlog.errors import TurnlogError

_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def otlp(name: str) -> str:
    """An option of the OTLP exporter. The one for traces outranks the general one."""
    return _get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _get(f"OTEL_EXPORTER_OTLP_{name}")


def _get(name: str) -> str:
    return os.environ.get(name, "").strip()


def _positive(name: str, given: str, default: float) -> float:
    try:
        value = float(given or default)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise TurnlogError(f"{name} must be a positive number, and is {given!r}.")
    return value


def choice(name: str, given: str, *allowed: str) -> str:
    """The first of `allowed` is the default."""
    if given and given.lower() not in allowed:
        raise TurnlogError(f"{name} is {given!r}, and must be one of: {', '.join(allowed)}.")
    return given.lower() or allowed[0]


@dataclass(frozen=True)
class Tracing:
    # "http/protobuf", "grpc" or "console".
    protocol: str
    content: bool
    # The longest text, in characters, that a span holds of one piece of content.
    text_limit: int
    delay_seconds: float
    timeout_seconds: float

    @classmethod
    def from_env(cls) -> "Tracing | None":
        """None if traces are off."""
        exporter = _get("OTEL_TRACES_EXPORTER")
        if _get("OTEL_SDK_DISABLED").lower() == "true" or not (exporter or otlp("ENDPOINT")):
            return None
        protocol = choice("OTEL_TRACES_EXPORTER", exporter, "otlp", "console", "none")
        if protocol == "none":
            return None
        if protocol == "otlp":
            given = otlp("PROTOCOL")
            protocol = choice("OTEL_EXPORTER_OTLP_PROTOCOL", given, "http/protobuf", "grpc")
        if protocol == "grpc" and not find_spec("opentelemetry.exporter.otlp.proto.grpc"):
            raise TurnlogError(
                "OTEL_EXPORTER_OTLP_PROTOCOL is grpc, whose exporter is not installed. Install "
                "opentelemetry-exporter-otlp-proto-grpc, or use http/protobuf."
            )
        on, off = ("true", "span_only", "span_and_event"), ("no_content", "false", "event_only")
        limit, delay = "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_BSP_SCHEDULE_DELAY"
        return cls(
            protocol,
            choice(_CONTENT, _get(_CONTENT), *off, *on) in on,
            int(_positive(limit, _get(limit), 32_000)),
            _positive(delay, _get(delay), 2000) / 1000,
            # In seconds, as the Python SDK reads it, which exports the tools' own spans.
            _positive("OTEL_EXPORTER_OTLP_TIMEOUT", otlp("TIMEOUT"), 10),
        )
