"""Where a run's time went. Only spans whose two ends were recorded are drawn."""

from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from turnlog.core import view
from turnlog_services.console.wording import between

_KINDS = {"awaiting_approval": "approval", "running": "tool"}
# A call that runs elsewhere is queued until its result comes.
_OUTSIDE_KINDS = _KINDS | {"queued": "tool"}


class Span(NamedTuple):
    kind: str
    start: float
    ms: float


class Row(NamedTuple):
    label: str
    spans: list[Span]


class Waterfall(NamedTuple):
    rows: list[Row]
    ms: float
    # From the message to the first text, and the sums of the other kinds.
    totals: dict[str, float]


def waterfall(run: view.Run, turns: list[view.Turn], calls: list[view.Call]) -> Waterfall | None:
    def span(kind: str, start: datetime, end: datetime) -> Span:
        return Span(kind, max(between(run.received_at, start), 0), max(between(start, end), 0))

    def rows_of(turn: view.Turn) -> Iterator[Row]:
        ends = (("model", turn.ended_at), ("first", turn.first_text_at))
        spans = [span(kind, turn.started_at, end) for kind, end in ends if end]
        yield Row(f"Model, turn {turn.turn}", spans)
        for call in calls:
            if call.turn == turn.turn:
                kinds = _OUTSIDE_KINDS if call.executor == "external" else _KINDS
                steps = [(a, b) for a, b in pairwise(call.history) if a.state in kinds]
                yield Row(call.name, [span(kinds[a.state], a.at, b.at) for a, b in steps])

    answers = [turn for turn in turns if turn.role == "assistant"]
    rows = [row for turn in answers for row in rows_of(turn) if row.spans]
    spans = [span for row in rows for span in row.spans]
    if not spans:
        return None
    totals: dict[str, float] = {}
    for each in spans:
        if each.kind == "first":
            totals.setdefault("first", each.start + each.ms)
        else:
            totals[each.kind] = totals.get(each.kind, 0) + each.ms
    return Waterfall(rows, max(1, *(each.start + each.ms for each in spans)), totals)
