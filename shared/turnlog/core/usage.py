"""What turns and runs used and cost. Unknown is None, never zero."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from turnlog.core.events import Price, Usage
from turnlog.core.items import Turn

N = TypeVar("N", int, float)

# The fields of `Usage` that count tokens.
COUNTS = tuple(name for name in Usage.__struct_fields__ if name != "partial")


def cost(usage: Usage | None, prices: Sequence[Price]) -> float | None:
    """In the prices' currency. The last price whose threshold the input passes applies to all."""
    if not (usage and prices) or (usage.input_tokens is None and usage.output_tokens is None):
        return None
    given, read = usage.input_tokens or 0, usage.cache_read_tokens or 0
    written = usage.cache_write_tokens or 0
    price = next((p for p in reversed(prices) if given > p.above), prices[0])
    millionths = (
        max(given - read - written, 0) * price.input
        + read * (price.input if price.cache_read is None else price.cache_read)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + (usage.output_tokens or 0) * price.output
    )
    return round(millionths / 1e6, 12)


def _sum(values: Iterable[N | None]) -> N | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def total(turns: Sequence[Turn]) -> tuple[Usage | None, float | None]:
    """The usage and cost of turns that reached the model. It is partial if one's is unknown."""
    if len(turns) == 1:
        return turns[0].usage, turns[0].cost
    known = [turn.usage for turn in turns if turn.usage]
    if not known:
        return None, None
    partial = len(known) < len(turns) or any(usage.partial for usage in known)
    counts = {name: _sum(getattr(usage, name) for usage in known) for name in COUNTS}
    costs = [turn.cost for turn in turns if turn.usage]
    return Usage(**counts, partial=partial), None if None in costs else round(_sum(costs) or 0, 12)
