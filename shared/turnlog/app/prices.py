"""A model's prices and context window, from the `genai-prices` library."""

import contextlib
import functools
from datetime import UTC, datetime

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, TieredPrices

from turnlog.core.events import Format, Price

_HOUR_MS = 3_600_000
_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")


def listed(format: Format, url: str, model: str, now: int) -> tuple[Price, ...]:
    """US dollars, by threshold. Empty for a model that the library does not know."""
    return _listed(format, url, model, now // _HOUR_MS)


@functools.lru_cache(256)
def _find(format: Format, url: str, model: str) -> ModelInfo | None:
    snapshot, provider = get_snapshot(), None
    with contextlib.suppress(LookupError):
        provider = snapshot.find_provider(None, None, url)
    with contextlib.suppress(LookupError):
        # An unknown address is taken for a gateway in front of the format's own provider.
        return snapshot.find_provider_model(model, provider, format.partition("-")[0], None)[1]
    return None


def context_window(format: Format, url: str, model: str) -> int | None:
    info = _find(format, url, model)
    return info.context_window if info else None


# By the hour, since some prices change with the date or the time of day.
@functools.lru_cache(256)
def _listed(format: Format, url: str, model: str, hour: int) -> tuple[Price, ...]:
    info = _find(format, url, model)
    if info is None:
        return ()
    prices = info.get_prices(datetime.fromtimestamp(hour * 3600, UTC))
    rates = [getattr(prices, name, None) for name in _RATES]
    tiers = {tier.start for rate in rates if isinstance(rate, TieredPrices) for tier in rate.tiers}
    found = []
    for above in sorted({0, *tiers}):
        given, output, read, write = (_rate(rate, above) for rate in rates)
        if given is None or output is None:
            return ()
        found.append(Price(given, output, read, write, above))
    return tuple(found)


def _rate(rate: TieredPrices | float | None, above: int) -> float | None:
    if isinstance(rate, TieredPrices):
        return float(next((t.price for t in reversed(rate.tiers) if t.start <= above), rate.base))
    return None if rate is None else float(rate)
