"""The figures of `stats`. A figure that nothing was measured for is null, never zero."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

Interval = Literal["minute", "hour", "day", "week", "month"]


class Spread(Struct):
    """Of `count` times, in milliseconds."""

    count: int
    p50: float | None
    p95: float | None


class ToolFigures(Struct):
    tool: str
    # The start of the interval, in a series.
    at: datetime | None
    calls: int
    # Calls by state, and those that failed or were cancelled by reason.
    outcomes: dict[str, int]
    reasons: dict[str, int]
    ms: Spread
    approval_wait_ms: Spread


class ModelFigures(Struct):
    model: str
    at: datetime | None
    turns: int
    first_text_ms: Spread
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    reasoning_tokens: int | None
    # Turns that the sums lack, wholly or in part.
    unknown_usage: int
    partial_usage: int


class Rate(Struct):
    cards: int
    expanded: int
    rate: float | None


class Expansion(Struct):
    """How many cards their user opened."""

    at: datetime | None
    runs: int
    wrong_runs: int
    all: Rate
    wrong: Rate


class Series(Struct):
    """The same figures for each interval that has any, oldest first. Intervals are in UTC."""

    interval: Interval
    tools: list[ToolFigures]
    models: list[ModelFigures]
    expansion: list[Expansion]


class Stats(Struct):
    since: datetime | None
    until: datetime | None
    tools: list[ToolFigures]
    models: list[ModelFigures]
    expansion: Expansion
    series: Series
