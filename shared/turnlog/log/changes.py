"""The changes stream.

Changes go out in bursts, in the log's order. Each but the first of a burst is stored only if the
one before it was the last that the stream stored. So none can overtake one that was refused or
lost, and the acknowledgement of the last stands for all.
"""

import asyncio
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from nats.js.errors import NotFoundError

from turnlog.core.changes import Abridged, Change
from turnlog.errors import Unavailable
from turnlog.log import objects, streams
from turnlog.log.broker import SECOND, Broker, checked, reaching_nats
from turnlog.log.direct import message

STREAM = "TURNLOG_CHANGES"
OBJECTS = "TURNLOG_LARGE_CHANGES"
# The name of the bookmarks that say how far the log has been announced.
READER = "changes"

_CENTURY = 100 * 365 * 86400
_WRONG_LAST_ID = 10070
_BURST, _BURST_BYTES = 512, 512 << 10
_MAX_MESSAGE, _HEADER_ROOM = 1 << 20, 1024
_SHORT_FIELD = 1024

_encode = msgspec.json.Encoder().encode


def subject(kind: str, tenant: str = "*", conversation: str = "*") -> str:
    return f"turnlog.changes.{tenant}.{conversation}.{kind}"


class Packed(NamedTuple):
    subject: bytes
    id: bytes
    body: bytes


def pack(change: Change[Any]) -> Packed:
    to = subject(change.kind, change.tenant, change.conversation)
    return Packed(to.encode(), change.id.encode(), _encode(change))


async def ensure(broker: Broker, keep_seconds: float) -> None:
    """Create what is missing, and set how long changes are kept. Other limits stay as they are."""
    age = int(min(max(keep_seconds, 1), _CENTURY) * SECOND)
    window = min(age, 120 * SECOND)
    kept = {"max_age": age, "duplicate_window": window}
    config = {"subjects": [subject(">")], "discard": "new", **kept}
    await _keep_for(broker, await streams.ensure_stream(broker, STREAM, config), **kept)
    # An object is stored before its change, and has to outlast it.
    bucket = await streams.ensure_bucket(broker, OBJECTS)
    await _keep_for(broker, bucket, max_age=age + 3600 * SECOND)


async def _keep_for(broker: Broker, config: streams.Config, **wanted: int) -> None:
    if config["max_age"] != wanted["max_age"]:
        checked(await broker.api(f"STREAM.UPDATE.{config['name']}", **config | wanted))


class Publisher:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def publish(self, changes: Sequence[Packed]) -> None:
        """Store them in order. After Unavailable, the first so many may have been stored."""
        limit = min(self._broker.nc.max_payload, _MAX_MESSAGE) - _HEADER_ROOM
        changes = [c if len(c.body) <= limit else await self._abridge(c) for c in changes]
        if self._broker.in_cluster:
            await self._publish_in_rounds(changes)
        else:
            await self._publish_in_bursts(changes)

    async def _publish_in_rounds(self, changes: Sequence[Packed]) -> None:
        """Each round has the next change of every conversation, and awaits all their answers.

        A cluster may keep the id of a change that it refused, so a burst could not be repeated.
        """
        queues: dict[tuple[bytes, ...], list[Packed]] = {}
        for each in changes:
            queues.setdefault(tuple(each.subject.split(b".")[2:4]), []).append(each)
        going = list(queues.values())
        for number in itertools.count():
            if not (going := [queue for queue in going if number < len(queue)]):
                return
            for start in range(0, len(going), _BURST):
                sent = (self._send([queue[number]]) for queue in going[start : start + _BURST])
                for error in filter(None, await asyncio.gather(*sent)):
                    raise Unavailable(f"{STREAM} refused a change: {error.get('description')}")

    async def _publish_in_bursts(self, changes: Sequence[Packed]) -> None:
        done, count = 0, _BURST
        while done < len(changes):
            burst = changes[done : done + count]
            sizes = itertools.accumulate(len(each.body) for each in burst)
            burst = burst[: max(sum(size <= _BURST_BYTES for size in sizes), 1)]
            error = await self._send(burst)
            if error is None:
                done, count = done + len(burst), min(count * 2, _BURST)
            elif error.get("err_code") == _WRONG_LAST_ID:
                # One was refused or a repeat, or another projector came between. Alone, it tells.
                count = max(len(burst) // 4, 1)
            else:
                raise Unavailable(f"{STREAM} refused a change: {error.get('description')}")

    async def _send(self, burst: Sequence[Packed]) -> dict[str, Any] | None:
        headers = [b"Nats-Msg-Id: %b\r\n" % each.id for each in burst]
        for number, before in enumerate(burst[:-1], 1):
            headers[number] += b"Nats-Expected-Last-Msg-Id: %b\r\n" % before.id
        ahead = b"".join(
            message(each.subject, each.body, b"", own)
            for each, own in zip(burst[:-1], headers, strict=False)
        )
        to, _, body = burst[-1]
        answer = await self._broker.request(to.decode(), body, headers[-1], ahead=ahead)
        if answer.get("duplicate") and not answer["seq"]:
            # NATS 2.10 calls it a repeat as soon as it has proposed it, which may come to nothing.
            raise Unavailable(f"{STREAM} knows a change's id, and has not stored it.")
        return answer.get("error")

    async def _abridge(self, packed: Packed) -> Packed:
        change = msgspec.json.decode(packed.body, type=Change[dict[str, msgspec.Raw]])
        name = f"{change.tenant}.{change.conversation}.{change.id}"
        with reaching_nats():
            store = await self._broker.js.object_store(OBJECTS)
            try:
                await store.get_info(name)
            except NotFoundError:
                await objects.put(self._broker, name, packed.body, OBJECTS)
        short = {field: raw for field, raw in change.item.items() if len(raw) <= _SHORT_FIELD}
        fields: dict[str, Any] = {**msgspec.structs.asdict(change), "item": short}
        return packed._replace(body=_encode(Abridged(**fields, object=name)))
