"""Writing a tape's response into its open turn, and ending the turn."""

import asyncio
import re
from functools import partial

from turnlog.core import frames, proxied
from turnlog.core.assembly import Ending
from turnlog.errors import TooLarge, Unavailable
from turnlog.live.frames import MAX_FRAME_BYTES, FrameWriter, too_large
from turnlog.live.pacer import Pacer
from turnlog.live.replica import Replica
from turnlog.providers.failures import CUT, failed, refused
from turnlog.providers.transport import MAX_ERROR_BODY
from turnlog.settings import Settings
from turnlog_services.proxy.tape import Tape, Unreadable

WRITER = "proxy"
# How long a recording waits for NATS to come back.
PATIENCE = 30.0
_TICK = 0.5
_ERROR = re.compile(
    rb'"error"\s*:\s*[{"]|"type"\s*:\s*"error"|^(event: ?error|error:)', re.MULTILINE
)
_UNRECORDED = "The model's answer went to the program, but could not be recorded."


def _is_open(replica: Replica, number: int) -> bool:
    turn = replica.conversation.open_turn
    return turn is not None and turn.turn == number


async def write_answer(
    replica: Replica, turn: int, tape: Tape, pacer: Pacer, settings: Settings
) -> None:
    writer = FrameWriter(replica, turn, pacer)
    copying = asyncio.create_task(_copy(tape, writer))
    keeping = asyncio.create_task(_keep(replica, turn, writer, settings.lease_seconds))
    replica.listeners[writer.on_change] = None
    try:
        await asyncio.wait([copying, keeping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        del replica.listeners[writer.on_change]
        copying.cancel()
        keeping.cancel()
    if not copying.done():
        return keeping.result()
    if not _is_open(replica, turn):
        return None
    ending: Ending | None = replica.fold.ending()
    # A response that reached its end, or named its own error, outranks the connection's fate.
    if ending and ending.error == CUT:
        ending = copying.result() or (None if tape.hung_up else tape.trouble or ending)
    seconds = settings.proxy_result_seconds
    end = partial(proxied.end_turn, turn=turn, ending=ending, frames=writer.count, seconds=seconds)
    await replica.execute(WRITER, end, PATIENCE)
    return None


async def _copy(tape: Tape, writer: FrameWriter) -> Ending | None:
    """Returns an error that is not in the frames."""
    splitter, error, trouble = frames.Splitter(), b"", None

    async def add(data: bytes) -> None:
        if b"error" in data:
            parts = frames.split(data)
            data = b"".join(tape.redact(part, is_error=bool(_ERROR.search(part))) for part in parts)
        if data and (waiting := writer.add(tape.redact(data))):
            await waiting

    try:
        async for chunk in tape.response():
            if tape.status >= 300:
                error += chunk[: MAX_ERROR_BODY - len(error)]
            elif len(splitter.rest) > MAX_FRAME_BYTES:
                raise too_large()
            else:
                # Whole frames, since a key may be split between chunks.
                await add(splitter.feed(chunk))
        await add(bytes(splitter.rest))
    except (TooLarge, Unreadable) as cause:
        trouble = failed(_UNRECORDED, str(cause))
    await writer.finish()
    if tape.status >= 300:
        return refused(tape.status, tape.redact(error, is_error=True).decode(errors="replace"))
    return trouble


async def _keep(replica: Replica, turn: int, writer: FrameWriter, lease: float) -> None:
    """Renew the hold, until the turn is ended from elsewhere."""
    loop = asyncio.get_running_loop()
    renewed = loop.time()
    while True:
        await asyncio.sleep(min(_TICK, lease / 6))
        if not _is_open(replica, turn):
            return
        if not await writer.nudge():
            raise Unavailable("The log has lost frames of the answer.")
        if loop.time() > renewed + lease / 3:
            renewed = loop.time()
            await replica.execute(WRITER, partial(proxied.hold, turn=turn, seconds=lease), PATIENCE)
