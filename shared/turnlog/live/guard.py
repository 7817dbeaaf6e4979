"""Keeping work off a partition whose log is behind Postgres, as after a power loss.

Such a log may have forgotten that a tool started. So nothing is appended between connecting to
NATS and comparing it with the checkpoints, nor after a mismatch until `turnlog rebuild` has run.
"""

import asyncio
import contextlib

import structlog

from turnlog.errors import Unavailable
from turnlog.log import codec
from turnlog.log.log import Log
from turnlog.store import projection
from turnlog.store.database import Database
from turnlog.store.projection import Checkpoint

logger = structlog.get_logger()


async def log_has(log: Log, checkpoint: Checkpoint) -> bool:
    if not checkpoint.seq:
        return True
    message = await log.get(checkpoint.partition, seq=checkpoint.seq)
    return message is not None and codec.first_line(message.data) == checkpoint.stamp


class Guard:
    def __init__(self, log: Log, database: Database) -> None:
        self._log, self._database = log, database
        self.halted: set[int] = set()
        # Comparisons count only for the connection on which they were made.
        self._checked = -1
        self._due = asyncio.Event()
        log.broker.on_reconnect.append(self._due.set)

    @property
    def _connection(self) -> int:
        return int(self._log.broker.nc.stats["reconnects"])

    def admit(self, partition: int) -> None:
        if partition in self.halted:
            raise Unavailable(
                f"Partition {partition} of the log is behind Postgres, as after a power loss, "
                "and takes no work until `turnlog rebuild` has run."
            )
        if self._checked != self._connection:
            raise Unavailable("NATS has just reconnected.")

    async def check(self) -> bool:
        """Compare now. Returns whether that settled it, or should be repeated."""
        connection = self._connection
        try:
            checkpoints = await projection.checkpoints(self._database, timeout=1)
        except Unavailable:
            # Runs go on without Postgres.
            self._checked = connection
            return False
        halted = {each.partition for each in checkpoints if not await log_has(self._log, each)}
        if halted - self.halted:
            logger.error("log_behind_postgres", partitions=sorted(halted), fix="turnlog rebuild")
        self.halted, self._checked = halted, connection
        return not halted

    async def keep(self, settled: bool) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._due.wait(), None if settled else 0.25)
            self._due.clear()
            try:
                settled = await self.check()
            except Unavailable:
                settled = False
