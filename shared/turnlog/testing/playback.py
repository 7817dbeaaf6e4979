"""Plays the steps of a reply onto a connection."""

import asyncio
import json
from collections.abc import Awaitable, Callable

from aiohttp import web

from turnlog.testing.formats.whole import whole
from turnlog.testing.formats.wire import Wire
from turnlog.testing.script import Cut, ErrorFrame, Raw, Sleep, Stall, Wait
from turnlog.testing.steps import Close, Delta, Open, Step


async def play(wire: Wire, steps: list[Step], http: web.Request) -> web.StreamResponse:
    response = web.StreamResponse(
        headers={"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}
    )

    async def send(data: bytes) -> None:
        if data:
            wire.request.writes.append(data)
            await response.write(data)

    try:
        await response.prepare(http)
        if await _perform(wire, steps, send):
            await response.write_eof()
        elif http.transport:
            # Unlike abort, this first delivers what was written.
            http.transport.close()
    except ConnectionError:
        wire.request.closed.set()
    return response


async def play_whole(wire: Wire, steps: list[Step], http: web.Request) -> web.StreamResponse:
    """Without a stream, nothing is sent until the reply is over, and an error is its status."""
    frames: list[bytes] = []

    async def gather(data: bytes) -> None:
        frames.append(data)

    if not await _perform(wire, steps, gather):
        if http.transport:
            http.transport.close()
        return web.Response()
    status, body = 200, b"".join(frames)
    if error := next((step for step in steps if isinstance(step, ErrorFrame)), None):
        status, body = error.status, json.dumps(wire.error(error)).encode()
    elif _is_framed(wire, steps):
        body = json.dumps(whole(wire.name, body)).encode()
    wire.request.writes.append(body)
    return web.Response(status=status, body=body, content_type="application/json")


def _is_framed(wire: Wire, steps: list[Step]) -> bool:
    return bool(wire.blocks) or not any(isinstance(step, Raw) for step in steps)


async def _perform(wire: Wire, steps: list[Step], send: Callable[[bytes], Awaitable[None]]) -> bool:
    """Returns whether the body is to end properly."""
    framed = _is_framed(wire, steps)
    if framed:
        await send(wire.start())
    for step in steps:
        match step:
            case Delta(block, text):
                await send(wire.delta(block, text))
            case Open(block):
                await send(wire.open(block))
            case Close(block):
                await send(wire.close(block))
            case Raw(data):
                await send(data)
            case Sleep(seconds):
                await asyncio.sleep(seconds)
            case Wait(event):
                await event.wait()
            case Stall(pings):
                while pings:
                    await asyncio.sleep(pings)
                    await send(wire.ping)
                await asyncio.Event().wait()
            case ErrorFrame():
                await send(wire.fail(step))
                return True
            case Cut():
                return False
    if framed:
        await send(wire.finish())
    return True
