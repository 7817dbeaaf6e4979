"""Writing tapes into the log, behind the program's back: nothing here holds up a request.

A conversation has one open turn, so its tapes are written one after the other. What a failure
leaves out comes back with the history in the program's next request.
"""

import asyncio
import secrets
from collections.abc import Mapping

import structlog

from turnlog.core.address import Address
from turnlog.core.sizes import has_more_values
from turnlog.errors import Invalid, TurnlogError
from turnlog.live.conversations import Conversations
from turnlog.live.pacer import Pacer
from turnlog.settings import Settings
from turnlog_services.proxy.answer import write_answer
from turnlog_services.proxy.asking import Asking, Caller
from turnlog_services.proxy.lull import Lull
from turnlog_services.proxy.tape import MAX_WAITING_BYTES, Room, Tape

logger = structlog.get_logger()

MAX_VALUES = 2 << 20
_CLOSING_SECONDS = 3


class Recorder:
    def __init__(self, conversations: Conversations, settings: Settings) -> None:
        self._conversations, self._settings = conversations, settings
        self._worker, self._room, self._pacer = secrets.token_hex(6), Room(), Pacer()
        self._lull = Lull(urgent=lambda: self._room.free < MAX_WAITING_BYTES / 2)
        self._last: dict[tuple[Address, str], asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def record(self, caller: Caller, headers: Mapping[bytes, bytes]) -> Tape | None:
        self._lull.disturb()
        tape = Tape(self._room, headers)
        if tape.lost:
            _complain(caller, "Too many requests are waiting to be recorded.")
            return None
        task = asyncio.create_task(self._in_turn(caller, tape, self._last.get(caller.line)))
        self._last[caller.line] = task
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return tape

    def is_recording(self, address: Address) -> bool:
        return any(each == address for each, _ in self._last)

    async def close(self) -> None:
        """A backlog is written for as long as it gets shorter."""
        while self._tasks:
            done, _ = await asyncio.wait(self._tasks, timeout=_CLOSING_SECONDS)
            if not done:
                break
        for task in self._tasks:
            task.cancel()

    async def _in_turn(self, caller: Caller, tape: Tape, before: asyncio.Task[None] | None) -> None:
        try:
            await self._lull.wait()
            if before:
                await asyncio.wait([before])
            await self._write(caller, tape)
        except TurnlogError as error:
            _complain(caller, tape.redact(str(error).encode(), is_error=True).decode())
        except Exception as error:
            # Its words may quote the request.
            _complain(caller, type(error).__name__)
        finally:
            tape.release()
            if self._last[caller.line] is asyncio.current_task():
                del self._last[caller.line]

    async def _write(self, caller: Caller, tape: Tape) -> None:
        body = await tape.request()
        if len(body) >= MAX_VALUES and await asyncio.to_thread(has_more_values, body, MAX_VALUES):
            raise Invalid(f"The request holds more than the limit of {MAX_VALUES} JSON values.")
        async with self._conversations.hold(caller.address) as replica:
            turn = await Asking(replica, caller, body, self._worker, self._settings).write()
            del body
            await write_answer(replica, turn, tape, self._pacer, self._settings)


def _complain(caller: Caller, cause: str) -> None:
    where = {"tenant": caller.address.tenant, "conversation": caller.address.conversation}
    logger.warning("not_recorded", **where, cause=cause)
