"""Sharing fairly among tenants: a tool's limit on concurrency, and the event loop."""

import asyncio
from collections import deque


class Permits:
    """A semaphore at which tenants take turns, so that one's queue does not hold up another."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    async def acquire(self, tenant: str) -> None:
        if self._free:
            self._free -= 1
            return
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(tenant, deque()).append(granted)
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self.release()
            raise

    async def enter(self, tenant: str) -> None:
        """Hold one for a single pass of the loop. That bounds what starts in a pass.

        So passes stay short in a flood, and what does not wait here is soon done.
        """
        await self.acquire(tenant)
        asyncio.get_running_loop().call_soon(self.release)

    def release(self) -> None:
        while self._waiting:
            tenant = next(iter(self._waiting))
            queue = self._waiting.pop(tenant)
            granted = queue.popleft()
            if queue:
                self._waiting[tenant] = queue
            if not granted.cancelled():
                granted.set_result(None)
                return
        self._free += 1
