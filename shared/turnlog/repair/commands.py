"""`verify` and `rebuild`. Neither announces anything, and both can run beside the services."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator

from turnlog.core.address import Address
from turnlog.errors import Conflict, NotFound, Unavailable
from turnlog.live.batch import Batch
from turnlog.live.guard import log_has
from turnlog.log.log import Log
from turnlog.repair import restored
from turnlog.repair.report import Progress, Report
from turnlog.repair.survey import Job, Survey
from turnlog.store import comparison, erasures, projection
from turnlog.store.database import Database
from turnlog.store.projection import Checkpoint

_REBUILD_LOCK = 0x7475726F
# If a rebuild dies, the projector has its partition back after this long.
_LEASE_SECONDS = 5
# A checkpoint that stays behind the log and stands still for this long has no projector.
STALL_SECONDS = 10.0


def _quietly(step: str, done: int, total: int) -> None:
    pass


async def verify(log: Log, database: Database, progress: Progress = _quietly) -> Report:
    """Compare every row with the log as of the row's checkpoint. Nothing is written."""
    job = Job(log, database, None, progress, Report())
    lags = await asyncio.gather(*(_lag(job, partition) for partition in job.partitions))
    job.report.unprojected = sum(lags)
    for partition in job.partitions:
        at, until = await _checkpoint(job, partition), None
        last = await log.last_seq(partition)
        if not await log_has(log, at):
            job.report.log_behind.append(partition)
            until = last
        async with Survey.open(job, partition, min(at.seq, last)) as survey:
            await survey.compare(mend=False, until=until)
    return job.report


async def rebuild(
    log: Log, database: Database, only: Address | None = None, progress: Progress = _quietly
) -> Report:
    """Make the rows, or those of one conversation, equal to the log as it is now."""
    job = Job(log, database, only, progress, Report())
    await database.migrate()
    async with _alone(database):
        for partition in job.partitions:
            at = await _checkpoint(job, partition)
            if await log_has(log, at):
                async with Survey.open(job, partition, at.seq) as survey:
                    await survey.compare(mend=True)
            else:
                job.report.log_behind.append(partition)
                await restored.reconcile(job._replace(only=None), partition)
            await _catch_up(job, partition)
            if not only:
                # A copy of the log can match the checkpoint, and be from before an overwrite.
                await erasures.reopen(database, partition)
    if only and not (job.report.conversations or await log.of(only).last_seq()):
        raise NotFound(f"There is no conversation {only.conversation!r} in {only.tenant!r}.")
    return job.report


@contextlib.asynccontextmanager
async def _alone(database: Database) -> AsyncIterator[None]:
    async with database.connection(None) as connection, connection.transaction():
        if not await connection.fetchval("select pg_try_advisory_xact_lock($1)", _REBUILD_LOCK):
            raise Conflict("Another rebuild is running.")
        yield


async def _checkpoint(job: Job, partition: int) -> Checkpoint:
    async with job.database.connection() as connection:
        return await comparison.checkpoint(connection, partition)


async def _lag(job: Job, partition: int) -> int:
    """How far short of the log's present end the projector stops."""
    end, seq, moved = (await job.log.last(partition)).seq, -1, 0.0
    while (at := await _checkpoint(job, partition)).seq < end:
        if at.seq != seq:
            seq, moved = at.seq, time.monotonic()
        elif time.monotonic() > moved + STALL_SECONDS:
            return end - seq
        job.progress(f"Waiting for partition {partition}", seq, end)
        await asyncio.sleep(0.1)
    return 0


async def _catch_up(job: Job, partition: int) -> None:
    """Wait for the partition's projector to reach the log's end, or stand in if it has none."""
    end, holder = (await job.log.last(partition)).seq, f"rebuild-{secrets.token_hex(6)}"
    step = f"Projecting partition {partition}"

    async def hold() -> Checkpoint | None:
        return await projection.hold(job.database, partition, holder, _LEASE_SECONDS)

    at = await _checkpoint(job, partition)
    job.report.projected += max(end - at.seq, 0)
    try:
        while at.seq < end:
            if held := await hold():
                batch = Batch(job.log, job.database, held)
                async with job.log.follow(partition, held.seq) as cursor:
                    while batch.checkpoint.seq < end and await hold() == batch.checkpoint:
                        await batch.add(await cursor.take())
                        await batch.commit()
                        job.progress(step, min(batch.checkpoint.seq, end), end)
            else:
                await asyncio.sleep(0.1)
            at = await _checkpoint(job, partition)
            job.progress(step, min(at.seq, end), end)
    finally:
        with contextlib.suppress(Unavailable):
            await projection.release(job.database, holder)
