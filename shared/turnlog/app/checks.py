"""Checks on what an app declares. It goes into the log, which could not read back a wrong type."""

import math
from datetime import timedelta

from turnlog.core.events import Price
from turnlog.errors import TurnlogError

_LONGEST = timedelta(days=3650).total_seconds()


def require(holds: object, what: str, wanted: str, value: object) -> None:
    if not holds:
        raise TurnlogError(f"{what} must be {wanted}, not {value!r}.")


def flags(owner: str, **values: bool) -> None:
    """A text such as "no" would count as true."""
    for name, value in values.items():
        require(isinstance(value, bool), f"{owner}({name}=...)", "True or False", value)


def count(what: str, value: int) -> None:
    require(type(value) is int and value >= 1, what, "a whole number of at least 1", value)


def seconds(what: str, duration: float | timedelta) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    fits = type(value) in (int, float) and 0 < value <= _LONGEST
    require(fits, what, "a positive time of at most ten years", duration)
    return value


def price(what: str, given: Price) -> None:
    require(isinstance(given, Price), what, "a Price(input=..., output=...)", given)
    cached = (rate for rate in (given.cache_read, given.cache_write) if rate is not None)
    for rate in (given.input, given.output, *cached):
        fits = type(rate) in (int, float) and 0 <= rate < math.inf
        require(fits, f"Each rate in {what}", "an int or a float, zero or more", rate)
    # One price has no other to fall back on below its threshold.
    require(type(given.above) is int and not given.above, f"`above` in {what}", "0", given.above)
