"""Appending records to the log, and reading them back."""

import asyncio
import contextlib
import re
import secrets
from base64 import b64decode
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any

from nats.aio.subscription import Subscription

from turnlog import clock
from turnlog.core.access import Gone
from turnlog.core.address import Address
from turnlog.core.conversation import Unfoldable
from turnlog.core.events import Erased, Facts, Frames, Record
from turnlog.core.fold import is_tombstone
from turnlog.log import codec, objects, streams
from turnlog.log.broker import NO_MESSAGE, WRONG_SEQUENCE, Broker, checked, following
from turnlog.log.cursor import Cursor, Message
from turnlog.log.direct import message as outgoing
from turnlog.nats_options import NatsOptions

_SEQUENCES = re.compile(rb"Nats-Sequence: (\d+)\r\n(?:.*\n)*?Nats-Last-Sequence: (\d+)")
# Headers count towards the broker's limit, and it drops a client that goes past it.
_HEADER_ROOM = 8192
# Whatever the broker allows, a message has to fit in one of a cursor's pulls.
_MAX_INLINE = 1 << 20
_IN_FLIGHT = 128
_SHORT_READ = 32


class Log:
    def __init__(self, broker: Broker, partitions: int) -> None:
        self.broker, self.partitions = broker, partitions

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, url: str, options: NatsOptions | None = None) -> AsyncIterator["Log"]:
        async with Broker.open(url, options) as broker:
            yield cls(broker, await streams.ensure(broker))

    def of(self, address: Address) -> "ConversationLog":
        return ConversationLog(self, address)

    async def get(self, partition: int, **which: Any) -> Message | None:
        """One message, from the stream's leader, so that it is never stale."""
        answer = await self.broker.api(f"STREAM.MSG.GET.{streams.name(partition)}", **which)
        if answer.get("error", {}).get("err_code") == NO_MESSAGE:
            return None
        message = checked(answer)["message"]
        return Message(message["seq"], message["subject"], b64decode(message.get("data", "")))

    async def last(self, partition: int) -> Message:
        """The last that is still there, or one at sequence 0."""
        found = await self.get(partition, last_by_subj=streams.subject(partition, ">"))
        return found or Message(0, "", b"")

    async def last_seq(self, partition: int) -> int:
        info = await self.broker.api(f"STREAM.INFO.{streams.name(partition)}")
        return int(checked(info)["state"]["last_seq"])

    def follow(self, partition: int, after: int) -> contextlib.AbstractAsyncContextManager[Cursor]:
        subject = streams.subject(partition, ">")
        return Cursor.open(self.broker, streams.name(partition), subject, after)

    async def record(self, seq: int, message: bytes) -> Record:
        """Decode a message, with its body from the object store if it lies there."""
        name = codec.object_name(message)
        if name is None:
            return codec.decode(seq, message)
        stored = await objects.get(self.broker, name)
        if stored is None:
            raise Unfoldable(f"The body of record {seq} is not in the object store.")
        return codec.decode(seq, message, stored)


