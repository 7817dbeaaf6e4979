"""Sending a watch as server-sent events."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

import msgspec
from litestar import Response
from litestar.types import Receive, Scope, Send

from turnlog.core.conversation import Conversation
from turnlog.core.view import Update
from turnlog.live.watch import Watch
from turnlog_services.gateway.unsent import PIECE_BYTES, Unsent

_KEEPALIVE_SECONDS = 15
# With more viewers than this, their large updates must pass through `Unsent` one by one.
_FEW_LISTENERS = 8
_HEADERS = {
    b"content-type": b"text/event-stream",
    b"cache-control": b"no-store",
    b"x-accel-buffering": b"no",
}
_EXPIRED = "The token has expired. The run goes on: reconnect with a new one."
_CLOSING = "The gateway is shutting down. The run goes on: reconnect."
_ERASED = "The conversation was erased."
_encode = msgspec.json.Encoder().encode


def update_event(update: Update) -> bytes:
    return b"id: %d\ndata: %b\n\n" % (update.seq, _encode(update))


def _next_event(watch: Watch) -> bytes:
    return watch.take_as(update_event)


class Streams:
    """The open streams of a gateway."""

    def __init__(self) -> None:
        self.open: set[EventStream] = set()
        self.unsent = Unsent()
        self.closing = False
        # Those that were pushed an update in this pass of the loop.
        self.pushed: set[EventStream] = set()

    async def keep_alive(self) -> None:
        """Proxies cut connections that stay silent."""
        while True:
            await asyncio.sleep(_KEEPALIVE_SECONDS)
            for stream in self.open:
                stream.wake()

    def close(self) -> None:
        """Viewers resume from their cursor, on whichever gateway is there."""
        self.closing = True
        for stream in self.open:
            stream.wake()


class EventStream(Response[Any]):
    """It ends once `until` holds, or is `cut` with its conversation, token or gateway."""

    def __init__(
        self,
        streams: Streams,
        watching: AbstractAsyncContextManager[Watch],
        expires_at: float,
        *,
        until: Callable[[Conversation], bool] = lambda _: False,
        render: Callable[[Watch], bytes] = _next_event,
        cut: Callable[[str], bytes] = lambda why: b"",
        headers: Sequence[tuple[bytes, bytes]] = (),
    ) -> None:
        self._streams, self._watching, self._expires_at = streams, watching, expires_at
        self._until, self._render, self._cut = until, render, cut
        self._headers = list((_HEADERS | dict(headers)).items())
        self._unpushed: tuple[bytes, bool] | None = None

    def to_asgi_response(self, *args: Any, **kwargs: Any) -> Any:
        return self._send_events

    def _next(self, watch: Watch) -> tuple[bytes, bool]:
        """What to send, and whether more follows."""
        c = watch.replica.conversation
        why = _ERASED if c.head.erased else None if time.time() < self._expires_at else _EXPIRED
        body = self._render(watch) if watch.behind and not why else b":\n\n"
        if why := why or (_CLOSING if self._streams.closing else None):
            return body + self._cut(why), False
        return body, not self._until(c)

    def _push(self, watch: Watch, send: Send) -> bool:
        """Send an update without waking the task, which costs as much as making it.

        Only once in a pass of the loop, so that a backlog of records still becomes one update.
        """
        pushed = self._streams.pushed
        if self in pushed or len(watch.replica.listeners) > _FEW_LISTENERS:
            return False
        if not pushed:
            asyncio.get_running_loop().call_soon(pushed.clear)
        pushed.add(self)
        body, more = self._next(watch)
        if more and len(body) <= PIECE_BYTES:
            sending = send({"type": "http.response.body", "body": body, "more_body": True})
            steps = sending.__await__()
            if next(steps, True) is True:
                return True
            # The viewer is not reading. uvicorn waits for that before it writes anything.
            steps.close()
        self._unpushed = body, more
        return False

    async def _send_events(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A refusal to watch is raised before the response starts, and is answered like any other.
        async with self._watching as watch:
            self.wake, push = watch.wake, partial(self._push, watch, send)
            hung_up = asyncio.create_task(_until_disconnect(receive))
            hung_up.add_done_callback(lambda _: watch.wake())
            self._streams.open.add(self)
            try:
                await send({"type": "http.response.start", "status": 200, "headers": self._headers})
                while not hung_up.done():
                    (body, more), self._unpushed = self._unpushed or self._next(watch), None
                    if len(body) > PIECE_BYTES:
                        body = self._streams.unsent.share(body)
                        if not await self._streams.unsent.send(body, send):
                            break
                        body = b""
                    await send({"type": "http.response.body", "body": body, "more_body": more})
                    if not more or hung_up.done():
                        break
                    await watch.wait(push)
            finally:
                self._streams.open.discard(self)
                hung_up.cancel()


async def _until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
