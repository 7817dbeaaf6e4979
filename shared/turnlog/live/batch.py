"""Folding a partition's records, and committing what they changed.

The projector and a rebuild both use it, so it has no effect besides the rows. The rows of every
conversation are as of the partition's checkpoint, which is what lets `verify` compare them.
"""

import structlog

from turnlog.core.address import Address
from turnlog.core.changes import Observed, of_tombstone
from turnlog.core.conversation import Conversation, Unfoldable
from turnlog.core.events import CopyStarted, Facts, MessageReceived, Record
from turnlog.core.fold import Fold, erased_head, is_tombstone
from turnlog.core.items import Call
from turnlog.errors import Invalid, Unavailable
from turnlog.log import codec, streams
from turnlog.log.changes import Packed, pack
from turnlog.log.cursor import Message
from turnlog.log.log import Log
from turnlog.providers import open_reader
from turnlog.store import projection
from turnlog.store.database import Database
from turnlog.store.projection import Checkpoint, Stored
from turnlog.store.rows import Erasure, Rows

logger = structlog.get_logger()

# What is kept of conversations that are not streaming, in case they go on. Those whose run is
# between two steps surely will, so only their size counts.
_KEPT_COUNT, _KEPT_BYTES = 64, 16 << 20
_LEAST_BYTES = 8 << 10


class Followed:
    """A conversation as of the partition's position. Without a fold, it is set aside."""

    __slots__ = ("address", "fold", "size", "stored_seq")

    def __init__(self, address: Address, fold: Fold | None, stored_seq: int) -> None:
        self.address, self.fold, self.stored_seq = address, fold, stored_seq
        self.size = fold.conversation.size() if fold else 0

    def apply(self, fold: Fold, record: Record, announce: bool) -> list[Packed]:
        c = fold.conversation
        if not (announce and isinstance(c, Observed)):
            fold.apply(record)
            return []
        c.record = record
        fold.apply(record)
        try:
            return [pack(change) for change in c.take(self.address)]
        except Exception as error:
            raise Unfoldable(f"Its changes cannot be made: {error!r}") from error

    def add_rows(self, rows: Rows) -> None:
        if self.fold and (c := self.fold.conversation).runs:
            rows.add(self.address, c, c.changed_after(self.stored_seq), self.stored_seq)


