"""Figures over time as columns, placed in percent of a plot. What was not measured is not drawn."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from turnlog.evidence.statistics import Series, Stats
from turnlog_services.console import wording

# More lines than this cannot be told apart. The tables have them all.
_MOST = 5
_WIDEST = 14

Point = tuple[str, datetime | None, float | None]


class Column(NamedTuple):
    hue: str
    x: float
    y: float
    width: float
    height: float
    label: str


class Plot(NamedTuple):
    title: str
    # The hue of each name.
    legend: dict[str, str]
    columns: list[Column]
    top: str
    times: list[datetime]


def _plot(
    title: str,
    points: Iterable[Point],
    hues: dict[str, str],
    say: Callable[[float], str],
    *,
    stacked: bool = False,
    top: float = 0,
) -> Plot:
    values: defaultdict[datetime, Counter[str]] = defaultdict(Counter)
    for name, at, value in points:
        if at and value is not None and name in hues:
            values[at][name] += value  # type: ignore[assignment]
    times, used = sorted(values), {name for each in values.values() for name in each}
    hues = {name: hue for name, hue in hues.items() if name in used}
    if not times:
        return Plot(title, {}, [], "", [])
    step = min((b - a for a, b in pairwise(times)), default=timedelta(1))
    slot = 100 / ((times[-1] - times[0]) / step + 1)
    group = min(0.8 * slot, _WIDEST)
    width = group if stacked else group / len(hues)
    top = top or max((sum if stacked else max)(each.values()) for each in values.values()) or 1
    columns = []
    for at in times:
        left, base = (at - times[0]) / step * slot + (slot - group) / 2, 0.0
        for place, (name, hue) in enumerate(hues.items()):
            if name in values[at]:
                height = 100 * values[at][name] / top
                label = f"{name}, {at:%d %b %Y, %H:%M} UTC: {say(values[at][name])}"
                # A measured zero still leaves a line.
                x, drawn = left + (not stacked) * place * width, max(height, 1)
                columns.append(Column(hue, x, max(100 - base - drawn, 0), width, drawn, label))
                base += stacked * height
    return Plot(title, hues, columns, say(top), sorted({times[0], times[-1]}))


def _busiest(counts: dict[str, int]) -> dict[str, str]:
    return {name: f"hue{n}" for n, (name, _) in enumerate(Counter(counts).most_common(_MOST))}


def outcome(state: str) -> str:
    return state if state in ("succeeded", "failed", "cancelled") else "unsettled"


def expansion(series: Series) -> Plot:
    hues = {"Runs marked wrong": "wrong", "All runs": "hue0"}
    points = (
        (name, each.at, rate.rate)
        for each in series.expansion
        for name, rate in zip(hues, (each.wrong, each.all), strict=True)
    )
    return _plot("Expansion rate", points, hues, wording.share, top=1)


def tools(stats: Stats) -> list[Plot]:
    series, names = stats.series.tools, ("succeeded", "failed", "cancelled", "unsettled")
    calls = ((outcome(s).title(), t.at, n) for t in series for s, n in t.outcomes.items() if n)
    times = ((t.tool, t.at, t.ms.p95) for t in series)
    hues = _busiest({t.tool: t.calls for t in stats.tools})
    return [
        _plot("Calls", calls, {name.title(): name for name in names}, wording.count, stacked=True),
        _plot("Tool time, p95", times, hues, wording.duration),
    ]


def models(stats: Stats) -> list[Plot]:
    series, hues = stats.series.models, _busiest({m.model: m.turns for m in stats.models})
    times = ((m.model, m.at, m.first_text_ms.p50) for m in series)
    tokens = ((m.model, m.at, m.output_tokens) for m in series)
    return [
        _plot("Time to first text, p50", times, hues, wording.duration),
        _plot("Output tokens", tokens, hues, wording.count, stacked=True),
    ]
