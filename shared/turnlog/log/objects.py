"""The object store: bodies that are too large for a message, and a conversation's files."""

import asyncio
import contextlib
import io
from collections.abc import Iterable, Mapping

from nats.js.errors import NotFoundError
from nats.js.object_store import ObjectStore

from turnlog.core.address import Address
from turnlog.errors import NotFound
from turnlog.log import streams
from turnlog.log.broker import Broker, reaching_nats


async def put(broker: Broker, name: str, data: bytes) -> None:
    with reaching_nats():
        await (await broker.js.object_store(streams.OBJECTS)).put(name, data)


async def read(store: ObjectStore, name: str) -> bytes:
    # Left to itself the client joins chunks in quadratic time, and waits for ever for lost ones.
    await asyncio.wait_for(store.get(name, writeinto=(buffer := io.BytesIO())), 30)
    return buffer.getvalue()


async def get(broker: Broker, name: str) -> bytes | None:
    with reaching_nats():
        store = await broker.js.object_store(streams.OBJECTS)
        with contextlib.suppress(NotFoundError):
            return await read(store, name)
    return None


class Files:
    """One conversation's files, by their hash."""

    def __init__(self, broker: Broker, address: Address) -> None:
        self._broker = broker
        self._prefix = f"{address.tenant}.{address.conversation}.file."

    async def put(self, contents: Mapping[str, bytes]) -> None:
        """Before the fact that names them is appended."""
        for id, data in contents.items():
            if not await self._has(id):
                await put(self._broker, self._prefix + id, data)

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
