"""Taking values out of a provider's JSON, which may have any shape."""

import json
import math
from typing import Any

from turnlog.core import jsontext
from turnlog.core.jsontext import MAX_DEPTH, clean_text

Json = dict[str, Any]
MAX_INDEX = 2**31 - 1
# What is kept sits a few levels down in a row or a request.
_KEPT_DEPTH = MAX_DEPTH - 8


class Garbled(ValueError):
    """A frame cannot be read, and to skip it could corrupt a text or a call."""


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def mappings(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: Any) -> str:
    return clean_text(value) if isinstance(value, str) else ""


def count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value <= MAX_INDEX else None


def index_of(value: Any) -> int:
    index = count(value)
    if index is None:
        raise Garbled("a block's index is missing or out of range")
    return index


def fragment(value: Any) -> str:
    """A piece of text or arguments. It may still begin or end with half of a surrogate pair."""
    if value is None or isinstance(value, str):
        return value or ""
    raise Garbled("a delta is not text")


def argument_text(value: Any) -> str:
    """Arguments that came as text or as a value. They are never pruned, so none is altered."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def arguments(text: str) -> Json:
    """The arguments to show for a call that the provider runs."""
    try:
        value = jsontext.loads(text or "{}")
    except ValueError:
        value = text
    return plain(value if isinstance(value, dict) else {"input": value})  # type: ignore[no-any-return]


def plain(value: Any, depth: int = _KEPT_DEPTH) -> Any:
    """A copy that any store takes: clean texts, and null for what is too deep or not finite."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict):
        return {clean_text(k): plain(v, depth - 1) for k, v in value.items()} if depth else None
    if isinstance(value, list):
        return [plain(item, depth - 1) for item in value] if depth else None
    return None if isinstance(value, float) and not math.isfinite(value) else value


def without(source: Json, *keys: str) -> Json:
    """A plain copy of the other fields."""
    return plain({key: value for key, value in source.items() if key not in keys})  # type: ignore[no-any-return]
