"""Keeping work off a partition whose log is behind Postgres, as after a power loss.

Such a log may have forgotten that a tool started. So nothing is appended between connecting to
NATS and comparing it with the checkpoints, nor after a mismatch until `turnlog rebuild` has run.
"""

import asyncio
import contextlib

import structlog

from turnlog.errors import Unavailable
from turnlog.log import codec, streams
from turnlog.log.log import Log
from turnlog.store import projection
from turnlog.store.database import Database
from turnlog.store.projection import Checkpoint

logger = structlog.get_logger()

_CHECK_SECONDS, _RETRY_SECONDS = 1.0, 0.25


async def log_has(log: Log, checkpoint: Checkpoint) -> bool:
    if not checkpoint.seq:
        return True
    message = await log.get(checkpoint.partition, seq=checkpoint.seq)
    if message:
        return codec.first_line(message.data) == checkpoint.stamp
    if not checkpoint.subject or await log.last_seq(checkpoint.partition) < checkpoint.seq:
        return False
    # A gap in the log is a loss, unless that record's conversation is erased.
    return bool(await log.of(streams.address_of(checkpoint.subject)).tombstone())


class Guard:
    def __init__(self, log: Log, database: Database) -> None:
        self._log, self._database = log, database
        self.halted: set[int] = set()
        # Comparisons count only for the connection on which they were made.
        self._checked = -1
        # The checkpoints as last read. They stand in for Postgres while it is away.
        self._known: list[Checkpoint] = []
        self._found: set[Checkpoint] = set()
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
        with contextlib.suppress(Unavailable):  # Runs go on without Postgres.
            self._known = await projection.checkpoints(self._database, timeout=1)
        trusted = self._found if connection == self._checked else set()
        self._found = {c for c in self._known if c in trusted or await log_has(self._log, c)}
        halted = {each.partition for each in self._known if each not in self._found}
        if self.halted - halted:
            logger.info("log_matches_postgres", partitions=sorted(self.halted - halted))
        if halted - self.halted:
            logger.error("log_behind_postgres", partitions=sorted(halted), fix="turnlog rebuild")
        self.halted, self._checked = halted, connection
        return not halted

    async def keep(self, settled: bool) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_SECONDS if settled else _RETRY_SECONDS):
                    await self._due.wait()
            self._due.clear()
            try:
                settled = await self.check()
            except Unavailable:
                settled = False
            except Exception:
                # If this loop ended, no work would be admitted after the next reconnect.
                logger.exception("log_check_failed")
