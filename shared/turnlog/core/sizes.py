"""Finding that a value is too large without copying it."""

from typing import Any

_PIECE = 1 << 18
_UNCOUNTED = bytes(set(range(256)) - set(b'",[{'))


def is_surely_over(value: Any, limit: int) -> bool:
    """Whether its texts and items alone take more than `limit` bytes of JSON."""
    pending = [value]
    while pending:
        found = pending.pop()
        if isinstance(found, str | bytes | list | tuple | dict):
            limit -= len(found)
            if limit < 0:
                return True
            if isinstance(found, dict):
                pending += found.keys()
                pending += found.values()
            elif isinstance(found, list | tuple):
                pending += found
    return False


def has_more_values(text: bytes, limit: int) -> bool:
    """Of JSON, without parsing it. An empty array or object counts twice.

    Parsed, a small value takes fifty times its bytes, and its time, so a size alone is no bound.
    """
    count, quoted, escape = 1, 0, b""
    for start in range(0, len(text), _PIECE):
        piece = (escape + text[start : start + _PIECE]).replace(b"\\\\", b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        marks = piece.replace(b'\\"', b"").translate(None, _UNCOUNTED)
        parts = marks.replace(b'""', b"").split(b'"')
        count += len(b"".join(parts[quoted::2]))
        if count > limit:
            return True
        quoted = (quoted + len(parts) - 1) % 2
    return False
