"""The object store: bodies that are too large for a message, and a conversation's files.

The format is that of NATS's object store. But a name starts with `<tenant>.<conversation>.`, and
so does the subject of its chunks, by which an erasure finds them, even those of a broken upload.
"""

import asyncio
import contextlib
import hashlib
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import msgspec
from nats.js.errors import APIError, DigestMismatchError, NotFoundError
from nats.js.object_store import ObjectStore

from turnlog.core.address import Address
from turnlog.errors import NotFound, Unavailable
from turnlog.log import failover, streams
from turnlog.log.broker import TIMEOUT, Broker, checked, reaching_nats

_CHUNK, _HEADER_ROOM = 128 << 10, 1024
_CATCH_UP_SECONDS = 1.0


class _Chunk(msgspec.Struct, frozen=True):
    seq: int = 0
    data: bytes = b""


class _Answer(msgspec.Struct):
    message: _Chunk = _Chunk()
    error: dict[str, Any] | None = None


def chunks_subject(bucket: str, upload: str) -> str:
    return f"$O.{bucket}.C.{upload}"


def described_at(bucket: str, chunks: str) -> str:
    """The subject of an object's description, from that of its chunks."""
    name = chunks.removeprefix(chunks_subject(bucket, "")).rpartition(".")[0]
    return f"$O.{bucket}.M.{urlsafe_b64encode(name.encode()).decode()}"


def _digest(data: bytes) -> str:
    return f"SHA-256={urlsafe_b64encode(hashlib.sha256(data).digest()).decode()}"


async def put(broker: Broker, name: str, data: bytes, bucket: str = streams.OBJECTS) -> None:
    """An earlier object of that name stays: a purge would put it out of an erasure's reach."""
    upload, size = (
        f"{name}.{secrets.token_hex(6)}",
        min(_CHUNK, broker.nc.max_payload - _HEADER_ROOM),
    )
    subject, starts = chunks_subject(bucket, upload), range(0, len(data), size)
    for start in starts:
        checked(await broker.request(subject, data[start : start + size]))
    description = {
        "name": name,
        "bucket": bucket,
        "nuid": upload,
        "size": len(data),
        "chunks": len(starts),
        "digest": _digest(data),
    }
    checked(await broker.request(described_at(bucket, subject), msgspec.json.encode(description)))


async def read(store: ObjectStore, name: str) -> bytes:
    """From the stream's leader. The client's consumer could land on a node that is dead."""
    info, chunks, seq = await store.get_info(name), list[bytes](), 0
    api = f"$JS.API.STREAM.MSG.GET.{streams.of_bucket(info.bucket)}"
    for _ in range(info.chunks or 0):
        which = {"seq": seq + 1, "next_by_subj": chunks_subject(info.bucket, info.nuid)}
        reply = await store._js._nc.request(api, msgspec.json.encode(which), TIMEOUT)
        answer = msgspec.json.decode(reply.data, type=_Answer)
        if answer.error:
            APIError.from_error(answer.error)
        seq = answer.message.seq
        chunks.append(answer.message.data)
    data = b"".join(chunks)
    if chunks and info.digest != _digest(data):
        raise DigestMismatchError
    return data


async def get(broker: Broker, name: str) -> bytes | None:
    data = await _get(broker, name)
    if data is None and broker.in_cluster:
        # A missing body sets its conversation aside, and a new or deposed leader can be behind.
        await asyncio.sleep(_CATCH_UP_SECONDS)
        if not failover.has_majority(
            await streams.info(broker, streams.of_bucket(streams.OBJECTS)) or {}
        ):
            raise Unavailable("The object store has no leader.")
        data = await _get(broker, name)
    return data


async def _get(broker: Broker, name: str) -> bytes | None:
    with reaching_nats():
        store = await broker.js.object_store(streams.OBJECTS)
        with contextlib.suppress(NotFoundError):
            return await read(store, name)
    return None


class Files:
    """One conversation's files, by their hash."""

    def __init__(
        self, broker: Broker, address: Address, store: Callable[[str, bytes], Awaitable[None]]
    ) -> None:
        self._broker, self._store = broker, store
        self._prefix = f"{address.tenant}.{address.conversation}.file."

    async def put(self, contents: Mapping[str, bytes]) -> None:
        """Before the fact that names them is appended."""
        for id, data in contents.items():
            if not await self._has(id):
                await self._store(self._prefix + id, data)

    async def _has(self, id: str) -> bool:
        with reaching_nats():
            store = await self._broker.js.object_store(streams.OBJECTS)
            with contextlib.suppress(NotFoundError):
                return bool(await store.get_info(self._prefix + id))
        return False

    async def get(self, ids: Iterable[str]) -> dict[str, bytes]:
        contents = {}
        for id in ids:
            data = await get(self._broker, self._prefix + id)
            if data is None:
                raise NotFound(f"The file {id} is not in the object store.")
            contents[id] = data
        return contents
