"""Finding that a value is too large without copying it."""

from typing import Any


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
