"""One conversation, kept current in this process, and the loop that serves every command.

A replica folds republished records as long as each follows from the one before. On any doubt it
reads the log. Its state may be stale all the same, which is safe because an append checks it.
"""

import asyncio
import contextlib
import math
import secrets
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from msgspec.structs import replace
from nats.aio.subscription import Subscription

from turnlog import clock
from turnlog.core.address import Address
from turnlog.core.conversation import Conversation, Unfoldable
from turnlog.core.decide import Command, decide
from turnlog.core.events import Facts, Frames, Record, TurnEnded
from turnlog.core.fold import Fold, is_tombstone
from turnlog.errors import Full, Refusal, TurnlogError, Unavailable
from turnlog.log import codec
from turnlog.log.log import ConversationLog, Log
from turnlog.providers import open_reader
from turnlog.store import projection
from turnlog.store.database import Database

# How long a caller waits for NATS to come back.
PATIENCE = 5.0
_BEHIND_PAUSES = (0, 0.01, 0.1)


class Sources(NamedTuple):
    log: Log
    database: Database
    # Raises Unavailable while a partition must take no appends.
    admit: Callable[[int], None]
    # Told of each record of facts that this process stored, once it is folded.
    appended: Callable[[Address, Conversation, Facts], None] = lambda *_: None


