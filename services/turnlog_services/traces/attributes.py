"""A span's attributes as protobuf."""

import functools
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span

# Models and the proxy's callers choose names and ids, of any length.
NAME_LENGTH = 200
_FIELDS = {str: "string_value", int: "int_value", bool: "bool_value", float: "double_value"}


def set_value(value: Any, to: Any) -> None:
    if isinstance(to, tuple):
        for each in to:
            set_value(value.array_value.values.add(), each)
    else:
        setattr(value, _FIELDS[type(to)], to)


def encode(key: str, value: Any) -> bytes:
    """As a span with this attribute alone. Joined messages merge, so most are encoded once."""
    if value is None:
        return b""
    span = Span()
    set_value(span.attributes.add(key=key).value, value)
    return bytes(span.SerializeToString())


_cached = functools.lru_cache(4096, typed=True)(encode)


def attribute(key: str, value: Any) -> bytes:
    """As `encode`, for a name, an id or a number."""
    return _cached(key, value[:NAME_LENGTH] if isinstance(value, str) else value)
