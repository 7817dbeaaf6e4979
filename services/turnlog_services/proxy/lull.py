"""Recording shares the event loop with the requests, so it begins in a gap between them."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

GAP_SECONDS, MAX_WAIT_SECONDS = 0.025, 1.0
# Between two starts, so that a backlog does not take the loop all at once.
_SPACING_SECONDS = 0.003


class Lull:
    """Nothing waits for a gap while `urgent` holds."""

    def __init__(self, urgent: Callable[[], bool]) -> None:
        self._urgent, self._line = urgent, asyncio.Lock()
        self._loop, self._at = asyncio.get_running_loop(), 0.0

    def disturb(self) -> None:
        self._at = self._loop.time() + GAP_SECONDS

    async def wait(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(MAX_WAIT_SECONDS), self._line:
                while not self._urgent():
                    await asyncio.sleep(max(self._at - self._loop.time(), _SPACING_SECONDS))
                    if self._at <= self._loop.time():
                        return
