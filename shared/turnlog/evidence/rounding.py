"""Figures that an answer may round: 22 for 22.2, $1.2 million for 1,234,567."""

import math
import re
from collections.abc import Iterator

from turnlog.evidence.spelling import Key, Reading

_HEDGE = re.compile(
    r"(?i:\b(?:about|around|roughly|approx(?:imately|\.)?|nearly|almost) |[~≈] ?)\Z"
)
_NOTE = "the source's figure rounds to it"


def _round(value: float, places: int) -> float:
    """A half goes up, as people round."""
    return round(math.floor(abs(value) * 10.0**places + 0.500001) / 10.0**places, 9)


def keys(value: float) -> Iterator[Key]:
    if not 0 < abs(value) < 1e15:
        return
    sign = math.copysign(1, value)
    # To any number of places up to five, or to three leading digits of a large one.
    magnitude = int(math.log10(abs(value)))
    coarse = range(-magnitude, min(3 - magnitude, 0))
    for places in (*coarse, *(range(6) if value % 1 else ())):
        rounded = sign * _round(value, places)
        if rounded == value:
            return
        yield "rounded", (places, rounded)


def is_hedged(text: str, start: int) -> bool:
    return bool(_HEDGE.search(text, max(start - 16, 0), start))


def readings(value: float, places: int, *, hedged: bool) -> list[Reading]:
    """`places` is as it was written. After "about", its zeros need not be exact either."""
    whole = str(int(value))
    zeros = len(whole) - len(whole.rstrip("0")) if hedged and places <= 0 else 0
    coarsest = min(places, -zeros) if zeros else places
    return [Reading(("rounded", (each, value)), _NOTE) for each in range(coarsest, places + 1)]
