"""Writing a turn's frames to the log.

Cost is per record, so frames are packed: the first goes at once, then whatever has gathered, with
one record in flight. A record counts as stored when it comes back through the replica.
"""

import asyncio
import contextlib
from collections.abc import Awaitable

from turnlog import clock
from turnlog.core import frames
from turnlog.core.events import Frames
from turnlog.errors import TooLarge, TurnlogError
from turnlog.live.pacer import Pacer
from turnlog.live.replica import Replica

MAX_FRAME_BYTES = 32 << 20
MAX_TURN_BYTES = 256 << 20
# Past this, reading from the provider waits for the log.
_MAX_WAITING = 256 << 10


def too_large() -> TooLarge:
    return TooLarge(
        f"The model provider's response is larger than the limit of {MAX_TURN_BYTES} bytes, or of "
        f"{MAX_FRAME_BYTES} in one frame."
    )


class FrameWriter:
    """Its owner calls `on_change` after each change of the replica, and `nudge` now and then."""

    def __init__(self, replica: Replica, turn: int, pacer: Pacer) -> None:
        self._replica, self._turn, self._pacer = replica, turn, pacer
        self._splitter = frames.Splitter()
        self._waiting = bytearray()
        self._in_flight: Frames | None = None
        self._overdue: Frames | None = None
        self._due_at = 0.0
        self._landed = asyncio.Event()
        self._storing: asyncio.Task[None] | None = None
        self.count = 0
        self.size = 0

    @property
    def is_waiting(self) -> bool:
        """Whether the log, not the provider, is what holds things up."""
        return self._in_flight is not None

    def add(self, chunk: bytes) -> Awaitable[None] | None:
        if len(self._splitter.rest) > MAX_FRAME_BYTES or self.size + len(chunk) > MAX_TURN_BYTES:
            self._splitter.rest.clear()
            raise too_large()
        self._gather(chunk)
        return self._drain() if len(self._waiting) > _MAX_WAITING else None

    def offer(self, chunk: bytes) -> bool:
        """Take a chunk if there is nothing to await or refuse, since the pacer will send it."""
        gathered = len(self._waiting) + len(self._splitter.rest) + len(chunk)
        small = gathered <= _MAX_WAITING and self.size + len(chunk) <= MAX_TURN_BYTES
        if not (small and self.count and self._pacer.is_holding):
            return False
        self._gather(chunk)
        return True

    def _gather(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._pacer.chunks += 1
        first = not self._waiting
        self._waiting += self._splitter.feed(chunk)
        if first and self._waiting:
            self._due_at = self._pacer.due_at() if self.count else 0
            if self._in_flight is None:
                self._pacer.schedule(self._send, self._due_at)

    async def finish(self) -> None:
        """Store the rest, a last frame without its blank line included."""
        self._waiting += self._splitter.rest
        await self._drain()

    def on_change(self) -> None:
        if self._in_flight is None or self._replica.fold.frames < self.count:
            return
        self._in_flight = None
        self._landed.set()
        if self._waiting:
            self._pacer.schedule(self._send, self._due_at)

    async def nudge(self) -> bool:
        """Send again what was in flight at the last nudge too. False if the log has lost frames."""
        record, self._overdue = self._overdue, self._in_flight
        if record is None or record is not self._in_flight:
            return True
        try:
            await self._replica.sync()
            if record is self._in_flight:
                await self._replica.log.append_frames(record)
        except TurnlogError:
            return True
        return self._replica.fold.frames >= record.first

    def _send(self) -> None:
        if self._in_flight is not None or not self._waiting:
            return
        data = bytes(self._waiting)
        self._waiting.clear()
        self._in_flight = Frames(0, clock.now(), self._turn, self.count, data)
        self.count += len(frames.split(data))
        if not self._replica.log.send_frames(self._in_flight):
            self._storing = asyncio.create_task(self._store(self._in_flight))

    async def _store(self, record: Frames) -> None:
        with contextlib.suppress(TurnlogError):  # `nudge` comes back to it.
            await self._replica.log.append_frames(record)

    async def _drain(self) -> None:
        while self._in_flight is not None or self._waiting:
            self._landed.clear()
            self._send()
            await self._landed.wait()
