"""Publishing a partition's changes, and keeping its bookmark of how far that has got."""

import contextlib
import time
from collections.abc import Iterator

import structlog

from turnlog.errors import Unavailable
from turnlog.log import changes
from turnlog.log.bookmarks import Bookmark
from turnlog.log.changes import Packed, Publisher
from turnlog.log.log import Log
from turnlog.store.projection import Checkpoint

logger = structlog.get_logger()


class Announcer:
    """After a failure it does nothing more, so the bookmark stays where the next one has to go on.

    The rows do not wait for it: approvals must be found and must expire while the stream is full.
    """

    def __init__(self, log: Log, publisher: Publisher, partition: int) -> None:
        self._log, self._publisher, self._partition = log, publisher, partition
        self._bookmark = Bookmark(log, changes.READER, partition)
        self.failed_at: float | None = None

    @property
    def marked(self) -> int:
        return self._bookmark.seq

    @contextlib.contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            self.failed_at = time.monotonic()
            if self._log.broker.nc.is_connected:
                logger.warning("changes_held_back", partition=self._partition, error=str(error))

    async def start(self, keep_seconds: float) -> None:
        with self._trying():
            await changes.ensure(self._log.broker, keep_seconds)
            await self._bookmark.read()

    async def publish(self, packed: list[Packed]) -> None:
        if packed and self.failed_at is None:
            with self._trying():
                await self._publisher.publish(packed)

    async def mark(self, reached: Checkpoint) -> None:
        """If we die before this, the changes are published again, under the same ids."""
        if self.failed_at is None:
            with self._trying():
                await self._bookmark.move(reached.seq, reached.stamp)
