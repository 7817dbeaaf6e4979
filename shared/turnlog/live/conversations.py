"""The conversations that this process is working on. All its services share one fold of each."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

import nats.errors

from turnlog.core.address import Address
from turnlog.core.decide import Command
from turnlog.core.events import Facts
from turnlog.live.guard import Guard
from turnlog.live.replica import Replica, Sources
from turnlog.log.log import Log
from turnlog.permits import Permits
from turnlog.store.database import Database
from turnlog.tasks import beside

# What is kept of conversations that nothing holds, in case they go on.
_IDLE_COUNT, _IDLE_BYTES, _IDLE_SECONDS = 256, 64 << 20, 30
# Republishing can drop a last record, so silence is checked against the log.
_SILENCE_WORKING, _SILENCE_RESTING = 2, 15
_STARTS_AT_ONCE = 6


class Conversations:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        # Each piece of work enters here, and each request.
        self.starts = Permits(_STARTS_AT_ONCE)
        self._replicas: dict[Address, Replica] = {}
        # Oldest first, each with its size when it was let go.
        self._idle: dict[Address, int] = {}
        self._idle_bytes = 0
        self._seen = [0] * sources.log.partitions
        sources.log.broker.on_reconnect.append(self._sync_all)

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, log: Log, database: Database) -> AsyncIterator["Conversations"]:
        guard = Guard(log, database)
        conversations = cls(Sources(log, database, guard.admit))
        async with beside(guard.keep(await guard.check()), conversations._keep()):
            yield conversations

    @contextlib.asynccontextmanager
    async def hold(self, address: Address) -> AsyncIterator[Replica]:
        """A replica that stays subscribed meanwhile. It may be stale or empty until it syncs."""
        replica = self._replicas.get(address)
        new = replica is None
        if replica is None:
            replica = self._replicas[address] = Replica(self.sources, self.sources.log.of(address))
        self._idle_bytes -= self._idle.pop(address, 0)
        replica.holders += 1
        try:
            if new:
                replica.subscription = await replica.log.subscribe(replica.receive)
            yield replica
        finally:
            replica.holders -= 1
            self._note(replica)
            if not replica.holders:
                self._idle[address] = replica.size
                self._idle_bytes += replica.size
                if replica.subscription is None or not replica.conversation.runs:
                    await self._drop(address)
                while len(self._idle) > _IDLE_COUNT or self._idle_bytes > _IDLE_BYTES:
                    await self._drop(next(iter(self._idle)))

    @contextlib.asynccontextmanager
    async def work_on(self, address: Address) -> AsyncIterator[Replica]:
        """As `hold`, for a worker. If the conversation is erased under it, it has nothing to do."""
        await self.starts.enter(address.tenant)
        async with self.hold(address) as replica:
            try:
                yield replica
            except Exception:
                if not (replica.conversation.head.erased or await replica.log.tombstone()):
                    raise

    async def execute(self, address: Address, writer: str, command: Command) -> Facts | None:
        async with self.hold(address) as replica:
            return await replica.execute(writer, command)

    def seen(self) -> list[int]:
        """Per partition, the last facts that this process knows of."""
        for replica in self._replicas.values():
            self._note(replica)
        return self._seen.copy()

    def _note(self, replica: Replica) -> None:
        partition = replica.log.partition
        self._seen[partition] = max(self._seen[partition], replica.conversation.head.facts_seq)

    async def _drop(self, address: Address) -> None:
        self._idle_bytes -= self._idle.pop(address)
        if subscription := self._replicas.pop(address).subscription:
            with contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()

    def _sync_all(self) -> None:
        self._seen = [0] * len(self._seen)
        for replica in self._replicas.values():
            replica.doubtful = True
            replica.sync_soon()

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(1)
            now = time.monotonic()
            for address, replica in list(self._replicas.items()):
                silence, run = now - replica.heard_at, replica.conversation.active
                working = run is not None and run.status == "running"
                if replica.holders:
                    limit = _SILENCE_WORKING if working else _SILENCE_RESTING
                    if replica.doubtful or silence > limit:
                        replica.sync_soon()
                elif silence > _IDLE_SECONDS and address in self._idle:
                    await self._drop(address)
