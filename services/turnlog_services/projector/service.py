"""Following the partitions. One projector holds each, and the checkpoint keeps that honest."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

import structlog

from turnlog.errors import Unavailable
from turnlog.live.batch import Batch
from turnlog.live.guard import log_has
from turnlog.log.log import Log
from turnlog.store import projection
from turnlog.store.database import Database
from turnlog.store.projection import Checkpoint

logger = structlog.get_logger()

# The least time between commits. A commit costs more than a run's rows, so they are shared.
_COMMIT_SECONDS = 0.1
# While only text is streaming there are no rows to write, and the checkpoint can wait.
_CHECKPOINT_SECONDS = 1.0


class Projector:
    def __init__(self, log: Log, database: Database, holder: str, lease: float) -> None:
        self._log, self._database, self._holder, self._lease = log, database, holder, lease

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(self._keep(each)) for each in range(self._log.partitions)]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            with contextlib.suppress(Unavailable):
                await projection.release(self._database, self._holder)

    async def _keep(self, partition: int) -> None:
        while True:
            try:
                checkpoint = await self._hold(partition)
                if checkpoint and await log_has(self._log, checkpoint):
                    await self._follow(checkpoint)
            except Unavailable:
                pass
            except Exception:
                logger.exception("projection_failed", partition=partition)
                await asyncio.sleep(self._lease / 2)
            await asyncio.sleep(0.25)

    async def _hold(self, partition: int) -> Checkpoint | None:
        return await projection.hold(self._database, partition, self._holder, self._lease)

    async def _commit(self, batch: Batch) -> bool:
        """The one step that a rebuild does not share, and so the place to tell others of a change.

        A dropped schema sends the checkpoint back to zero, so it cannot say what they were told.
        """
        return await batch.commit()

    async def _follow(self, checkpoint: Checkpoint) -> None:
        """Until the partition is no longer ours, or someone else has moved its checkpoint."""
        batch = Batch(self._log, self._database, checkpoint)
        held = committed = time.monotonic()
        async with self._log.follow(checkpoint.partition, checkpoint.seq) as cursor:
            while True:
                await batch.add(await cursor.take())
                now = time.monotonic()
                if batch.has_rows or (batch.moved and now > committed + _CHECKPOINT_SECONDS):
                    if not await self._commit(batch):
                        return
                    committed = now
                if now > held + self._lease / 3:
                    if await self._hold(checkpoint.partition) != batch.checkpoint:
                        return
                    held = now
                if not cursor.pending:
                    await asyncio.sleep(_COMMIT_SECONDS)