class ConversationLog:
    """One conversation's two subjects."""

    __slots__ = ("_facts", "_frames", "_log", "_tokens", "address", "partition")

    def __init__(self, log: Log, address: Address) -> None:
        self._log, self.address = log, address
        self.partition = streams.partition_of(address, log.partitions)
        self._tokens = f"{address.tenant}.{address.conversation}"
        self._facts = streams.subject(self.partition, f"{self._tokens}.facts")
        self._frames = streams.subject(self.partition, f"{self._tokens}.frames")

    @property
    def files(self) -> objects.Files:
        return objects.Files(self._log.broker, self.address, self._store)

    async def _store(self, name: str, data: bytes) -> None:
        """Raises Gone if the conversation is erased. No compare-and-swap guards an object."""
        if await self.tombstone():
            raise Gone
        try:
            await objects.put(self._log.broker, name, data)
        finally:
            if await self.tombstone():
                # Any record after the tombstone brings the eraser back.
                await self.append_frames(Frames(0, clock.now(), 0, 0, b""))

    def _fits(self, body: bytes) -> bool:
        return len(body) < min(self._log.broker.nc.max_payload, _MAX_INLINE) - _HEADER_ROOM

    async def _pack(self, record: Record, inert: bool = False) -> bytes:
        fields, body = codec.encode(record, inert=inert)
        if self._fits(body):
            return codec.pack(fields, body)
        name = f"{self._tokens}.{secrets.token_hex(12)}"
        await self._store(name, body)
        return codec.pack(fields, stored_as=name.encode())

    async def append(self, record: Facts, expected: int, *, inert: bool = False) -> int | None:
        """Store facts if the last ones are still at `expected`, and return their sequence.

        None means that they are not. After Unavailable the record may have been stored.
        """
        packed = await self._pack(record, inert)
        answer = await self._log.broker.request(self._facts, packed, following(expected))
        if answer.get("error", {}).get("err_code") in WRONG_SEQUENCE:
            return None
        return int(checked(answer)["seq"])

    def send_frames(self, record: Frames) -> bool:
        """Ask for no acknowledgement: the republished record is one. False if it is too large."""
        if fits := self._fits(record.data):
            packed = codec.pack(*codec.encode(record))
            self._log.broker.nc.put(outgoing(self._frames.encode(), packed))
        return fits

    async def append_frames(self, *records: Frames) -> None:
        """Store them in order, and wait until they are."""
        for start in range(0, len(records), _IN_FLIGHT):
            messages = [await self._pack(each) for each in records[start : start + _IN_FLIGHT]]
            sent = (self._log.broker.request(self._frames, message) for message in messages)
            for answer in await asyncio.gather(*sent):
                checked(answer)

    async def last_facts(self) -> tuple[int, str]:
        """The sequence and id of the last record of facts; (0, "") if there is none."""
        return (await self.end())[0]

    async def tombstone(self) -> Facts | None:
        return (await self.end())[1]

    async def end(self) -> tuple[tuple[int, str], Facts | None]:
        """`last_facts` and `tombstone`, for one question to NATS."""
        last = await self._log.get(self.partition, last_by_subj=self._facts)
        return _identity(last), codec.tombstone(last.seq, last.data) if last else None

    async def bury(self, writer: str, erased: Erased) -> Facts:
        """Append a tombstone, whatever is there and whether or not it folds. Returns the first."""
        while True:
            (seq, _), tombstone = await self.end()
            if tombstone:
                return tombstone
            await self.append(Facts(0, clock.now(), writer, secrets.token_hex(8), (erased,)), seq)

    async def facts_after(self, seq: int) -> tuple[int, str]:
        return _identity(await self._log.get(self.partition, seq=seq + 1, next_by_subj=self._facts))

    async def last_frames(self) -> int:
        message = await self._log.get(self.partition, last_by_subj=self._frames)
        return message.seq if message else 0

    async def batches(self, after: int, reach: int) -> AsyncGenerator[list[Record], None]:
        """The records after `after`, in order, at least as far as the one at `reach`."""
        if after >= reach:
            return
        stream = streams.name(self.partition)
        subject = streams.subject(self.partition, f"{self._tokens}.*")
        if self._log.broker.in_cluster:
            # Here every node takes part in making a consumer, so the leader serves a short read.
            for _ in range(_SHORT_READ):
                found = await self._log.get(self.partition, seq=after + 1, next_by_subj=subject)
                if found is None:
                    break
                yield [await self._log.record(after := found.seq, found.data)]
                if after >= reach:
                    return
        async with Cursor.open(self._log.broker, stream, subject, after) as cursor:
            while after < reach:
                messages = await cursor.take()
                if messages:
                    after = messages[-1].seq
                    yield [await self._log.record(seq, data) for seq, _, data in messages]
                elif await self.last_seq() < reach:
                    return

    async def last_seq(self) -> int:
        (facts, _), frames = await asyncio.gather(self.last_facts(), self.last_frames())
        return max(facts, frames)

    async def read(self, after: int = 0, until: int | None = None) -> list[Record]:
        """The records after `after`, up to and including `until` or the last.

        If a tombstone is among them, it comes alone.
        """
        reach = await self.last_seq()
        reach = reach if until is None else min(until, reach)
        records = [record async for batch in self.batches(after, reach) for record in batch]
        records = [record for record in records if record.seq <= reach]
        return [*filter(is_tombstone, records)] or records

    async def subscribe(self, receive: Callable[[int, int, bytes], None]) -> Subscription:
        """Hear of each stored record: its sequence, its subject's previous one, and its bytes.

        Republishing can drop records, the last one included.
        """

        def on_message(subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
            if found := _SEQUENCES.search(headers or b""):
                receive(int(found[1]), int(found[2]), data)

        subject = streams.subject(self.partition, f"{self._tokens}.*", live=True)
        return await self._log.broker.subscribe(subject, on_message)


def _identity(message: Message | None) -> tuple[int, str]:
    return (message.seq, codec.facts_id(message.data)) if message else (0, "")
