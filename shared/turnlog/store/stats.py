"""The statistics. Each query gives its totals and its series in one pass over the rows."""

from datetime import datetime, timedelta
from typing import get_args

from asyncpg import Record

from turnlog.core.lifecycle import Reason, State
from turnlog.core.usage import COUNTS
from turnlog.errors import Invalid
from turnlog.evidence.statistics import (
    Expansion,
    Interval,
    ModelFigures,
    Rate,
    Series,
    Spread,
    Stats,
    ToolFigures,
)
from turnlog.store.database import Connection, Database
from turnlog.store.period import Period, with_conversation

MAX_INTERVALS = 2_000
# Unless one is asked for, the finest interval that gives no more than this many is used.
_PLOTTABLE = 200
_LENGTHS: dict[Interval, timedelta] = {
    "minute": timedelta(minutes=1),
    "hour": timedelta(hours=1),
    "day": timedelta(days=1),
    "week": timedelta(days=7),
    "month": timedelta(days=30),
}


def _spread(name: str, ms: str) -> str:
    percentiles = f"percentile_cont(array[0.5, 0.95]) within group (order by {ms})"
    return f"count({ms}) as {name}_count, {percentiles} as {name}"


def _between(start: str, end: str) -> str:
    return f"date_part('epoch', x.{end} - x.{start}) * 1000"


def _counts(column: str, values: tuple[str, ...]) -> str:
    counts = (f"count(*) filter (where x.{column} = '{value}')" for value in values)
    return f"array[{', '.join(counts)}] as {column}s"


_TOOLS = f"""
    select x.name, {{at}} as at, count(*) as calls,
        {_counts("state", get_args(State))}, {_counts("reason", get_args(Reason))},
        {_spread("ms", "x.ms")}, {_spread("wait", _between("requested_at", "decided_at"))}
    from {with_conversation("calls")} where {{where}}
    group by x.name, rollup ({{at}}) order by 2, 1"""

_MODELS = f"""
    select x.model, {{at}} as at, count(*) as turns,
        {_spread("first_text", _between("started_at", "first_text_at"))},
        {", ".join(f"sum(x.{name}) as {name}" for name in COUNTS)},
        count(*) filter (where x.input_tokens is null and x.output_tokens is null) as unknown,
        count(*) filter (
            where coalesce(x.input_tokens, x.output_tokens) is not null
            and (x.usage_partial or x.input_tokens is null or x.output_tokens is null)) as partial
    from {with_conversation("turns")}
    where x.model is not null and x.ended_at is not null and {{where}}
    group by x.model, rollup ({{at}}) order by 2, 1"""

# Nobody can open a card of a superseded turn: clients hide it.
_EXPANSION = f"""
    with each_run as (
        select {{at}} as at, x.marked_wrong as wrong, count(t.turn) as cards,
            count(t.turn) filter (where k.expanded) as expanded
        from {with_conversation("runs")}
        left join turnlog.calls k
            on (k.conversation, k.tenant, k.run) = (x.conversation, x.tenant, x.run)
        left join turnlog.turns t
            on (t.conversation, t.tenant, t.turn) = (k.conversation, k.tenant, k.turn)
            and t.status <> 'superseded'
        where {{where}} group by x.conversation, x.tenant, x.run, x.received_at, x.marked_wrong)
    select at, count(*) as runs, count(*) filter (where wrong) as wrong_runs,
        sum(cards) as cards, sum(expanded) as expanded,
        sum(cards) filter (where wrong) as wrong_cards,
        sum(expanded) filter (where wrong) as wrong_expanded
    from each_run group by rollup (at) order by at"""


async def stats(database: Database, period: Period, interval: Interval | None = None) -> Stats:
    async with (
        database.connection(55) as connection,
        connection.transaction(isolation="repeatable_read", readonly=True),
    ):
        interval = _interval(await _length(connection, period), interval)

        async def fetch(query: str, time: str) -> list[Record]:
            where, at = period.where(time), f"date_trunc('{interval}', {time}, 'UTC')"
            return await connection.fetch(query.format(at=at, where=where), *where.values)

        tools = [_tool(row) for row in await fetch(_TOOLS, "x.announced_at")]
        models = [_model(row) for row in await fetch(_MODELS, "x.started_at")]
        *expansions, expansion = map(_expansion, await fetch(_EXPANSION, "x.received_at"))
    return Stats(
        period.since,
        period.until,
        [each for each in tools if each.at is None],
        [each for each in models if each.at is None],
        expansion,
        Series(interval, [t for t in tools if t.at], [m for m in models if m.at], expansions),
    )


async def _length(connection: Connection, period: Period) -> timedelta:
    """Of the part of the period in which anything happened."""
    where = period.where("x.received_at")
    times: tuple[datetime, datetime] | None = await connection.fetchval(
        "select (min(x.received_at), max(x.received_at))"
        f" from {with_conversation('runs')} where {where} having count(*) > 0",
        *where.values,
    )
    return times[1] - times[0] if times else timedelta()


def _interval(length: timedelta, asked: Interval | None) -> Interval:
    if asked is None:
        fitting = (name for name, each in _LENGTHS.items() if length / each <= _PLOTTABLE)
        return next(fitting, "month")
    if length / _LENGTHS[asked] > MAX_INTERVALS:
        raise Invalid(
            f"The period has more than {MAX_INTERVALS} intervals of a {asked}. "
            "Choose a longer interval or a shorter period."
        )
    return asked


def _read_spread(row: Record, name: str) -> Spread:
    p50, p95 = [round(each, 1) for each in row[name]] if row[name] else (None, None)
    return Spread(row[f"{name}_count"], p50, p95)


def _tool(row: Record) -> ToolFigures:
    outcomes, reasons = (
        {name: count for name, count in zip(get_args(kind), counts, strict=True) if count}
        for kind, counts in ((State, row["states"]), (Reason, row["reasons"]))
    )
    times = _read_spread(row, "ms"), _read_spread(row, "wait")
    return ToolFigures(row["name"], row["at"], row["calls"], outcomes, reasons, *times)


def _model(row: Record) -> ModelFigures:
    return ModelFigures(
        model=row["model"],
        at=row["at"],
        turns=row["turns"],
        first_text_ms=_read_spread(row, "first_text"),
        unknown_usage=row["unknown"],
        partial_usage=row["partial"],
        **{name: None if row[name] is None else int(row[name]) for name in COUNTS},
    )


def _rate(row: Record, prefix: str) -> Rate:
    cards, expanded = int(row[f"{prefix}cards"] or 0), int(row[f"{prefix}expanded"] or 0)
    return Rate(cards, expanded, expanded / cards if cards else None)


def _expansion(row: Record) -> Expansion:
    rates = _rate(row, ""), _rate(row, "wrong_")
    return Expansion(row["at"], row["runs"], row["wrong_runs"], *rates)
