"""A lean HTTP client. It shares the cores with what it measures, so it does little."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, cast

import httptools
import msgspec

from bench.workload import Wrong, expect

# A server may close a connection that has been idle for longer, just as it is used again.
_IDLE_SECONDS = 2


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.consume: Callable[[bytes], Any]
        self.done: asyncio.Future[None]
        self.refusal = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError as error:
            self._end(error.__context__ or error)

    def connection_lost(self, error: Exception | None) -> None:
        self._end(Wrong("the server closed the connection"))

    def on_headers_complete(self) -> None:
        self.status = self.parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        if self.status >= 400:
            self.refusal += data
        elif self.consume(data):
            self.transport.close()
            self._end(None)

    def on_message_complete(self) -> None:
        self._end(None)

    def _end(self, error: BaseException | None) -> None:
        if not hasattr(self, "done") or self.done.done():
            return
        if error:
            self.done.set_exception(error)
        else:
            self.done.set_result(None)


class Pool:
    """Connections to one port on loopback, kept alive between requests."""

    def __init__(self, port: int, token: str) -> None:
        self._port = port
        self._headers = f"host: 127.0.0.1:{port}\r\nauthorization: Bearer {token}\r\n".encode()
        self._idle: list[tuple[float, Connection]] = []

    async def fetch(self, path: str, body: Any = None) -> bytes:
        """GET, or POST if there is a body."""
        parts: list[bytes] = []
        await self.stream(path, body, parts.append, b"application/json")
        return b"".join(parts)

    async def stream(
        self,
        path: str,
        body: Any,
        consume: Callable[[bytes], Any],
        accept: bytes = b"text/event-stream",
    ) -> None:
        """Pass on the answer as it comes, until it ends or `consume` returns true."""
        connection = await self._connection()
        connection.consume = consume
        connection.done = asyncio.get_running_loop().create_future()
        data = (body or b"") if isinstance(body, bytes | None) else msgspec.json.encode(body)
        connection.transport.write(
            b"%b %b HTTP/1.1\r\n%baccept: %b\r\ncontent-type: application/json\r\n"
            b"content-length: %d\r\n\r\n%b"
            % (b"POST" if data else b"GET", path.encode(), self._headers, accept, len(data), data)
        )
        try:
            await connection.done
            expect(connection.status < 400, f"HTTP {connection.status}: {connection.refusal!r}")
        except BaseException:
            connection.transport.close()
            raise
        self._idle.append((time.monotonic(), connection))

    async def _connection(self) -> Connection:
        while self._idle:
            since, connection = self._idle.pop()
            if time.monotonic() < since + _IDLE_SECONDS and not connection.transport.is_closing():
                return connection
            connection.transport.close()
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(Connection, "127.0.0.1", self._port))[1]

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].transport.close()
