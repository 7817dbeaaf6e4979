"""Subscribing to changes with FastStream."""

from collections.abc import Awaitable, Callable
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import msgspec
from faststream import AckPolicy
from faststream.nats import ConsumerConfig, JStream, NatsBroker, PullSub

from turnlog.core.address import check_id
from turnlog.core.changes import KINDS, Change
from turnlog.core.view import Call, Other, Run, Text, Thinking, Turn
from turnlog.errors import Invalid
from turnlog.log import objects
from turnlog.log.changes import OBJECTS, STREAM, subject

__all__ = ["Call", "Change", "Other", "Run", "Text", "Thinking", "Turn", "subscriber"]

Handler = TypeVar("Handler", bound=Callable[[Change[Any]], Awaitable[object]])

_PATTERNS = {*KINDS, *(f"{kind.partition('.')[0]}.*" for kind in KINDS), "*.*"}


class _Named(msgspec.Struct):
    name: str | None = None
    executor: str | None = None


class _Envelope(msgspec.Struct):
    kind: str
    item: _Named
    object: str | None = None


_generic: Any = Change
_DECODERS = {kind: msgspec.json.Decoder(_generic[item]) for kind, item in KINDS.items()}


async def _undecoded(message: Any) -> Any:
    return message


def subscriber(
    broker: NatsBroker,
    name: str,
    kind: str,
    *,
    tool: str | None = None,
    external: bool = False,
    tenant: str | None = None,
    timeout: float = 30,
    retry_after: float = 1,
) -> Callable[[Handler], Handler]:
    """Have a function called with each change of a `kind`, such as `call.succeeded` or `run.*`.

    `tool` passes over calls that were run outside, unless `external` is set: any user can name such
    a tool and make up its result.

    NATS keeps the position under `name`. Changes come one at a time, so they stay in order across
    crashes and processes. One comes again `retry_after` seconds after the function has raised, and
    `timeout` seconds after it was handed to a process that never finished with it.
    """
    check_id("subscriber's name", name)
    if kind not in _PATTERNS:
        raise Invalid(f"There is no change {kind!r}. There are: {', '.join(sorted(_PATTERNS))}.")
    if tool is not None and not kind.startswith("call."):
        raise Invalid(f"Only calls have a tool, and {kind!r} is not a call's change.")
    register = broker.subscriber(
        subject(kind, "*" if tenant is None else check_id("tenant", tenant)),
        stream=JStream(STREAM, declare=False),
        durable=name,
        pull_sub=PullSub(1),
        config=ConsumerConfig(max_ack_pending=1, ack_wait=timeout),
        ack_policy=AckPolicy.NACK_ON_ERROR,
        decoder=_undecoded,
        no_reply=True,
    )

    async def read(body: bytes) -> Change[Any] | None:
        envelope = msgspec.json.decode(body, type=_Envelope)
        # NATS keeps the subject that the name was first used with.
        if not fnmatchcase(envelope.kind, kind) or tool not in (None, envelope.item.name):
            return None
        if tool and envelope.item.executor == "external" and not external:
            return None
        if envelope.object:
            store = await (await broker.connect()).jetstream().object_store(OBJECTS)
            body = await objects.read(store, envelope.object)
        change: Change[Any] = _DECODERS[envelope.kind].decode(body)
        return change if tenant in (None, change.tenant) else None

    def decorate(handler: Handler) -> Handler:
        async def receive(message: Any) -> None:
            try:
                if change := await read(message.body):
                    await handler(change)
            except Exception:
                await message.nack(delay=retry_after)
                raise

        register(receive)
        return handler

    return decorate
