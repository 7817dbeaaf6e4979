"""Large updates on their way to viewers, within a bound on the memory that they take."""

import asyncio
import contextlib
from typing import NamedTuple

from litestar.types import Send

# The server copies what it is given, and keeps it for as long as a viewer does not read.
PIECE_BYTES = 64 << 10
MAX_UNSENT_BYTES = 256 << 20


class _Update(NamedTuple):
    body: bytes
    senders: set[asyncio.Timeout]


class Unsent:
    def __init__(self) -> None:
        # Viewers of equal updates share one. Those that were read longest ago come first.
        self._updates: dict[bytes, _Update] = {}
        self.size = 0

    def share(self, body: bytes) -> bytes:
        """The one to keep, and to `send` at once."""
        return self._updates[body].body if body in self._updates else body

    async def send(self, body: bytes, send: Send) -> bool:
        """False if the viewer was given up to make room. It resumes from its last whole update."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as sender:
                update = self._hold(body, sender)
                try:
                    for start in range(0, len(body), PIECE_BYTES):
                        piece = body[start : start + PIECE_BYTES]
                        await send({"type": "http.response.body", "body": piece, "more_body": True})
                        if self._updates.get(body) is update:
                            self._updates[body] = self._updates.pop(body)
                finally:
                    update.senders.discard(sender)
                    if not update.senders:
                        self._drop(update)
            return True
        return False

    def _hold(self, body: bytes, sender: asyncio.Timeout) -> _Update:
        if body not in self._updates:
            while self._updates and self.size + len(body) > MAX_UNSENT_BYTES:
                self._drop(next(iter(self._updates.values())))
            self._updates[body] = _Update(body, set())
            self.size += len(body)
        self._updates[body].senders.add(sender)
        return self._updates[body]

    def _drop(self, update: _Update) -> None:
        if self._updates.get(update.body) is update:
            del self._updates[update.body]
            self.size -= len(update.body)
            for sender in update.senders:
                sender.reschedule(0)
