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
_PUSH_BYTES = 4 << 20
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
        self._due: dict[EventStream, None] = {}

    def push_soon(self, stream: "EventStream") -> None:
        if not self._due:
            asyncio.get_running_loop().call_soon(self._push)
        self._due[stream] = None

    def _push(self) -> None:
        """Make all updates, then write them all, and wake no task.

        Waking one costs as much as an update, and code that runs between writes runs far slower.
        """
        due, self._due, size = self._due, {}, 0
        for stream in due:
            # The tasks make the rest one by one, so that `Unsent` can bound them.
            size += stream.prepare() if size < _PUSH_BYTES else 0
        for stream in due:
            stream.push()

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
        # What was prepared and is not yet sent, and whether more follows.
        self._next: tuple[bytes, bool] | Exception | None = None

    def to_asgi_response(self, *args: Any, **kwargs: Any) -> Any:
        return self._send_events

    def _make(self) -> tuple[bytes, bool]:
        watch = self._watch
        c = watch.replica.conversation
        why = _ERASED if c.head.erased else None if time.time() < self._expires_at else _EXPIRED
        body = self._render(watch) if watch.behind and not why else b":\n\n"
        if why := why or (_CLOSING if self._streams.closing else None):
            return body + self._cut(why), False
        return body, not self._until(c)

    def prepare(self) -> int:
        """Make the next update if the task is waiting for one. Returns its size."""
        if not self._watch.is_waiting:
            return 0
        try:
            self._next = body, _ = self._make()
        except Exception as error:
            self._next, body = error, b""
        return len(body)

    def push(self) -> None:
        """Write what was prepared if that takes no waiting, and else leave it to the task."""
        try:
            if isinstance(self._next, tuple) and self._write(*self._next):
                self._next = None
                return
        except Exception as error:
            self._next = error
        self._watch.wake()

    def _write(self, body: bytes, more: bool) -> bool:
        if not (more and self._watch.is_waiting) or len(body) > PIECE_BYTES:
            return False
        sending = self._send({"type": "http.response.body", "body": body, "more_body": True})
        # If the viewer is not reading, uvicorn waits before it writes anything, so we can give up.
        steps = sending.__await__()
        written = next(steps, True) is True
        steps.close()
        return written

    async def _send_events(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A refusal to watch is raised before the response starts, and is answered like any other.
        async with self._watching as watch:
            self._watch, self._send, self.wake = watch, send, watch.wake
            watch.on_change = partial(self._streams.push_soon, self)
            hung_up = asyncio.create_task(_until_disconnect(receive))
            hung_up.add_done_callback(lambda _: watch.wake())
            self._streams.open.add(self)
            try:
                await send({"type": "http.response.start", "status": 200, "headers": self._headers})
                while not hung_up.done():
                    made, self._next = self._next or self._make(), None
                    if isinstance(made, Exception):
                        raise made
                    body, more = made
                    del made
                    if len(body) > PIECE_BYTES:
                        body = self._streams.unsent.share(body)
                        if not await self._streams.unsent.send(body, send):
                            break
                        body = b""
                    await send({"type": "http.response.body", "body": body, "more_body": more})
                    if not more or hung_up.done():
                        break
                    if not self._streams.closing:
                        await watch.wait()
            finally:
                self._streams.open.discard(self)
                hung_up.cancel()


async def _until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
