"""Following the partitions. One projector holds each, and the checkpoint keeps that honest."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator

import structlog

from turnlog.errors import Unavailable
from turnlog.live.batch import Backlog, Batch
from turnlog.live.guard import log_has
from turnlog.log import changes
from turnlog.log.cursor import Cursor, Message
from turnlog.log.log import Log
from turnlog.settings import CHANGES_DAYS
from turnlog.store.database import Database
from turnlog.store.projection import Checkpoint
from turnlog.tasks import beside
from turnlog_services.projector.announcer import Announcer
from turnlog_services.projector.share import Share

logger = structlog.get_logger()

# The least time between commits. A commit costs more than a run's rows, so they are shared.
# Those of a run that is under way wait as long for company, since they are about to change.
_COMMIT_SECONDS = 0.1
# While only text is streaming there are no rows to write, and the checkpoint can wait.
_CHECKPOINT_SECONDS = 1.0
# Records gather for this long once so many subjects are written in a second, and less at fewer.
_GATHER_SECONDS, _BUSY_SUBJECTS = 0.06, 50
# Live streams in the same process get their turn after so many records, but only so many times
# in a batch, or an overload would leave the projector ever further behind.
_SLICE, _SLICES = 32, 4
_COMPLAINT_SECONDS = 30


class Projector:
    def __init__(
        self,
        log: Log,
        database: Database,
        holder: str,
        lease: float,
        *,
        changes_days: float = CHANGES_DAYS,
    ) -> None:
        self._log, self._database, self._lease = log, database, lease
        self._share = Share(log.broker, database, holder, lease)
        self._keep_seconds = changes_days * 86400
        self._publisher = changes.Publisher(log.broker)
        self._complained = -math.inf

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        # So that a subscriber finds the stream as soon as we are ready. Announcers try again.
        with contextlib.suppress(Unavailable):
            await changes.ensure(self._log.broker, self._keep_seconds)
        await self._share.attend()
        try:
            async with beside(self._share.keep(), *map(self._keep, range(self._log.partitions))):
                yield
        finally:
            await self._share.leave()

    async def _keep(self, partition: int) -> None:
        while True:
            try:
                checkpoint = await self._share.hold(partition)
                if checkpoint and await log_has(self._log, checkpoint):
                    announcer = Announcer(self._log, self._publisher, partition)
                    await announcer.start(self._keep_seconds)
                    if await self._catch_up(checkpoint, announcer):
                        await self._follow(checkpoint, announcer)
            except Unavailable as error:
                self._complain(error)
            except Exception:
                logger.exception("projection_failed", partition=partition)
                await asyncio.sleep(self._lease / 2)
            await asyncio.sleep(0.25)

    def _complain(self, error: Unavailable) -> None:
        """The cause goes by its type, since the message of Postgres can quote a row."""
        if time.monotonic() > self._complained + _COMPLAINT_SECONDS:
            self._complained, cause = time.monotonic(), type(error.__cause__ or error).__name__
            logger.warning("projection_waits", error=str(error), cause=cause)

    async def _catch_up(self, checkpoint: Checkpoint, announcer: Announcer) -> bool:
        """Announce what a rebuild projected in our absence, or what the stream would not take.

        False if the partition is no longer ours as it was.
        """
        if announcer.marked >= checkpoint.seq or announcer.failed_at:
            return True
        backlog = Backlog(self._log, self._database, checkpoint, announcer.marked)
        async with self._log.follow(checkpoint.partition, announcer.marked) as cursor:
            while announcer.marked < checkpoint.seq and not announcer.failed_at:
                await announcer.publish(await backlog.add(await cursor.take()))
                if backlog.moved:
                    await announcer.mark(backlog.reached)
                    await backlog.commit()
                if await self._share.hold(checkpoint.partition) != checkpoint:
                    return False
        return True

    async def _follow(self, checkpoint: Checkpoint, announcer: Announcer) -> None:
        """Until the partition is not ours, its checkpoint was moved, or changes are overdue."""
        batch = Batch(self._log, self._database, checkpoint, announcer.marked)
        held, load = time.monotonic(), _Load()
        committed = rows_since = -math.inf
        async with self._log.follow(checkpoint.partition, checkpoint.seq) as cursor:
            while True:
                messages = await _take(cursor, _due(batch, committed, rows_since))
                if not batch.has_rows:
                    rows_since = time.monotonic()
                await announcer.publish(await _add(batch, messages))
                now = time.monotonic()
                load.add(messages, now)
                if now >= _due(batch, committed, rows_since):
                    await announcer.mark(batch.reached)
                    if not await batch.commit():
                        return
                    committed = time.monotonic()
                if announcer.failed_at and now > announcer.failed_at + self._lease / 2:
                    return
                if now > held + self._lease / 3:
                    if await self._share.hold(checkpoint.partition) != batch.checkpoint:
                        return
                    held = now
                if not cursor.pending:
                    await asyncio.sleep(now + _GATHER_SECONDS * load.share - time.monotonic())


class _Load:
    """Counted in subjects, so that one fast conversation does not make an idle partition wait."""

    def __init__(self) -> None:
        self._subjects: set[str] = set()
        self._since, self._before = 0.0, 0.0

    def add(self, messages: list[Message], now: float) -> None:
        if now > self._since + 1:
            self._before = len(self._subjects) / (now - self._since)
            self._subjects, self._since = set(), now
        self._subjects.update(message.subject for message in messages)

    @property
    def share(self) -> float:
        return min(max(self._before, len(self._subjects)) / _BUSY_SUBJECTS, 1)


def _due(batch: Batch, committed: float, rows_since: float) -> float:
    if not batch.moved:
        return math.inf
    if not batch.has_rows:
        return committed + _CHECKPOINT_SECONDS
    return (committed if batch.has_outcome else rows_since) + _COMMIT_SECONDS


async def _add(batch: Batch, messages: list[Message]) -> list[changes.Packed]:
    made, size = [], max(_SLICE, math.ceil(len(messages) / _SLICES))
    for start in range(0, len(messages), size):
        if start:
            await asyncio.sleep(0)
        made += await batch.add(messages[start : start + size])
    return made


async def _take(cursor: Cursor, until: float) -> list[Message]:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None if until == math.inf else until - time.monotonic()):
            return await cursor.take()
    return []
