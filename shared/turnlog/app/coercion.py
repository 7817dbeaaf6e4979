"""What the checks of a function's arguments and of an MCP tool's have in common."""

import math
from collections.abc import Iterable
from decimal import Decimal
from itertools import islice
from typing import Any

from turnlog.core import jsontext
from turnlog.errors import Invalid

REPAIR_ROUNDS = 4
_ERRORS_TOLD = 10


def misfit(causes: Iterable[str]) -> Invalid:
    told = "; ".join(islice(causes, _ERRORS_TOLD))
    return Invalid(f"The arguments do not fit the tool's schema. {told}.")


def coerce(value: Any, wanted: type | None) -> Any:
    """`value` as a `wanted`, or None if something would be lost or guessed."""
    if wanted is str:
        return str(value) if type(value) is int else None
    if wanted is None:
        return None
    parsed = value
    if isinstance(value, str):
        try:
            parsed = jsontext.loads(value)
        except ValueError:
            return None
        if type(parsed) is float and Decimal(value) != Decimal(repr(parsed)):
            return None
    if wanted is int and type(parsed) is float and parsed.is_integer() and math.ulp(parsed) <= 1:
        return int(parsed)
    exact = type(parsed) is wanted or (
        wanted is float and type(parsed) is int and abs(parsed) < 2**53
    )
    return parsed if exact and parsed is not value else None
