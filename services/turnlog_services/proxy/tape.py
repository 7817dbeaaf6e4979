"""A copy of a request and its response, for the recorder to read when it gets to them.

Writing to a tape never waits. When all tapes together hold too much, the one that grows is lost.
"""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from aiohttp import compression_utils

from turnlog.core.assembly import Ending
from turnlog.errors import TooLarge, TurnlogError

MAX_WAITING_BYTES = 256 << 20
MAX_BODY_BYTES = 64 << 20
# What a tape and a chunk cost besides their bytes.
_TAPE_BYTES, _CHUNK_BYTES = 32 << 10, 64
_SECRET_HEADER = re.compile(rb"authorization|(api|subscription).?key|token$|secret")
# A shorter key is a word that stands in for one, which a model may well use too.
_REAL_KEY, _ANY_KEY = 16, 4


class Unreadable(TurnlogError):
    pass


@dataclass
class Room:
    free: int = MAX_WAITING_BYTES


class Decoder:
    """Undoes a `Content-Encoding`."""

    def __init__(self, headers: Mapping[bytes, bytes]) -> None:
        self._encoding = headers.get(b"content-encoding", b"").decode("latin-1").strip().lower()
        self._handler: compression_utils.DecompressionBaseHandler | None = None
        if self._encoding in ("gzip", "deflate"):
            self._handler = compression_utils.ZLibDecompressor(self._encoding)
        elif self._encoding == "br":
            self._handler = compression_utils.BrotliDecompressor()
        elif self._encoding == "zstd":
            self._handler = compression_utils.ZSTDDecompressor()

    def decode(self, data: bytes) -> bytes:
        if self._handler is None:
            if self._encoding in ("", "identity"):
                return data
            raise Unreadable(f"The encoding {self._encoding[:40]!r} is unknown.")
        try:
            plain = self._handler.decompress_sync(data, MAX_BODY_BYTES)
        except Exception:
            # Each library has its own error.
            raise Unreadable(f"The body is not valid {self._encoding}.") from None
        if len(plain) >= MAX_BODY_BYTES:
            raise TooLarge(f"The body unpacks to more than {MAX_BODY_BYTES} bytes.")
        return plain


class Tape:
    def __init__(self, room: Room, headers: Mapping[bytes, bytes]) -> None:
        self._room, self._held = room, 0
        self._request: list[bytes] = []
        self._response: deque[bytes] = deque()
        self._request_decoder = Decoder(headers)
        given = (value for name, value in headers.items() if _SECRET_HEADER.search(name))
        self._secrets = {word for value in given for word in value.split()[-1:]}
        self._moved = asyncio.Event()
        self.lost = self._sent = self._ended = self.hung_up = False
        self.status = 0
        self.headers: Mapping[bytes, bytes] = {}
        # Why the response is not whole, if that is the provider's fault.
        self.trouble: Ending | None = None
        self._take(_TAPE_BYTES)

    def _take(self, size: int) -> bool:
        if size > self._room.free:
            self.release()
        elif not self.lost:
            self._room.free -= size
            self._held += size
        return not self.lost

    def release(self) -> None:
        self._room.free += self._held
        self._held, self.lost = 0, True
        self._request.clear()
        self._response.clear()
        self._moved.set()

    def add_request(self, chunk: bytes, *, last: bool) -> None:
        if self._held + len(chunk) > MAX_BODY_BYTES:
            self.release()
        if self._take(len(chunk) + _CHUNK_BYTES):
            self._request.append(chunk)
        self._sent = last
        self._moved.set()

    def add_response(self, chunk: bytes) -> None:
        if self._take(len(chunk) + _CHUNK_BYTES):
            self._response.append(chunk)
            self._moved.set()

    def end(self) -> None:
        self._ended = True
        self._moved.set()

    async def request(self) -> bytes:
        """The body, once it has gone to the provider."""
        while not (self._sent or self._ended or self.lost):
            self._moved.clear()
            await self._moved.wait()
        self._require_whole()
        if not self._sent:
            raise Unreadable("The request did not reach the provider whole.")
        body, self._request = b"".join(self._request), []
        plain = self._request_decoder.decode(body)
        self._take(len(plain) - len(body))
        self._require_whole()
        return self.redact(plain)

    async def response(self) -> AsyncIterator[bytes]:
        decoder = None
        while True:
            self._require_whole()
            if self._response:
                chunk = self._response.popleft()
                self._room.free += len(chunk) + _CHUNK_BYTES
                self._held -= len(chunk) + _CHUNK_BYTES
                decoder = decoder or Decoder(self.headers)
                yield decoder.decode(chunk)
            elif self._ended:
                return
            else:
                self._moved.clear()
                await self._moved.wait()

    def _require_whole(self) -> None:
        if self.lost:
            raise TooLarge("The proxy had no room to keep it until the log could take it.")

    def redact(self, data: bytes, *, is_error: bool = False) -> bytes:
        for secret in self._secrets:
            if len(secret) >= (_ANY_KEY if is_error else _REAL_KEY):
                # JSON may escape a slash.
                for spelling in {secret, secret.replace(b"/", b"\\/")}:
                    data = data.replace(spelling, b"[redacted]")
        return data
