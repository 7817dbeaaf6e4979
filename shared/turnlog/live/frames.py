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
from turnlog.errors import TooLarge, TurnlogError, Unavailable
from turnlog.live.replica import Replica

MAX_FRAME_BYTES = 32 << 20
MAX_TURN_BYTES = 256 << 20
# Past this, reading from the provider waits for the log.
_MAX_WAITING = 256 << 10


class FrameWriter:
    """Its owner calls `on_change` after each change of the replica, and `nudge` now and then."""

    def __init__(self, replica: Replica, turn: int) -> None:
        self._replica, self._turn = replica, turn
        self._splitter = frames.Splitter()
        self._waiting = bytearray()
        self._in_flight: Frames | None = None
        self._overdue: Frames | None = None
        self._sending: asyncio.Task[None] | None = None
        self._landed = asyncio.Event()
        self.count = 0
        self.size = 0

    @property
    def is_waiting(self) -> bool:
        """Whether the log, not the provider, is what holds things up."""
        return self._in_flight is not None

    def add(self, chunk: bytes) -> Awaitable[None] | None:
        self.size += len(chunk)
        if len(self._splitter.rest) > MAX_FRAME_BYTES or self.size > MAX_TURN_BYTES:
            self._splitter.rest.clear()
            raise TooLarge("The model provider's response is larger than the limit.")
        self._waiting += self._splitter.feed(chunk)
        if self._in_flight is None:
            return self._send(self._pack()) if self._waiting else None
        return self._drain() if len(self._waiting) > _MAX_WAITING else None

    async def finish(self) -> None:
        """Store the rest, a last frame without its blank line included."""
        self._waiting += self._splitter.rest
        if self._in_flight is None and self._waiting:
            await self._send(self._pack())
        await self._drain()

    def on_change(self) -> None:
        if self._in_flight is None or self._replica.fold.frames < self.count:
            return
        self._in_flight = None
        if self._waiting:
            self._sending = asyncio.create_task(self._send(self._pack()))
        else:
            self._landed.set()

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

    def _pack(self) -> Frames:
        data = bytes(self._waiting)
        self._waiting.clear()
        self._in_flight = Frames(0, clock.now(), self._turn, self.count, data)
        self.count += len(frames.split(data))
        return self._in_flight

    async def _send(self, record: Frames) -> None:
        with contextlib.suppress(Unavailable):  # `nudge` comes back to it.
            await self._replica.log.send_frames(record)

    async def _drain(self) -> None:
        while self._in_flight is not None:
            self._landed.clear()
            await self._landed.wait()
