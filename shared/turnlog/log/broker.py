"""The connection to NATS, and its errors in our words."""

import asyncio
import contextlib
import itertools
import re
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import msgspec
import nats.errors
import structlog
from nats.aio.client import RawCredentials
from nats.aio.subscription import Subscription

from turnlog.errors import Full, TurnlogError, Unavailable
from turnlog.log import failover
from turnlog.log.direct import DirectClient, Receiver, message
from turnlog.nats_options import NatsOptions
from turnlog.settings import START_PATIENCE, without_credentials
from turnlog.tasks import within

logger = structlog.get_logger()

TIMEOUT = 2.0
# JetStream's durations are in nanoseconds.
SECOND = 1_000_000_000
# Its error codes. A failed compare-and-swap has one on a single server, and another on a cluster.
NO_MESSAGE, NO_STREAM, WRONG_SEQUENCE = 10037, 10059, (10071, 10164)
# How NATS says that a stream, an account or a server has reached its limit, or a disk is full.
_FULL = re.compile(
    r"maximum (bytes|messages) exceeded|insufficient resources|resource limits"
    r"|no space left on device"
)
_API, _NOBODY = "$JS.API.", b"NATS/1.0 503"


@contextlib.contextmanager
def reaching_nats() -> Iterator[None]:
    try:
        yield
    except (nats.errors.Error, TimeoutError) as error:
        raise _trouble("NATS did not answer", str(error) or "timeout") from error


def _trouble(what: str, why: str) -> Unavailable:
    if found := _FULL.search(why):
        return Full(f"The log is full ({found[0]}), and takes no new work until it has room.")
    return Unavailable(f"{what}: {why}")


class Broker:
    def __init__(self, options: NatsOptions) -> None:
        self.options = options
        self.nc = DirectClient()
        self.js = self.nc.jetstream(timeout=TIMEOUT)
        self.on_disconnect: dict[Callable[[], None], None] = {}
        self.on_reconnect: list[Callable[[], None]] = []
        self._inbox, self._numbers = self.nc.new_inbox().encode(), itertools.count()
        # By reply subject, each with what its answer must hold.
        self._asked: dict[bytes, tuple[asyncio.Future[bytes], bytes]] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, url: str, options: NatsOptions | None = None) -> AsyncIterator["Broker"]:
        broker = cls(options or NatsOptions())
        await broker._connect(url)
        try:
            await broker.subscribe(f"{broker._inbox.decode()}.*", broker._answer)
            async with failover.staying_with_majority(broker.nc):
                yield broker
        finally:
            broker.on_disconnect.clear()
            with contextlib.suppress(nats.errors.Error, OSError):
                await broker.nc.close()

    @property
    def in_cluster(self) -> bool:
        return failover.in_cluster(self.nc)

    @property
    def replicas(self) -> int:
        """For each stream that is created. Its durable consumers have as many."""
        return self.options.replicas or (3 if self.in_cluster else 1)

    async def _connect(self, url: str) -> None:
        failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        connected, tls, credentials = False, self.options.tls(), self.options.read_credentials()

        async def on_error(error: Exception) -> None:
            if not connected and not failure.done():
                failure.set_result(error)
            elif self.nc.is_connected:
                logger.warning("nats_error", error=repr(error))

        async def on_disconnect() -> None:
            if not self.nc.is_closed:
                logger.warning("nats_disconnected")
            for callback in self.on_disconnect:
                callback()

        async def on_reconnect() -> None:
            logger.info("nats_reconnected")
            for callback in self.on_reconnect:
                callback()

        async def connect() -> None:
            await self.nc.connect(
                failover.nodes(url),
                name="turnlog",
                error_cb=on_error,
                disconnected_cb=on_disconnect,
                reconnected_cb=on_reconnect,
                tls=tls,
                user_credentials=RawCredentials(credentials) if credentials else None,
                # Every subject is built from checked ids.
                skip_subject_validation=True,
                **failover.RECONNECTING,
            )

        try:
            await within(START_PATIENCE, connect())
        except (nats.errors.Error, OSError, ValueError) as error:
            cause = failure.result() if failure.done() else error
            raise TurnlogError(
                f"Cannot reach NATS at {without_credentials(url)} (TURNLOG_NATS_URL): "
                f"{str(cause) or 'no answer'}"
            ) from error
        connected = True

    async def subscribe(self, subject: str, receiver: Receiver) -> Subscription:
        with reaching_nats():
            subscription = await self.nc.subscribe(subject)
        self.nc.receivers[b"%d" % subscription._id] = receiver
        return subscription

    async def request(
        self, subject: str, body: bytes, headers: bytes = b"", *, ahead: bytes = b""
    ) -> dict[str, Any]:
        """Ask JetStream. Its refusal is the answer's `error`.

        The messages `ahead` go first, and no other can come between.
        """
        if not self.nc.is_connected:
            raise Unavailable("The connection to NATS is down.")
        if len(body) + len(headers) > self.nc.max_payload:
            # NATS would close the connection.
            raise Unavailable("A message is larger than the max_payload of NATS.")
        loop, reply = asyncio.get_running_loop(), b"%b.%d" % (self._inbox, next(self._numbers))
        answered = loop.create_future()
        # Whoever listens to a stream's subjects without JetStream may answer too.
        self._asked[reply] = answered, b"" if subject.startswith(_API) else b'"stream"'
        # In two steps, so that after a stall of our own loop an answer that waits is read first.
        timer = loop.call_later(
            TIMEOUT - 0.1, loop.call_later, 0.1, self._answer, reply, b"", b"", _NOBODY
        )
        try:
            self.nc.put(ahead + message(subject.encode(), body, reply, headers))
            data = await answered
        finally:
            timer.cancel()
            del self._asked[reply]
        if not data:
            raise Unavailable("NATS did not answer.")
        answer: dict[str, Any] = msgspec.json.decode(data)
        return answer

    def _answer(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        if asked := self._asked.get(subject):
            answered, mark = asked
            if not answered.done() and (mark in data or (headers or b"").startswith(_NOBODY)):
                answered.set_result(data)

    async def api(self, operation: str, **body: Any) -> dict[str, Any]:
        return await self.request(_API + operation, msgspec.json.encode(body) if body else b"")


def following(seq: int) -> bytes:
    """The header with which a message is stored only if its subject's last is at `seq`."""
    return b"Nats-Expected-Last-Subject-Sequence: %d\r\n" % seq


def checked(answer: dict[str, Any]) -> dict[str, Any]:
    if "error" in answer:
        raise _trouble("The log refused", str(answer["error"].get("description")))
    return answer
