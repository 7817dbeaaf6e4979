"""Reading a response's chunks without waking a task for each.

That wake-up is a tenth of the cost of a live stream. So while its reader waits, a chunk is first
offered to a plain function. If that declines, the chunk is buffered and read as usual.
"""

from collections.abc import Callable

from aiohttp import StreamReader

# Returns whether it took the chunk. It must not raise.
Offer = Callable[[bytes], bool]

# Those whose readers are waiting. aiohttp's class has no room for another attribute.
_waiting: dict[StreamReader, Offer] = {}


class _Offering(StreamReader):
    __slots__ = ()

    def feed_data(self, data: bytes, size: int = 0) -> bool:
        offer = _waiting.get(self)
        if offer and offer(data):
            return False
        # No later chunk may pass this one.
        _waiting.pop(self, None)
        return super().feed_data(data, size)

    # Only `readchunk` needs to know where HTTP's chunks begin and end. A builtin is the cheapest
    # way to do nothing.
    begin_http_chunk_receiving = end_http_chunk_receiving = tuple  # type: ignore[assignment]


async def read(content: StreamReader, offer: Offer) -> bytes:
    """The next bytes that `offer` did not take, or none at the end."""
    if type(content) is StreamReader:
        # aiohttp's parser makes the reader, and has no hook for its class.
        content.__class__ = _Offering
    _waiting[content] = offer
    try:
        return await content.readany()
    finally:
        _waiting.pop(content, None)
