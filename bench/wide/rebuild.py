"""Rebuilding and verifying a log of invoice runs, with the services stopped.

Cost is mostly per record, and how many frames a record holds depends on the model's pace and on
load. So real conversations are recorded, and written many times over at fixed packings.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from itertools import groupby
from uuid import uuid4

from msgspec.structs import replace

from bench.deployment import Deployment, deploy
from bench.measures import checked_run
from bench.rows import Row
from bench.session import Session
from bench.workload import expect
from turnlog.core import frames
from turnlog.core.address import Address
from turnlog.core.events import Facts, Record
from turnlog.log import codec, streams
from turnlog.log.log import Log
from turnlog.repair.commands import rebuild, verify
from turnlog.store.database import Database

_TARGET = "200000"
_CONVERSATIONS, _RUNS_EACH, _AT_ONCE = 300, 3, 30
# One is a model at its usual pace on an idle server, and two on a busy one.
_FRAMES_PER_RECORD = (1, 2, 16)


def _packed(records: list[Record], size: int) -> Iterator[Record]:
    for kind, group in groupby(records, type):
        same = list(group)
        if kind is Facts:
            yield from same
            continue
        parts = frames.split(b"".join(record.data for record in same))
        for first in range(0, len(parts), size):
            yield replace(same[0], first=first, data=b"".join(parts[first : first + size]))


async def _write(log: Log, records: list[Record], conversations: int) -> None:
    """Interleaved, as live traffic is."""
    for _ in range(conversations // _AT_ONCE):
        logs = [log.of(Address("default", uuid4().hex)) for _ in range(_AT_ONCE)]
        for record in records:
            kind = "facts" if isinstance(record, Facts) else "frames"
            message = codec.pack(*codec.encode(record))
            for each in logs:
                tokens = f"default.{each.address.conversation}.{kind}"
                await log.broker.nc.publish(streams.subject(each.partition, tokens), message)
            if kind == "facts":
                await log.broker.nc.flush(60)
        for each in logs:
            while (await each.last_facts())[1] != records[-1].id:
                await asyncio.sleep(0.05)


async def _rates(
    turnlog: Deployment, log: Log, database: Database, records: list[Record], conversations: int
) -> AsyncIterator[Row]:
    held = (r.facts if isinstance(r, Facts) else frames.split(r.data) for r in records)
    events = conversations * sum(map(len, held))
    for partition in range(log.partitions):
        await turnlog.js.purge_stream(streams.name(partition))
    await _write(log, records, conversations)
    await turnlog.postgres.execute("drop schema turnlog cascade")
    for command, target in ((rebuild, _TARGET), (verify, "")):
        servers, own = sum(turnlog.cpu_seconds().values()), time.process_time()
        report = await command(log, database)
        own, servers = time.process_time() - own, sum(turnlog.cpu_seconds().values()) - servers
        note = f"{events:,} events; {events / (own + servers):,.0f} with NATS and Postgres counted"
        yield Row(command.__name__, events / own, "events/CPU s", at_least=target, note=note)
    expect(report.clean and report.conversations == conversations, "the rebuilt rows differ")


class Rebuild:
    name, slow = "rebuild", False

    async def __call__(self, session: Session) -> AsyncIterator[Row]:
        conversations = _CONVERSATIONS * session.scale // (10 if session.quick else 1)
        async with deploy(session.rig) as turnlog:
            for _ in range(_RUNS_EACH):
                await checked_run(turnlog, "recorded")
            await turnlog.stop()
            async with (
                Log.open(turnlog.environment["TURNLOG_NATS_URL"]) as log,
                Database.open(turnlog.environment["TURNLOG_DATABASE_URL"]) as database,
            ):
                recorded = await log.of(Address("default", "recorded")).read()
                for size in _FRAMES_PER_RECORD:
                    records = list(_packed(recorded, size))
                    async for row in _rates(turnlog, log, database, records, conversations):
                        row.name += f", frames packed by {size}"
                        yield row


CASES = [Rebuild()]
