"""Strict JSON, and values that every store and every provider can take."""

import json
import math
import re
from typing import Any

import msgspec

MAX_DEPTH = 100
_NESTING = frozenset({dict, list})
_SURROGATE = re.compile("[\ud800-\udfff]")
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


def clean_text(text: str) -> str:
    """Join surrogate pairs and put U+FFFD for each half that stands alone."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clean(value: Any, depth: int = MAX_DEPTH) -> Any:
    """A JSON value with its texts cleaned. Raises ValueError if it is nested too deeply."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, float) and not math.isfinite(value):
        # JSON has no such number, and null would read as no value.
        return json.dumps(value)
    if not isinstance(value, dict | list):
        return value
    if not depth:
        raise ValueError(f"JSON is nested more than {MAX_DEPTH} deep")
    if isinstance(value, list):
        return [clean(item, depth - 1) for item in value]
    return {clean(key): clean(item, depth - 1) for key, item in value.items()}


def loads(text: str | bytes) -> Any:
    """Parse strictly, to a clean value. Raises ValueError with the cause."""
    data = text.encode() if isinstance(text, str) else text
    try:
        if _SURROGATE_ESCAPE.search(data):
            # msgspec refuses half a pair, which is valid JSON and which models do write.
            data = clean_text(json.dumps(json.loads(data), ensure_ascii=False)).encode()
        value = msgspec.json.decode(data)
    except RecursionError:
        raise ValueError(f"JSON is nested more than {MAX_DEPTH} deep") from None
    if data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        _check_depth(value)
    return value


def _check_depth(value: Any) -> None:
    """Level by level, which is several times as fast as `clean` and copies nothing."""
    level = [value] if type(value) in _NESTING else []
    for _ in range(MAX_DEPTH):
        level = [
            item
            for each in level
            for item in (each.values() if type(each) is dict else each)
            if type(item) in _NESTING
        ]
        if not level:
            return
    raise ValueError(f"JSON is nested more than {MAX_DEPTH} deep")


def dumps(value: Any) -> str:
    return msgspec.json.encode(value).decode()
