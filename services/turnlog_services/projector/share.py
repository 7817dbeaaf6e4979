"""One projector's share of the partitions."""

import asyncio
import contextlib

import structlog

from turnlog.errors import Unavailable
from turnlog.log.broker import Broker
from turnlog.store import projection, roster
from turnlog.store.database import Database
from turnlog.store.projection import Checkpoint

logger = structlog.get_logger()


class Share:
    """The partitions are dealt out in turn to the projectors that are running."""

    def __init__(self, broker: Broker, database: Database, holder: str, lease: float) -> None:
        self._broker, self._database, self._holder, self._lease = broker, database, holder, lease
        self._running = [holder]
        self._held: set[int] = set()

    async def hold(self, partition: int) -> Checkpoint | None:
        """Take or keep it for a lease. None if it is another's, or is theirs from now on."""
        is_ours = self._running[partition % len(self._running)] == self._holder
        if is_ours and self._broker.nc.is_connected:
            self._held.add(partition)
            return await projection.hold(self._database, partition, self._holder, self._lease)
        if partition in self._held:
            await roster.hand_over(self._database, self._holder, partition)
            self._held.discard(partition)
        return None

    async def attend(self) -> None:
        # Without NATS we are of no use, and the others have to do our share.
        if self._broker.nc.is_connected:
            with contextlib.suppress(Unavailable):
                self._running = await roster.attend(self._database, self._holder, self._lease)

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(min(self._lease / 4, 1))
            try:
                await self.attend()
            except Exception:
                # If this loop ended, we would never take over another's share.
                logger.exception("roster_failed")

    async def leave(self) -> None:
        with contextlib.suppress(Unavailable):
            await projection.release(self._database, self._holder)
            await roster.leave(self._database, self._holder)
