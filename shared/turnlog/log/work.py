"""Handing a role's work to this process, from durable consumers of the facts.

The broker is the lease: a delivery is kept alive while its handler runs, and acknowledged once
the outcome is stored. A delivery proves nothing. Workers claim by appending, and a redelivery only
suggests that the claimant is gone, so `is_gone` asks it.

Every record of facts comes by here, and most hold no work. That is why this is plain nats-py
with standing pull requests: a framework's cost per delivery would exceed the rest of a run.
"""

import asyncio
import contextlib
import functools
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple, get_args

import nats.errors
import structlog

from turnlog.core.address import Address
from turnlog.core.events import Fact, Facts
from turnlog.errors import Unavailable
from turnlog.log import codec, streams
from turnlog.log.broker import SECOND, checked
from turnlog.log.cursor import EXPIRED, Message, position
from turnlog.log.direct import message
from turnlog.log.log import Log
from turnlog.log.skipped import Skipped
from turnlog.tasks import end

logger = structlog.get_logger()

_NO_CONSUMER = 10014
_BATCH = 64
_PULL_SECONDS = 1.0
# A tenant gets this share of the slots that the others leave, so that some always stay free.
_TENANT_SHARE = 0.8
# The broker redelivers before it delivers anything new. So what a tenant has no slot for comes
# back spaced out, or a long backlog would be all that we are ever given.
_PUT_OFF_SECONDS, _PUT_OFF_APART = 0.25, 1 / 2000


class Delivery(NamedTuple):
    address: Address
    seq: int
    facts: list[Fact]
    # Names the delivery among all of the role's.
    key: str


