"""Finishing the erasures of the partitions that this process projects.

A tombstone's row is the work order, and stays open until all is overwritten. So a crash loses
nothing, and no record goes before the projector has passed it.
"""

import asyncio
import contextlib

import structlog

from turnlog.core.address import Address
from turnlog.core.events import Erased
from turnlog.errors import Unavailable
from turnlog.live.replica import Sources
from turnlog.log import changes
from turnlog.log.bookmarks import Bookmark
from turnlog.log.erasure import wipe
from turnlog.store import erasures
from turnlog.tasks import end

logger = structlog.get_logger()

WRITER = "eraser"
_INTERVAL, _RETRY_SECONDS = 0.5, 1
# So that a long conversation holds up no other.
_AT_ONCE = 4
_PAGE = 200


class Eraser:
    def __init__(self, sources: Sources, holder: str) -> None:
        self._sources, self._holder = sources, holder
        self._wiping: dict[Address, asyncio.Task[None]] = {}
        # Those that could not be finished just now. They must not keep the others waiting.
        self._resting: set[Address] = set()
        self._freed = asyncio.Event()

    async def keep(self) -> None:
        try:
            while True:
                self._freed.clear()
                try:
                    await self._begin_wiping()
                    await self._bury_forks()
                except Unavailable:
                    pass
                except Exception:
                    logger.exception("erasure_failed")
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_INTERVAL):
                        await self._freed.wait()
        finally:
            await end(self._wiping.values())

    async def _bury_forks(self) -> None:
        log, database = self._sources.log, self._sources.database
        for address, original in (await erasures.orphans(database, self._holder, _PAGE)).items():
            assert original.erased
            self._sources.admit(log.of(address).partition)
            await log.of(address).bury(WRITER, Erased(original.erased.by))

    async def _begin_wiping(self) -> None:
        if free := _AT_ONCE - len(self._wiping):
            skip = {*self._wiping, *self._resting}
            due = await erasures.unwiped(self._sources.database, self._holder, skip, free)
            for address, seq in due.items():
                self._wiping[address] = asyncio.create_task(self._see_through(address, seq))

    async def _see_through(self, address: Address, seq: int) -> None:
        done = False
        try:
            done = await self._wipe(address, seq)
        except Unavailable:
            pass
        except Exception:
            logger.exception(
                "erasure_failed", tenant=address.tenant, conversation=address.conversation
            )
        finally:
            del self._wiping[address]
            self._freed.set()
        if not done:
            self._resting.add(address)
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._resting.discard, address)

    async def _wipe(self, address: Address, seq: int) -> bool:
        log, own = self._sources.log, self._sources.log.of(address)
        self._sources.admit(own.partition)
        if (tombstone := await own.tombstone()) is None:
            return False  # The log has lost it, and `turnlog rebuild` puts it back.
        # Until the changes have passed the tombstone, earlier ones may still be published.
        announced = await Bookmark(log, changes.READER, own.partition).read() >= tombstone.seq
        await wipe(log, address, tombstone.seq, seq)
        if announced:
            await erasures.finish(self._sources.database, address, seq)
        return announced
