"""Folding a file with no server. Nothing runs."""

from collections.abc import Iterable
from itertools import takewhile

from msgspec.structs import replace

from turnlog import export
from turnlog.core import events as e
from turnlog.core import frames, runs, show
from turnlog.core.address import DEFAULT_TENANT
from turnlog.core.calls import Proposal, parse_arguments, to_answer
from turnlog.core.decide import decide
from turnlog.core.fold import Fold
from turnlog.core.items import Call
from turnlog.core.view import View
from turnlog.errors import Invalid
from turnlog.providers import open_reader
from turnlog.providers.capture import read_capture

_NAME = "replay"


def replay(records: Iterable[e.Record], id: str = _NAME, *, at: int | None = None) -> View:
    """The view after the records, or as of the record `at`."""
    wanted = takewhile(lambda record: at is None or record.seq <= at, records)
    return show.whole(Fold(open_reader).resume(wanted).conversation, id, "operator")


def replay_file(data: bytes, *, at: int | None = None) -> View:
    """Of an export, or of a captured provider stream."""
    if export.is_export(data):
        file = export.read(data)
        return replay(file.records, file.address.conversation, at=at)
    return replay(capture_records(data), at=at)


def capture_records(data: bytes) -> list[e.Record]:
    """The records that ingest would have written for a provider's stream, one to a frame.

    A capture holds no message and no times, so the message is empty and every time is zero.
    """
    format, stream = read_capture(data)
    fold, records = Fold(open_reader), list[e.Record]()
    c = fold.conversation

    def append(record: e.Record) -> None:
        records.append(record)
        fold.apply(record)

    def state(facts: list[e.Fact]) -> None:
        seq = len(records) + 1
        append(e.Facts(seq, 0, _NAME, str(seq), tuple(facts)))

    message = e.MessageReceived(0, "", _NAME, e.User(_NAME, DEFAULT_TENANT), max_turns=1)
    state(decide(c, lambda c, now: runs.receive(c, now, message=message), 0))
    turn = len(c.turns)
    state([e.TurnStarted(turn, 1, _NAME, format, "", e.RequestChange())])
    for frame in frames.split(stream):
        append(e.Frames(len(records) + 1, 0, turn, fold.frames, frame))

    ending = fold.ending()
    if ending.status == "failed":
        # No other turn follows that could supersede it.
        ending = replace(ending, retryable=False)
    whole = ending.status == "complete" and ending.runnable
    proposals = [_propose(call, whole=whole) for call in to_answer(c.blocks_of(c.turns[turn]))]
    state(runs.end_turn(c, 0, turn=turn, ending=ending, frames=fold.frames, proposals=proposals))
    return records


def _propose(call: Call, *, whole: bool) -> Proposal:
    """With no app to ask, any JSON object will do for arguments."""
    proposed = e.CallProposed(call.id, call.name, call.provider_id)
    try:
        return Proposal(replace(proposed, args=parse_arguments(call.read(), whole=whole)))
    except Invalid as error:
        return Proposal(proposed, e.CallFailed(call.id, "invalid_arguments", str(error)))