class NotYet(Exception):
    """Raised by a handler to be given the delivery again after `seconds`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


# Returns whether the work is done. If not, another worker has it, and will acknowledge.
Handler = Callable[[Delivery], Awaitable[bool]]


class WorkFeed:
    def __init__(self, log: Log, role: codec.Role, worker: str, lease: float, slots: int) -> None:
        self._log, self._nc, self._role = log, log.broker.nc, role
        self.worker, self._lease, self._slots = worker, lease, slots
        self._inboxes = [self._nc.new_inbox() for _ in range(log.partitions)]
        self._credit = [0] * log.partitions
        self._missing = set(range(log.partitions))
        # Each with the subject that takes its acknowledgement, unless the consumer skipped it.
        self._held: dict[str, tuple[bytes, asyncio.Task[None]]] = {}
        self._tenants = Counter[str]()
        self._put_off_until: dict[str, float] = {}
        self.draining = False
        self._skipped = Skipped(log, lease / 2, self._take)
        log.broker.on_reconnect.append(lambda: self._lose(*range(log.partitions)))

    @contextlib.asynccontextmanager
    async def serving(self, handler: Handler) -> AsyncIterator[None]:
        self._handler, subscribe = handler, self._log.broker.subscribe
        subscriptions = [await subscribe(self._subject(self.worker), self._answer)]
        for partition, inbox in enumerate(self._inboxes):
            receive = functools.partial(self._receive, partition)
            subscriptions.append(await subscribe(inbox, receive))
        await streams.patiently(self._log.broker, lambda _: self._restore())
        jobs = self._renew, self._restore, self._look_back
        keepers = [asyncio.create_task(self._keep(job)) for job in jobs]
        try:
            yield
        finally:
            self.draining = True
            await end([*keepers, *(task for _, task in self._held.values())])
            for subscription in subscriptions:
                with contextlib.suppress(nats.errors.Error):
                    await subscription.unsubscribe()

    async def drain(self, seconds: float) -> None:
        """Take no more work, and give what is held `seconds` to finish."""
        self.draining = True
        if self._held:
            await asyncio.wait([task for _, task in self._held.values()], timeout=seconds)

    async def _keep(self, job: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(min(self._lease / 6, _PULL_SECONDS * 0.9))
            with contextlib.suppress(Unavailable):
                await job()

    async def _renew(self) -> None:
        """Keep held deliveries, and replace the pull requests, which a restart would have lost."""
        for reply, _ in self._held.values():
            self._reply(reply, b"+WPI")
        for partition in range(self._log.partitions):
            self._credit[partition] = 0
            self._pull(partition)

    def _lose(self, *partitions: int) -> None:
        self._missing.update(partitions)
        for partition in partitions if self._log.broker.in_cluster else ():
            self._skipped.doubt(partition, self._skipped.seen[partition])

    async def _restore(self) -> None:
        """Apart from the renewals, so that a partition without a leader holds up no other."""
        ensuring = map(self._ensure_consumer, tuple(self._missing))
        for error in filter(None, await asyncio.gather(*ensuring, return_exceptions=True)):
            raise error

    async def _look_back(self) -> None:
        for partition in range(self._log.partitions):
            if partition not in self._missing and not self.draining:
                await self._skipped.look(partition)

    async def _ensure_consumer(self, partition: int) -> None:
        stream = streams.name(partition)
        config = {
            "durable_name": self._role,
            "filter_subject": streams.subject(partition, "*.*.facts"),
            "ack_policy": "explicit",
            "ack_wait": int(self._lease / 2 * SECOND),
            # Slots bound the work in hand. With a limit here, long work would hold up the rest.
            "max_ack_pending": -1,
            "max_waiting": 10_000,
        }
        operation = f"CONSUMER.DURABLE.CREATE.{stream}.{self._role}"
        made = checked(await self._log.broker.api(operation, stream_name=stream, config=config))
        seen, delivered = self._skipped.seen, made["delivered"]["stream_seq"]
        # A restored log goes back.
        seen[partition] = min(seen[partition] or delivered, delivered)
        self._missing.discard(partition)
        self._credit[partition] = 0
        self._pull(partition)

    def _pull(self, partition: int) -> None:
        batch = min(_BATCH, (self._slots - len(self._held)) // self._log.partitions)
        if self.draining or batch <= 0 or self._credit[partition] > batch // 2:
            return
        self._credit[partition] += batch
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{streams.name(partition)}.{self._role}"
        pull = b'{"batch":%d,"expires":%d}' % (batch, _PULL_SECONDS * SECOND)
        self._nc.put(message(subject.encode(), pull, self._inboxes[partition].encode()))

    def _receive(
        self, partition: int, subject: bytes, reply: bytes, data: bytes, headers: bytes | None
    ) -> None:
        if not reply:
            if not (headers or b"").startswith(EXPIRED):
                self._lose(partition)
            return
        self._credit[partition] -= 1
        seq, seen = position(reply)[0], self._skipped.seen
        seen[partition] = max(seen[partition], seq)
        self._take(partition, Message(seq, subject.decode(), data), reply)
        self._pull(partition)

    def _take(self, partition: int, record: Message, reply: bytes = b"") -> None:
        if not codec.has_work(record.data, self._role):
            return self._reply(reply, b"")
        address, connection = streams.address_of(record.subject), self._nc.stats["reconnects"]
        # A restored log reuses sequences, and never a record's id.
        key = f"{partition}.{record.seq}.{codec.facts_id(record.data)}"
        if key in self._held:
            return None

        def conclude(verdict: bytes) -> None:
            if verdict and not reply:
                self._skipped.owe(partition, record.seq)
            # After a reconnect the sequence may be another record's. Ours will come again.
            elif connection == self._nc.stats["reconnects"]:
                self._reply(reply, verdict)

        own = self._tenants[address.tenant]
        if self.draining or own >= (self._slots - len(self._held) + own) * _TENANT_SHARE:
            return conclude(_nak(self._put_off(address.tenant) if reply else 0))
        self._tenants[address.tenant] += 1
        work = self._work(Delivery(address, record.seq, [], key), record.data, conclude)
        self._held[key] = reply, asyncio.create_task(work)
        return None

    def _put_off(self, tenant: str) -> float:
        now = time.monotonic()
        until = max(now + _PUT_OFF_SECONDS, self._put_off_until.get(tenant, 0) + _PUT_OFF_APART)
        self._put_off_until[tenant] = until
        return until - now

    async def _work(
        self, delivery: Delivery, data: bytes, conclude: Callable[[bytes], None]
    ) -> None:
        address = delivery.address
        verdict: bytes | None = _nak(0)
        try:
            record = await self._log.record(delivery.seq, data)
            facts = record.facts if isinstance(record, Facts) else ()
            delivery.facts.extend(fact for fact in facts if codec.role_for(fact) == self._role)
            verdict = b"" if await self._handler(delivery) else None
        except NotYet as wait:
            verdict = _nak(wait.seconds)
        except Unavailable:
            verdict = _nak(0.5)
        except Exception:
            logger.exception("work_failed", role=self._role, conversation=address.conversation)
            verdict = _nak(self._lease)
        finally:
            del self._held[delivery.key]
            self._tenants[address.tenant] -= 1
            if not self._tenants[address.tenant]:
                del self._tenants[address.tenant]
            if verdict is not None:
                conclude(verdict)

    def _reply(self, reply: bytes, verdict: bytes) -> None:
        # A lost reply only means one more delivery.
        if reply:
            self._nc.put(message(reply, verdict))

    def _subject(self, worker: str) -> str:
        return f"turnlog.workers.{self._role}.{worker}"

    def _answer(self, subject: bytes, reply: bytes, key: bytes, headers: bytes | None) -> None:
        self._reply(reply, b"held" if key.decode() in self._held else b"")

    async def is_gone(self, claimant: str | None, delivery: Delivery) -> bool:
        """Whether the claimant has let go of the delivery, or stays silent for a whole lease."""
        if claimant in (None, self.worker):
            return True
        silent, step = 0.0, self._lease / 5
        while silent < self._lease:
            began, reconnects = time.monotonic(), self._nc.stats["reconnects"]
            with contextlib.suppress(nats.errors.Error):
                subject = self._subject(str(claimant))
                return not (await self._nc.request(subject, delivery.key.encode(), step)).data
            await asyncio.sleep(began + step - time.monotonic())
            # Silence counts only while we could have heard it.
            listening = self._nc.is_connected and reconnects == self._nc.stats["reconnects"]
            silent = silent + step if listening else 0
        return True


async def offer_again(log: Log, partition: int) -> None:
    """Forget what was acknowledged. After a power loss that can be more than the log holds.

    Workers make the consumers anew, and pass over the work that the log shows as done.
    """
    for role in get_args(codec.Role):
        answer = await log.broker.api(f"CONSUMER.DELETE.{streams.name(partition)}.{role}")
        if answer.get("error", {}).get("err_code") != _NO_CONSUMER:
            checked(answer)


def _nak(seconds: float) -> bytes:
    return b'-NAK {"delay":%d}' % (seconds * SECOND)
