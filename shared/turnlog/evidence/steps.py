"""Why a call is in its state: each step, with the event that caused it."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import islice
from typing import Literal

from msgspec import Struct

from turnlog.core import view
from turnlog.core.events import Facts, Record, Source
from turnlog.core.feed import Event, events_of
from turnlog.core.lifecycle import Reason, State


class Step(Struct):
    state: Literal[State, "resolved"]
    reason: Reason | None
    at: datetime
    # Since the step before.
    after_ms: int | None
    writer: str
    event: Event
    # In a fork, for an outcome that stands in for running the tool.
    source: Source | None = None


class CallExplanation(Struct):
    call: view.Call
    steps: list[Step]


def causes(call: view.Call) -> list[view.Transition | view.Resolution]:
    return [*call.history, *call.resolutions]


def explain_call(call: view.Call, records: Mapping[int, Record]) -> CallExplanation:
    """`records` has those that the call's `causes` cite, by sequence."""
    steps: list[Step] = []
    for cause in causes(call):
        event = next(islice(events_of(records[cause.seq]), cause.offset, None))
        waited = round((cause.at - steps[-1].at) / timedelta(milliseconds=1)) if steps else None
        step = Step("resolved", None, cause.at, waited, event.writer, event)
        if isinstance(cause, view.Transition):
            step.state, step.reason = cause.state, cause.reason
        record = records[cause.seq]
        if isinstance(record, Facts):
            step.source = getattr(record.facts[cause.offset], "source", None)
        steps.append(step)
    return CallExplanation(call, steps)
