"""The one fold. The live view, a reload, a replay and the Postgres rows all come from here."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from turnlog.core import frames
from turnlog.core.assembly import Assembly, Ending, OpenReader, Reader
from turnlog.core.conversation import Conversation, Head, Unfoldable
from turnlog.core.events import Erased, Facts, Frames, Record, TurnEnded
from turnlog.core.evolve import evolve
from turnlog.core.items import Turn


class Fold:
    """Applies a conversation's records, in the log's order, to its state.

    A stored state holds no blocks of an open turn. `resume` reads them again from that turn's
    frames, so a reader's state is never stored.
    """

    __slots__ = ("_open_reader", "_reader", "conversation", "frames")

    def __init__(self, open_reader: OpenReader, conversation: Conversation | None = None) -> None:
        self.conversation = conversation or Conversation()
        self._open_reader = open_reader
        self._reader: Reader | None = None
        # How many frames of the open turn have been read.
        self.frames = 0
        self._begin()

    @property
    def resumes_after(self) -> int:
        """A stored state needs the records after this one."""
        turn = self.conversation.open_turn
        return turn.started_seq if turn else self.conversation.head.seq

    def resume(self, records: Iterable[Record]) -> "Fold":
        """Apply the records after `resumes_after`."""
        head = self.conversation.head
        for record in records:
            if record.seq > head.seq:
                self.apply(record)
            elif isinstance(record, Frames):
                stored = head.seq, head.at
                self._read(record)
                head.seq, head.at = stored
        return self

    def apply(self, record: Record) -> None:
        try:
            if isinstance(record, Frames):
                self._read(record)
            else:
                self._evolve(record)
        except Exception as error:
            raise Unfoldable(f"Record {record.seq} cannot be read: {error!r}") from error

    def ending(self) -> Ending:
        """What the open turn's frames amount to so far."""
        assert self._reader is not None
        return self._reader.ending()

    def _read(self, record: Frames) -> None:
        c = self.conversation
        # Anything else is a duplicate, or comes from a worker whose turn was ended for it.
        if self._reader and record.turn == len(c.turns) - 1 and record.first == self.frames:
            c.head.seq, c.head.at = record.seq, record.at
            parts = frames.split(record.data)
            self.frames += len(parts)
            self._reader.read(parts)

    def _evolve(self, record: Facts) -> None:
        c = self.conversation
        if c.head.erased:
            raise Unfoldable("it follows a tombstone")
        if is_tombstone(record):
            self.conversation, self._reader = Conversation(erased_head(record)), None
            return
        turn = c.open_turn
        if turn and any(isinstance(fact, TurnEnded) for fact in record.facts):
            c.head.seq, c.head.at = record.seq, record.at
            self._close(turn)
        evolve(c, record, partial(recall, self._open_reader))
        self._begin()

    def _begin(self) -> None:
        turn = self.conversation.open_turn
        if self._reader is None and turn and turn.format:
            self._reader = self._open_reader(turn.format, Assembly(self.conversation, turn))
            self.frames = 0

    def _close(self, turn: Turn) -> None:
        reader, self._reader = self._reader, None
        if reader is None:
            return
        ending = _close(reader, self.conversation, turn)
        if ending.usage:
            turn.usage = replace(ending.usage, partial=ending.status == "failed")


def is_tombstone(record: Record) -> bool:
    return isinstance(record, Facts) and [*map(type, record.facts)] == [Erased]


def erased_head(tombstone: Facts) -> Head:
    (erased,) = tombstone.facts
    assert isinstance(erased, Erased)
    return Head(tombstone.seq, tombstone.at, tombstone.seq, tombstone.id, erased=erased)


def _close(reader: Reader, c: Conversation, turn: Turn) -> Ending:
    reader.close()
    for block in c.blocks[turn.turn].values():
        block.text, block.growth, block.replaced = block.read(), None, 0
    return reader.ending()


def recall(
    open_reader: OpenReader, c: Conversation, response: dict[str, Any], offset: int
) -> Ending:
    """Give the open turn the blocks of a whole response, citing the event at `offset`."""
    turn = c.open_turn
    if turn is None or turn.format is None or c.blocks[turn.turn]:
        raise Unfoldable("an answer is recalled outside a new turn")
    assembly = Assembly(c, turn)
    assembly.offset = offset
    reader = open_reader(turn.format, assembly)
    reader.read_response(response)
    return _close(reader, c, turn)
