"""Reading a stream in order, from any point, through a consumer that lives as long as the read."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any, NamedTuple

import nats.errors

from turnlog.errors import Unavailable
from turnlog.log.broker import NO_MESSAGE, SECOND, TIMEOUT, Broker, checked
from turnlog.log.direct import message

_BATCH, _BATCH_BYTES = 4096, 16 << 20
_RENEW_SECONDS = 0.5
# How long a replica may withhold what its leader has.
_STALL_SECONDS = 2.0
# The status with which a pull ends when its time is up.
EXPIRED = b"NATS/1.0 408"


class Message(NamedTuple):
    seq: int
    subject: str
    data: bytes


def position(reply: bytes) -> tuple[int, int, int]:
    """A delivery's stream sequence, its consumer sequence, and how many come after it."""
    tokens = reply.split(b".")
    seq, delivery, _, pending = tokens[5:9] if len(tokens) == 9 else tokens[7:11]
    return int(seq), int(delivery), int(pending)


async def _create(broker: Broker, stream: str, config: dict[str, Any]) -> dict[str, Any]:
    """A cluster puts the consumer on any of the stream's nodes, even one that has just died."""
    create = partial(broker.api, f"CONSUMER.CREATE.{stream}", stream_name=stream, config=config)
    for _ in range(broker.replicas - 1):
        with contextlib.suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_RENEW_SECONDS):
                return checked(await create())
    return checked(await create())


class Cursor:
    """Any doubt about order raises Unavailable, and the caller opens a new cursor."""

    def __init__(
        self, broker: Broker, stream: str, subject: str, consumer: str, pending: int, after: int
    ) -> None:
        self._broker, self._path = broker, f"{stream}.{consumer}"
        self._stream, self._subject = stream, subject
        self._quiet_since, self._owed = time.monotonic(), False
        self._inbox, self._after = broker.nc.new_inbox(), after
        self._messages: list[Message] = []
        self._delivered = self._credit = 0
        self._renew_at = 0.0
        self._broken = False
        self._arrived = asyncio.Event()
        # How many messages the stream had after the last one that arrived.
        self.pending = pending

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, broker: Broker, stream: str, subject: str, after: int
    ) -> AsyncIterator["Cursor"]:
        config = {
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": after + 1,
            "filter_subject": subject,
            "ack_policy": "none",
            "mem_storage": True,
            "num_replicas": 1,
            "inactive_threshold": 60 * SECOND,
        }
        created = await _create(broker, stream, config)
        cursor = cls(broker, stream, subject, created["name"], created["num_pending"], after)
        subscription = await broker.subscribe(cursor._inbox, cursor._receive)
        broker.on_disconnect[cursor._break] = None
        try:
            yield cursor
        finally:
            broker.on_disconnect.pop(cursor._break, None)
            with contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()
                await broker.nc.publish(f"$JS.API.CONSUMER.DELETE.{cursor._path}")

    def _break(self) -> None:
        self._broken = True
        self._arrived.set()

    def _receive(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        if reply:
            seq, delivery, self.pending = position(reply)
            self._delivered += 1
            self._credit -= 1
            self._broken |= delivery != self._delivered
            # A replica that has not reached the start yet begins at its own end.
            if seq > self._after:
                self._messages.append(Message(seq, subject.decode(), data))
        else:
            # The pull is over: it expired (408) or reached its size (409), or the consumer is gone.
            status = headers or b""
            self._credit = 0
            self._broken |= not status.startswith(EXPIRED) and b"MaxBytes" not in status
        self._arrived.set()

    async def take(self) -> list[Message]:
        """What has arrived, after waiting up to a second for anything."""
        for _ in range(int((1 + TIMEOUT) / _RENEW_SECONDS)):
            self._pull()
            if self._messages or self._broken:
                break
            self._arrived.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RENEW_SECONDS):
                    await self._arrived.wait()
                break
        else:
            self._broken = not self._messages
        if self._broken:
            raise Unavailable("A read of the log was interrupted.")
        messages, self._messages = self._messages, []
        if messages:
            self._after, self._quiet_since, self._owed = messages[-1].seq, time.monotonic(), False
        elif self._broker.in_cluster and time.monotonic() > self._quiet_since + _STALL_SECONDS:
            await self._check_silence()
        return messages

    async def _check_silence(self) -> None:
        """Our consumer may be on a replica that has stopped following, and still answers pulls."""
        which = {"seq": self._after + 1, "next_by_subj": self._subject}
        answer = await self._broker.api(f"STREAM.MSG.GET.{self._stream}", **which)
        is_more = answer.get("error", {}).get("err_code") != NO_MESSAGE and bool(checked(answer))
        self._broken |= self._owed and is_more and not self._messages
        self._quiet_since, self._owed = time.monotonic(), is_more

    def _pull(self) -> None:
        """NATS can let a pull expire without a word, so each is followed by another before then."""
        if self._credit > 0 and time.monotonic() < self._renew_at:
            return
        self._credit, self._renew_at = _BATCH, time.monotonic() + _RENEW_SECONDS * 0.9
        pull = b'{"batch":%d,"max_bytes":%d,"expires":%d}' % (_BATCH, _BATCH_BYTES, SECOND)
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._path}"
        self._broker.nc.put(message(subject.encode(), pull, self._inbox.encode()))
