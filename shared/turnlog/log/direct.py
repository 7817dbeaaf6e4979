"""A NATS client that hands messages over as they are parsed, and sends with nothing to await.

The usual way, through regular expressions, a dict of headers, a queue and a task, was a quarter of
the cost of a record.
"""

import asyncio
from collections.abc import Callable

import structlog
from nats.aio.client import Client
from nats.protocol.parser import Parser

logger = structlog.get_logger()

# Takes a message's subject, reply subject, body and unparsed headers.
Receiver = Callable[[bytes, bytes, bytes, bytes | None], None]


def message(subject: bytes, body: bytes, reply: bytes = b"", headers: bytes = b"") -> bytes:
    """For `DirectClient.put`. Each line of `headers` ends with CRLF."""
    to = b"%b %b" % (subject, reply) if reply else subject
    if not headers:
        return b"PUB %b %d\r\n%b\r\n" % (to, len(body), body)
    head = b"NATS/1.0\r\n%b\r\n" % headers
    return b"HPUB %b %d %d\r\n%b%b\r\n" % (to, len(head), len(head) + len(body), head, body)


class _Parser(Parser):
    """Cuts out the messages. Every other line of the protocol is left to the client's parser."""

    def reset(self) -> None:
        super().reset()
        # An unfinished line or message, and the size at which to look at it again.
        self._rest, self._wanted = bytearray(), 0

    async def parse(self, data: bytes = b"") -> None:
        # A reconnect on the way replaces this, so nothing of the old connection is kept.
        rest = self._rest
        if rest:
            rest += data
            if len(rest) < self._wanted:
                return
            data = bytes(rest)
            rest.clear()
        at, size, self._wanted, receivers = 0, len(data), 0, self.nc.receivers
        while (start := data.find(b"\r\n", at) + 2) > 1:
            # The verb, subject and subscription, perhaps a reply subject, and one or two sizes.
            fields = data[at:start].split()
            if fields[0] == b"MSG":
                body, reply = start, fields[3] if len(fields) == 5 else b""
            elif fields[0] == b"HMSG":
                body, reply = start + int(fields[-2]), fields[3] if len(fields) == 6 else b""
            else:
                await super().parse(data[at:start])
                at = start
                continue
            end = start + int(fields[-1])
            if end + 2 > size:
                self._wanted = end + 2 - at
                break
            at, headers = end + 2, data[start:body] or None
            if receiver := receivers.get(fields[2]):
                try:
                    receiver(fields[1], reply, data[body:end], headers)
                except Exception:
                    # It would end the connection's read loop.
                    logger.exception("receiver_failed")
            else:
                sid = int(fields[2])
                await self.nc._process_msg(sid, fields[1], reply, data[body:end], headers)
        rest += data[at:]


class DirectClient(Client):
    def __init__(self) -> None:
        super().__init__()
        # By subscription id, as the server writes it.
        self.receivers: dict[bytes, Receiver] = {}
        self._ps = _Parser(self)

    def put(self, messages: bytes) -> None:
        """They go in one piece, with the next write, or are lost if the connection is down."""
        if self.is_connected and (flushes := self._flush_queue):
            self._pending.append(messages)
            self._pending_data_size += len(messages)
            if flushes.empty():
                flushes.put_nowait(asyncio.Future())

    def _remove_sub(self, sid: int, max_msgs: int = 0) -> None:
        if self.receivers.pop(b"%d" % sid, None) and (subscription := self._subs.get(sid)):
            # A cycle, which would hold 3 KB for each subscription until a rare collection.
            subscription._message_iterator = None
        super()._remove_sub(sid, max_msgs)
