"""How far a reader has come in each partition. It is kept in NATS, so no rebuild moves it."""

import contextlib
from collections.abc import AsyncGenerator

import msgspec
from nats.js.errors import KeyNotFoundError, KeyWrongLastSequenceError
from nats.js.kv import KeyValue

from turnlog.errors import Unavailable
from turnlog.log import codec, streams
from turnlog.log.broker import reaching_nats
from turnlog.log.cursor import Cursor, Message
from turnlog.log.log import Log


class Bookmark(msgspec.Struct, frozen=True):
    seq: int
    # The time of the record at `seq`, which tells it from another in a log that lost its tail.
    at: int = 0
    # After such a loss the log is read from its start, passing over all up to this time.
    skip_until: int = 0


class Bookmarks:
    def __init__(self, log: Log, bucket: KeyValue) -> None:
        self._log, self._bucket = log, bucket
        self._revisions: dict[int, int | None] = {}

    @classmethod
    async def open(cls, log: Log, name: str, starts: dict[int, int]) -> "Bookmarks":
        """`starts` counts only the first time ever."""
        with reaching_nats():
            bucket = await log.broker.js.create_key_value(bucket=name)
            for partition in range(log.partitions):
                with contextlib.suppress(KeyWrongLastSequenceError):
                    first = Bookmark(starts.get(partition, 0))
                    await bucket.create(str(partition), msgspec.json.encode(first))
        return cls(log, bucket)

    async def get(self, partition: int) -> Bookmark:
        with reaching_nats():
            try:
                entry = await self._bucket.get(str(partition))
            except KeyNotFoundError:
                raise Unavailable("A bookmark is gone. A restart makes it again.") from None
        self._revisions[partition] = entry.revision
        mark = msgspec.json.decode(entry.value or b"", type=Bookmark)
        if mark.at:
            found = await self._log.get(partition, seq=mark.seq)
            if (
                time_of(found) != mark.at
                if found
                else mark.seq > await self._log.last_seq(partition)
            ):
                return Bookmark(0, skip_until=max(mark.at, mark.skip_until))
        return mark

    async def move(self, partition: int, mark: Bookmark) -> None:
        """Raises Unavailable if another reader has moved it since `get`."""
        with reaching_nats():
            self._revisions[partition] = await self._bucket.update(
                str(partition), msgspec.json.encode(mark), self._revisions[partition]
            )


def time_of(message: Message) -> int:
    """Zero if it is not a record."""
    at = b"".join(codec.first_line(message.data).split(b" ")[2:3])
    return int(at) if at.isdigit() else 0


async def facts_between(
    log: Log, partition: int, after: int, until: int
) -> AsyncGenerator[list[Message], None]:
    """A partition's records of facts. One read for many is far cheaper than following them."""
    subject = streams.subject(partition, "*.*.facts")
    async with Cursor.open(log.broker, streams.name(partition), subject, after) as cursor:
        while cursor.pending and after < until:
            messages = await cursor.take()
            if not messages:
                raise Unavailable("A read of the log was interrupted.")
            after = messages[-1].seq
            yield [message for message in messages if message.seq <= until]
