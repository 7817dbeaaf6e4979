"""The connection to NATS, and its errors in our words."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import msgspec
import nats.errors
import structlog
from nats.aio.client import Client
from nats.aio.subscription import Subscription

from turnlog.errors import TurnlogError, Unavailable
from turnlog.settings import START_PATIENCE, without_credentials

logger = structlog.get_logger()

TIMEOUT = 2.0


@contextlib.contextmanager
def reaching_nats() -> Iterator[None]:
    try:
        yield
    except (nats.errors.Error, TimeoutError) as error:
        raise Unavailable(f"NATS did not answer: {str(error) or 'timeout'}") from error


# Takes a message's subject, reply subject, body and unparsed headers.
Receiver = Callable[[bytes, bytes, bytes, bytes | None], None]


class _Client(Client):
    """Hands the token path's messages over as they are parsed.

    The client's own way, through a dict of headers, a queue and a task, was a fifth of the cost
    of a record.
    """

    def __init__(self) -> None:
        super().__init__()
        self.receivers: dict[int, Receiver] = {}

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        if receiver := self.receivers.get(sid):
            try:
                receiver(subject, reply, data, headers)
            except Exception:
                # It would end the connection's read loop.
                logger.exception("receiver_failed")
        else:
            await super()._process_msg(sid, subject, reply, data, headers)

    def _remove_sub(self, sid: int, max_msgs: int = 0) -> None:
        self.receivers.pop(sid, None)
        super()._remove_sub(sid, max_msgs)


class Broker:
    def __init__(self) -> None:
        self.nc = _Client()
        self.js = self.nc.jetstream(timeout=TIMEOUT)
        self.on_disconnect: dict[Callable[[], None], None] = {}
        self.on_reconnect: list[Callable[[], None]] = []

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, url: str) -> AsyncIterator["Broker"]:
        broker = cls()
        await broker._connect(url)
        try:
            yield broker
        finally:
            broker.on_disconnect.clear()
            with contextlib.suppress(nats.errors.Error, OSError):
                await broker.nc.close()

    async def _connect(self, url: str) -> None:
        failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        connected = False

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

        try:
            async with asyncio.timeout(START_PATIENCE):
                await self.nc.connect(
                    url.split(","),
                    name="turnlog",
                    error_cb=on_error,
                    disconnected_cb=on_disconnect,
                    reconnected_cb=on_reconnect,
                    max_reconnect_attempts=-1,
                    reconnect_time_wait=0.2,  # type: ignore[arg-type]
                    ping_interval=5,
                    # Every subject is built from checked ids.
                    skip_subject_validation=True,
                )
        except (nats.errors.Error, OSError, ValueError) as error:
            cause = failure.result() if failure.done() else error
            raise TurnlogError(
                f"Cannot reach NATS at {without_credentials(url)} (TURNLOG_NATS_URL): "
                f"{cause or 'no answer'}"
            ) from error
        connected = True

    async def subscribe(self, subject: str, receiver: Receiver) -> Subscription:
        with reaching_nats():
            subscription = await self.nc.subscribe(subject)
        self.nc.receivers[subscription._id] = receiver
        return subscription

    async def request(
        self, subject: str, body: bytes, headers: dict[str, str] | None = None
    ) -> dict[str, Any]:
        """Ask JetStream. Its refusal is the answer's `error`."""
        if not self.nc.is_connected:
            # The client would buffer it, and send it long after we had given up.
            raise Unavailable("The connection to NATS is down.")
        with reaching_nats():
            reply = await self.nc.request(subject, body, TIMEOUT, headers=headers)
        answer: dict[str, Any] = msgspec.json.decode(reply.data)
        return answer

    async def api(self, operation: str, **body: Any) -> dict[str, Any]:
        return await self.request(
            f"$JS.API.{operation}", msgspec.json.encode(body) if body else b""
        )


def checked(answer: dict[str, Any]) -> dict[str, Any]:
    if "error" in answer:
        raise Unavailable(f"The log refused: {answer['error'].get('description')}")
    return answer
