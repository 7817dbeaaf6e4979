"""A conversation's events, one by one, as operators read them."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec

from turnlog.core import frames
from turnlog.core.events import Frames, Record
from turnlog.core.show import moment


class Event(msgspec.Struct, omit_defaults=True):
    """A `frame` has the provider's text as its `data`. A fact's is its fields."""

    seq: int
    offset: int
    at: datetime
    type: str
    data: Any
    writer: str
    # Of a frame.
    turn: int | None = None


def events_of(record: Record) -> Iterator[Event]:
    seq, at = record.seq, moment(record.at)
    if isinstance(record, Frames):
        for offset, frame in enumerate(frames.split(record.data)):
            text = frame.decode(errors="replace")
            yield Event(seq, offset, at, "frame", text, "ingest", record.turn)
    else:
        for offset, fact in enumerate(record.facts):
            data = msgspec.to_builtins(fact)
            yield Event(seq, offset, at, data.pop("type"), data, record.writer)
