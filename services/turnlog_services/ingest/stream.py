"""Reading one response into the log, until it ends, stalls, or its turn is ended from elsewhere."""

import asyncio
import time

from msgspec.structs import replace

from turnlog.core import files
from turnlog.core.assembly import Ending
from turnlog.errors import NotFound, TooLarge
from turnlog.live.frames import FrameWriter
from turnlog.live.pacer import Pacer
from turnlog.live.replica import Replica
from turnlog.providers import ProviderError
from turnlog.providers.failures import CUT, failed
from turnlog.providers.transport import Endpoint

_TICK = 0.5
# Pings keep a connection alive that brings nothing. They are believed this many times as long.
_PING_FACTOR = 5
# After a response's terminal event, how long a provider may take to close it.
_CLOSING_SECONDS = 2


class TurnStream:
    def __init__(
        self, replica: Replica, turn: int, worker: str, idle_seconds: float, pacer: Pacer
    ) -> None:
        self._replica, self._turn, self._worker, self._idle = replica, turn, worker, idle_seconds
        self._writer = FrameWriter(replica, turn, pacer)
        # Expiring `_reading` closes the provider's connection. `_holding` gives up the turn too.
        self._holding, self._reading = asyncio.timeout(None), asyncio.timeout(None)
        self._is_reading = False

    @property
    def frames(self) -> int:
        return self._writer.count

    def _is_ours(self) -> bool:
        turn = self._replica.conversation.open_turn
        return turn is not None and turn.turn == self._turn and turn.worker == self._worker

    async def read(self, endpoint: Endpoint, body: bytes) -> Ending | None:
        """How the turn ended, once all its frames are stored. None if it is no longer ours."""
        if not self._is_ours():
            return None
        keeper = asyncio.create_task(self._keep())
        try:
            async with self._holding:
                self._replica.listeners[self._on_change] = None
                trouble = await self._read(endpoint, body)
                await self._writer.finish()
        except TimeoutError:
            return None
        finally:
            self._replica.listeners.pop(self._on_change, None)
            keeper.cancel()
        if not self._is_ours():
            return None
        ending = self._replica.fold.ending()
        # A response that reached its end, or named its own error, outranks the connection's fate.
        return (
            trouble
            if trouble and ending.status == "failed" and not self._said_why(ending)
            else ending
        )

    def _said_why(self, ending: Ending) -> bool:
        return bool(self.frames and ending.detail and ending.error != CUT)

    async def _read(self, endpoint: Endpoint, body: bytes) -> Ending | None:
        named = files.marked_in(body)
        try:
            body = files.fill(body, await self._replica.log.files.get(named)) if named else body
            async with self._reading:
                self._is_reading = True
                await endpoint.stream(body, self._writer.add, self._writer.offer)
        except ProviderError as error:
            blameless = error.ending.blame == "files" and not named
            return replace(error.ending, blame=None) if blameless else error.ending
        except NotFound as error:
            return replace(failed("An attached file is lost.", str(error)), blame="files")
        except TooLarge as error:
            return failed(str(error), retryable=False)
        except TimeoutError:
            return failed(
                f"The model provider stalled: its answer stopped for over {self._idle:g} s."
            )
        finally:
            self._is_reading = False
        return None

    def _on_change(self) -> None:
        if self._is_ours():
            self._writer.on_change()
        else:
            _expire(self._holding)

    async def _keep(self) -> None:
        size = content = 0
        heard = grew = time.monotonic()
        # A library can swallow this task's cancellation.
        while self._on_change in self._replica.listeners:
            await asyncio.sleep(min(_TICK, self._idle / 2))
            if not await self._writer.nudge():
                _expire(self._holding)
            if not (self._is_reading and self._is_ours()):
                continue
            now, blocks = time.monotonic(), self._replica.conversation.blocks[self._turn].values()
            if size != self._writer.size or self._writer.is_waiting:
                size, heard = self._writer.size, now
            if content != (content := sum(1 + len(block.growth.buffer) for block in blocks)):
                grew = now
            over = now - grew > _CLOSING_SECONDS and self._replica.fold.ending().status != "failed"
            if over or now - heard > self._idle or now - grew > self._idle * _PING_FACTOR:
                _expire(self._reading)


def _expire(timeout: asyncio.Timeout) -> None:
    if not timeout.expired():
        timeout.reschedule(0)
