"""Writing a copy into the log. If that breaks off, the same copy can be written again."""

import secrets
from collections.abc import Mapping, Sequence
from itertools import groupby

from msgspec.structs import replace

from turnlog import clock
from turnlog.core import events as e
from turnlog.errors import Conflict
from turnlog.log.log import ConversationLog


async def write_copy(
    log: ConversationLog,
    started: e.CopyStarted,
    records: Sequence[e.Record],
    closing: Sequence[e.Fact],
    contents: Mapping[str, bytes],
    work: e.TurnRequested | None = None,
) -> bool:
    """`closing` follows the records, and `work` the copy's end. False if it was there already."""
    at = max(clock.now(), records[-1].at)

    def own(*facts: e.Fact) -> e.Facts:
        return e.Facts(0, at, started.origin, secrets.token_hex(8), facts)

    if closing and isinstance(closing[0], e.Forked):
        started = replace(started, of=closing[0].of)
    last = own(e.CopyEnded(), *([work] if work else []))
    whole = [own(started), *records, *([own(*closing)] if closing else []), last]
    while True:
        present = await log.read()
        stored = [record for record in present if isinstance(record, e.Facts)]
        first = stored[0].facts[0] if stored else started
        if isinstance(first, e.Erased):
            raise Conflict(f"The id {log.address.conversation!r} was erased, and stays taken.")
        if not (isinstance(first, e.CopyStarted) and first.digest == started.digest):
            raise Conflict(f"The id {log.address.conversation!r} is taken by another conversation.")
        if any(isinstance(record.facts[0], e.CopyEnded) for record in stored):
            return False
        await log.files.put(contents)
        if await _append(log, _after(whole, len(stored)), stored[-1].seq if stored else 0):
            return True


def _after(records: list[e.Record], stored: int) -> list[e.Record]:
    """What follows the first `stored` records of facts. The fold ignores frames that come twice."""
    places = [-1, *(n for n, record in enumerate(records) if isinstance(record, e.Facts))]
    return records[places[stored] + 1 :]


async def _append(log: ConversationLog, records: list[e.Record], expected: int) -> bool:
    """False if someone else wrote meanwhile."""
    for _, group in groupby(records, type):
        same = list(group)
        await log.append_frames(*(record for record in same if isinstance(record, e.Frames)))
        for record in same:
            if isinstance(record, e.Facts):
                seq = await log.append(record, expected, inert=record is not records[-1])
                if seq is None:
                    return False
                expected = seq
    return True