class Replica:
    def __init__(self, sources: Sources, log: ConversationLog) -> None:
        self._sources, self.log = sources, log
        self.fold = Fold(open_reader)
        self.holders = 0
        self.size = 0
        # Set when the log may have been put back to an earlier copy, until the next sync.
        self.doubtful = False
        self.heard_at = time.monotonic()
        # Called after each change. They must not raise.
        self.listeners: dict[Callable[[], object], None] = {}
        # What viewers have made of the present state, for others at the same cursor.
        self.rendered: dict[Hashable, bytes] = {}
        self.subscription: Subscription | None = None
        self._deciding, self._syncing = asyncio.Lock(), asyncio.Lock()
        self._backlog: list[tuple[Record, int]] = []
        self._own_id: str | None = None
        self._repair: asyncio.Task[None] | None = None

    @property
    def conversation(self) -> Conversation:
        """Read it anew after each await: a reload replaces it."""
        return self.fold.conversation

    def receive(self, seq: int, previous: int, message: bytes) -> None:
        self.size += len(message)
        try:
            if codec.object_name(message) is None:
                return self._offer(codec.decode(seq, message), previous)
            if codec.facts_id(message) == self._own_id:
                # We have its body, and fold it when the append is answered.
                return None
        except Unfoldable:
            pass
        return self.sync_soon()

    def _offer(self, record: Record, previous: int) -> None:
        # Frames must not pass the facts that a repair is about to fetch.
        if self._syncing.locked() or (self._repair and not self._repair.done()):
            self._backlog.append((record, previous))
        elif self._follows(record, previous):
            try:
                self.fold.apply(record)
            except Unfoldable:
                self._forget()
                raise
            self._changed()
        elif not self._knows(record):
            self.sync_soon()

    def _follows(self, record: Record, previous: int) -> bool:
        c, frames = self.fold.conversation, self.fold.frames
        if record.seq <= c.head.seq:
            return False
        if isinstance(record, Frames):
            return record.turn == len(c.turns) - 1 and record.first == frames
        if previous != c.head.facts_seq:
            return False
        if is_tombstone(record):
            return True
        # Facts and frames are chained apart. Only a count of frames shows that none is missing.
        ended = record.facts[0]
        return c.open_turn is None or (isinstance(ended, TurnEnded) and ended.frames == frames)

    def _knows(self, record: Record) -> bool:
        c = self.conversation
        if c.head.erased or isinstance(record, Facts):
            return bool(c.head.erased) or record.seq <= c.head.facts_seq
        last = len(c.turns) - 1
        return record.turn < last or (record.turn == last and record.first < self.fold.frames)

    def _changed(self) -> None:
        self.heard_at = time.monotonic()
        self.rendered.clear()
        for listener in tuple(self.listeners):
            listener()

    def sync_soon(self) -> None:
        if self._repair is None or self._repair.done():
            self._repair = asyncio.create_task(self._sync_quietly())

    async def _sync_quietly(self) -> None:
        # If it fails, the check for silence comes back to it.
        with contextlib.suppress(TurnlogError):
            await self.sync()

    async def sync(self) -> None:
        """Catch up with the log as it is now."""
        try:
            async with self._syncing:
                before = self.conversation, self.conversation.head.seq
                await self._catch_up()
                self.doubtful = False
                self.heard_at = time.monotonic()
                if before != (self.conversation, self.conversation.head.seq):
                    self._changed()
        finally:
            backlog, self._backlog = self._backlog, []
            if self._repair is asyncio.current_task():
                self._repair = None
            for record, previous in backlog:
                self._offer(record, previous)

    async def reach(self, seq: int) -> None:
        """Catch up if the facts at `seq` are not yet known.

        In a cluster, a follower can hand out a record that the leader does not show yet.
        """
        for pause in _BEHIND_PAUSES:
            if self._has(seq):
                return
            if pause:
                await asyncio.sleep(pause)
            await self.sync()
        if not self._has(seq):
            raise Unavailable("The log's leader is behind.")

    def _has(self, seq: int) -> bool:
        head = self.conversation.head
        return not self.doubtful and (head.facts_seq >= seq or bool(head.erased))

    async def reach_for_work(self, seq: int) -> None:
        """As `reach`, but a worker must not conclude anything from a log that is in doubt."""
        self._sources.admit(self.log.partition)
        await self.reach(seq)

    async def _catch_up(self) -> None:
        if self.conversation.head.erased:
            return  # For good, even if the log is put back to an earlier copy.
        last, tombstone = await self.log.end()
        if tombstone is None:
            try:
                await self._read_on(last)
                return
            except Unfoldable:
                # Its records may have been erased under the read.
                if (tombstone := await self.log.tombstone()) is None:
                    raise
        self.fold, self.size = Fold(open_reader).resume([tombstone]), 0

    async def _read_on(self, last: tuple[int, str]) -> None:
        head = self.conversation.head
        if (head.seq or not last[0]) and await self._extend(self.fold, head.seq, last):
            return
        fold = Fold(open_reader, await self._stored())
        # The rows may have moved past what we were told a moment ago.
        if fold.conversation.head.facts_seq > last[0]:
            last = await self.log.last_facts()
        if not await self._extend(fold, fold.resumes_after, last):
            fold = Fold(open_reader).resume(await self.log.read())
        self.fold = fold
        self.size = fold.conversation.size()

    async def _stored(self) -> Conversation:
        if not self._sources.database.answering:
            return Conversation()
        try:
            stored = await projection.load(self._sources.database, self.log.address, timeout=2)
        except (Unavailable, ValueError):
            return Conversation()
        return stored.conversation

    async def _extend(self, fold: Fold, after: int, last: tuple[int, str]) -> bool:
        """Apply the log's tail. False if the log does not go on from this state."""
        head = fold.conversation.head
        ours = head.facts_seq, head.facts_id
        if head.erased or (last == ours and fold.conversation.open_turn is None):
            return True
        if last != ours:
            after = max(min(after, head.facts_seq - 1), 0)
        # Frames that a restored log has lost leave no trace in the facts.
        check_frames = head.seq > head.facts_seq and (self.doubtful or fold is not self.fold)
        records = await self.log.read(min(after, head.seq - 1) if check_frames else after)
        if check_frames and not any((r.seq, r.at) == (head.seq, head.at) for r in records):
            return False
        known = [r for r in records if isinstance(r, Facts) and r.seq <= head.seq]
        if last != ours and head.seq and [(r.seq, r.id) for r in known[-1:]] != [ours]:
            return False
        try:
            fold.resume(records)
        except Unfoldable:
            self._forget()
            raise
        return True

    def _forget(self) -> None:
        """The fold stopped half way through a record, so nothing may be decided from it."""
        self.fold = Fold(open_reader)
        self._changed()

    async def execute(
        self, writer: str, command: Command, patience: float = PATIENCE
    ) -> Facts | None:
        """Decide and append; on a conflict, catch up and decide again.

        Returns the stored record, or None if there was nothing to do. Raises the command's
        refusal, or Unavailable if NATS stays out of reach for `patience` seconds.
        """
        deadline = time.monotonic() + patience
        id = secrets.token_hex(8)
        # The append whose fate is unknown: the sequence that it expected.
        unsure: int | None = None
        refused: int | None = None
        fresh, stale = False, self.doubtful
        await self._wait_to_decide(patience)
        try:
            while True:
                try:
                    if stale:
                        await self.sync()
                        if unsure is not None and (stored := await self._find(id, unsure)):
                            return self._told(stored)
                        fresh, stale = True, False
                    record = self._decide(writer, id, command, fresh)
                    if record is None:
                        if fresh:
                            return None
                        stale = True
                        continue
                    self._sources.admit(self.log.partition)
                    self._own_id = id
                    earlier, unsure = unsure, self.conversation.head.facts_seq
                    inert = self.conversation.head.proxied
                    seq = await self.log.append(record, expected := unsure, inert=inert)
                    if seq is not None:
                        return await self._appended(replace(record, seq=seq), expected)
                    unsure, stale = earlier, True
                    if refused == (refused := expected):
                        # Catching up found nothing, as when a record was deleted by hand.
                        raise Unavailable("The log refuses a write that follows its last record.")
                except Unavailable as error:
                    # Room will not come within a caller's patience.
                    full = isinstance(error, Full) and patience < math.inf
                    if full or time.monotonic() > deadline:
                        raise
                    stale = True
                    await asyncio.sleep(0.1)
        finally:
            self._deciding.release()

    async def _wait_to_decide(self, patience: float) -> None:
        """A worker ahead of us may wait for the log without end, and a caller must not."""
        if not self._deciding.locked() or patience == math.inf:
            await self._deciding.acquire()
            return
        while True:
            before = self.conversation.head.facts_seq
            try:
                async with asyncio.timeout(patience):
                    await self._deciding.acquire()
                return
            except TimeoutError:
                if self.conversation.head.facts_seq == before:
                    self._sources.admit(self.log.partition)
                    raise Unavailable("The log is taking no writes.") from None

    def _decide(self, writer: str, id: str, command: Command, fresh: bool) -> Facts | None:
        c = self.conversation
        # Clocks differ between machines, and a conversation's times should not run backwards.
        now = max(clock.now(), c.head.at)
        try:
            facts = decide(c, command, now)
        except Refusal:
            # A refusal has no append to check it, so it counts only on a fresh state.
            if fresh:
                raise
            return None
        return Facts(0, now, writer, id, tuple(facts)) if facts else None

    async def _appended(self, record: Facts, expected: int) -> Facts:
        self._offer(record, expected)
        await self.reach(record.seq)
        return self._told(record)

    def _told(self, record: Facts) -> Facts:
        head = self.conversation.head
        if head.facts_seq >= record.seq and not head.erased:
            self._sources.appended(self.log.address, self.conversation, record)
        return record

    async def _find(self, id: str, expected: int) -> Facts | None:
        """Our record, if an unanswered append was stored. It has one possible place."""
        if self.conversation.head.facts_seq <= expected:
            return None
        seq, found = await self.log.facts_after(expected)
        records = await self.log.read(seq - 1, seq) if found == id else []
        return next((record for record in records if isinstance(record, Facts)), None)