class Batch:
    """What has been folded since the last commit. After an error, start a new one.

    If `announced` is given, `add` returns the changes of the records after that one.
    """

    def __init__(
        self, log: Log, database: Database, checkpoint: Checkpoint, announced: int | None = None
    ) -> None:
        self._log, self._database, self._announced = log, database, announced
        self.checkpoint = checkpoint
        self._last: Message | None = None
        # By the subject's tokens, least recently committed first.
        self._followed: dict[str, Followed] = {}
        self._changed: dict[str, Followed] = {}
        self._aside: dict[Address, str] = {}
        self._erased: dict[Address, Erasure] = {}
        self._forks: dict[Address, str] = {}
        # Whether a run has ended or waits, which is when people look for its rows.
        self.has_outcome = False

    @property
    def moved(self) -> bool:
        return self._last is not None

    @property
    def has_rows(self) -> bool:
        return bool(self._changed or self._aside or self._erased)

    @property
    def reached(self) -> Checkpoint:
        """What a commit would make the checkpoint."""
        if self._last is None:
            return self.checkpoint
        seq, subject, data = self._last
        return self.checkpoint._replace(seq=seq, stamp=codec.first_line(data), subject=subject)

    async def add(self, messages: list[Message]) -> list[Packed]:
        changes: list[Packed] = []
        streamed: dict[str, Followed] = {}
        for message in messages:
            key = message.subject.rpartition(".")[0]
            followed = self._followed.get(key)
            try:
                record = await self._log.record(message.seq, message.data)
                is_news = self._announced is not None and record.seq > self._announced
                first = record.facts[0] if isinstance(record, Facts) and record.facts else None
                if isinstance(record, Facts) and is_tombstone(record):
                    address, head = streams.address_of(key), erased_head(record)
                    self._erase(key, Erasure(head, record.seq))
                    changes += map(pack, of_tombstone(address, head) if is_news else ())
                    continue
                if isinstance(first, CopyStarted) and first.of:
                    self._forks[streams.address_of(key)] = first.of
                if followed is None:
                    followed = self._followed[key] = await self._start(message, record)
                if followed.fold and (head := followed.fold.conversation.head).erased:
                    self._erase(key, Erasure(head, record.seq))
                elif followed.fold:
                    changes += followed.apply(followed.fold, record, is_news)
                    followed.size += len(message.data)
                    if isinstance(record, Facts):
                        self._changed[key], run = followed, followed.fold.conversation.active
                        self.has_outcome |= run is None or run.status == "waiting"
                    else:
                        streamed[key] = followed
            except Unfoldable as error:
                await self._pass_over(key, message.seq, str(error))
            except Invalid:
                logger.error("record_without_conversation", seq=message.seq)
        for key, followed in streamed.items():
            if (
                followed.fold
                and self._followed[key] is followed
                and key not in self._changed
                and _has_new_card(followed, followed.fold)
            ):
                self._changed[key] = followed
        self._last = messages[-1] if messages else self._last
        return changes

    def _fold(self, stored: Conversation) -> Fold:
        return Fold(open_reader, stored if self._announced is None else Observed(stored))

    async def _load(self, address: Address) -> Stored:
        return await projection.load(self._database, address)

    async def _start(self, message: Message, record: Record) -> Followed:
        address = streams.address_of(message.subject)
        first = record.facts[0] if isinstance(record, Facts) and record.facts else None
        opens = isinstance(first, MessageReceived) and first.run == 0
        # A copy's first message asks for no work, and is not its first record.
        if opens and codec.has_work(message.data, "ingest"):
            return Followed(address, self._fold(Conversation()), 0)
        try:
            conversation, set_aside = await self._load(address)
        except ValueError:
            logger.error("rows_damaged", **_where(address), fix="turnlog rebuild")
            conversation, set_aside = Conversation(), None
        if set_aside:
            return Followed(address, None, 0)
        fold, stored_seq = self._fold(conversation), conversation.head.seq
        if conversation.open_turn or not (conversation.runs or conversation.head.erased):
            own = self._log.of(address)
            # The record may have come from a follower, and a leader that is behind reads short.
            if self._log.broker.in_cluster and await own.last_seq() < record.seq:
                raise Unavailable("The log's leader is behind.")
            fold.resume(await own.read(fold.resumes_after, record.seq - 1))
        return Followed(address, fold, stored_seq)

    def _erase(self, key: str, erasure: Erasure) -> None:
        address = streams.address_of(key)
        self._followed[key] = Followed(address, self._fold(Conversation(erasure.head)), 0)
        self._erased[address], self.has_outcome = erasure, True
        self._changed.pop(key, None)
        self._aside.pop(address, None)

    async def _pass_over(self, key: str, seq: int, why: str) -> None:
        """What an erasure has half removed need not fold, since its tombstone is still to come."""
        try:
            address = streams.address_of(key)
        except Invalid:
            return
        if tombstone := await self._log.of(address).tombstone():
            # No later than the projector has come, which is as far as the eraser may go.
            self._erase(key, Erasure(erased_head(tombstone), seq))
        else:
            self._set_aside(key, why)

    def _set_aside(self, key: str, why: str) -> None:
        """Its rows stay as they were, and the other conversations go on."""
        address = streams.address_of(key)
        logger.error("conversation_set_aside", **_where(address), error=why)
        self._aside.setdefault(address, why)
        self._followed[key] = Followed(address, None, 0)
        self._changed.pop(key, None)

    async def commit(self) -> bool:
        """False if the checkpoint was moved by someone else, and nothing was written."""
        if self._last is None:
            return True
        after = self.reached
        try:
            committed = await self._write(after)
        except projection.BAD_ROW:
            await self._set_aside_refused()
            committed = await self._write(after)
        if committed:
            for key, followed in self._changed.items():
                head = followed.fold.conversation.head if followed.fold else None
                followed.stored_seq = head.seq if head and not head.copying else 0
                self._followed[key] = self._followed.pop(key)
            self.checkpoint, self._last, self._changed = after, None, {}
            self._aside, self._erased, self._forks, self.has_outcome = {}, {}, {}, False
            self._forget_resting()
        return committed

    async def _write(self, after: Checkpoint) -> bool:
        rows = Rows()
        for key, followed in list(self._changed.items()):
            try:
                followed.add_rows(rows)
            except Unfoldable as error:
                self._set_aside(key, str(error))
        rows.set_aside, rows.erased, rows.forks = self._aside, self._erased, self._forks
        return await projection.commit(self._database, self.checkpoint, after, rows)

    async def _set_aside_refused(self) -> None:
        for key, followed in list(self._changed.items()):
            followed.add_rows(rows := Rows())
            async with self._database.connection() as connection:
                if why := await projection.refusal(connection, rows):
                    self._set_aside(key, why)

    def _forget_resting(self) -> None:
        count = size = 0
        for key, followed in reversed(list(self._followed.items())):
            c = followed.fold.conversation if followed.fold else None
            if not (c and c.open_turn):
                going = c is not None and c.active is not None and c.active.status == "running"
                count += not going
                too_many = count > _KEPT_COUNT and not going
                if too_many or (size and size + followed.size > _KEPT_BYTES):
                    del self._followed[key]
                else:
                    size += max(followed.size, _LEAST_BYTES)


class Backlog(Batch):
    """For the changes of records that already have their rows. It reads and writes no rows."""

    async def _load(self, address: Address) -> Stored:
        return Stored(Conversation(), None)

    async def _write(self, after: Checkpoint) -> bool:
        return True


def _where(address: Address) -> dict[str, str]:
    return {"tenant": address.tenant, "conversation": address.conversation}


def _has_new_card(followed: Followed, fold: Fold) -> bool:
    """Frames are worth a write only when they change a card's state."""
    changed = fold.conversation.changed_after(followed.stored_seq)
    return any(isinstance(i, Call) and i.history[-1].seq > followed.stored_seq for i in changed)
