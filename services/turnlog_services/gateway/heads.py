"""A limit on a request's URL and headers. httptools has none, and gathers them in square time."""

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from turnlog import wire

MAX_HEAD_BYTES = 128 << 10
_TITLE = "Request Header Fields Too Large"
_PROBLEM = msgspec.json.encode(
    wire.Problem(431, _TITLE, f"The URL and headers are over the limit of {MAX_HEAD_BYTES} bytes.")
)
_REFUSAL = (
    b"HTTP/1.1 431 %b\r\ncontent-type: application/problem+json\r\ncontent-length: %d\r\n"
    b"connection: close\r\n\r\n%b" % (_TITLE.encode(), len(_PROBLEM), _PROBLEM)
)


class LimitedHeads(HttpToolsProtocol):
    """It counts between reads, so a head that ends in the read that passes the limit is taken."""

    # Since the parser last handed something on, so trailers count too.
    _gathered = 0

    def data_received(self, data: bytes) -> None:
        self._gathered += len(data)
        super().data_received(data)
        if self._gathered > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.transport.write(_REFUSAL)
            self.transport.close()

    def on_headers_complete(self) -> None:
        self._gathered = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._gathered = 0
        super().on_body(body)
