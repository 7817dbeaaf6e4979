"""Rebuilding and verifying a log of invoice runs, with the services stopped.

Cost is mostly per record, so two logs are taken: one of a model at its usual pace, where a record
holds a frame or two, and one of a model that answers at once, where it holds a turn.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from uuid import uuid4

from bench.deployment import Deployment, deploy
from bench.measures import checked_run
from bench.rows import Row
from bench.session import Session
from bench.workload import expect
from turnlog.core import frames
from turnlog.core.events import Facts
from turnlog.log.log import Log
from turnlog.repair.commands import rebuild, verify
from turnlog.store.database import Database

_TARGET = "200000"
_RUNS_PER_CONVERSATION = 3
# The agent, how many conversations it has, and how many of them at once.
_LOGS = {"paced": ("paced-anthropic", 200, 200), "unpaced": ("unpaced-anthropic", 600, 32)}


async def _fill(turnlog: Deployment, conversations: int, at_once: int) -> None:
    remaining = iter(range(conversations))

    async def user() -> None:
        for _ in remaining:
            conversation = uuid4().hex
            for _ in range(_RUNS_PER_CONVERSATION):
                await checked_run(turnlog, conversation)

    await asyncio.gather(*(user() for _ in range(at_once)))
    await turnlog.settle()


async def _count(log: Log) -> tuple[int, int]:
    """The log's records and events."""
    records = events = 0
    for partition in range(log.partitions):
        async with log.follow(partition, 0) as cursor:
            while cursor.pending:
                for seq, _, data in await cursor.take():
                    record = await log.record(seq, data)
                    held = record.facts if isinstance(record, Facts) else frames.split(record.data)
                    records, events = records + 1, events + len(held)
    return records, events


async def _rates(turnlog: Deployment, name: str, conversations: int) -> AsyncIterator[Row]:
    urls = turnlog.environment
    async with (
        Log.open(urls["TURNLOG_NATS_URL"]) as log,
        Database.open(urls["TURNLOG_DATABASE_URL"]) as database,
    ):
        records, events = await _count(log)
        await turnlog.postgres.execute("drop schema turnlog cascade")
        for command, target in ((rebuild, _TARGET), (verify, "")):
            servers, own = sum(turnlog.cpu_seconds().values()), time.process_time()
            report = await command(log, database)
            own, servers = time.process_time() - own, sum(turnlog.cpu_seconds().values()) - servers
            note = (
                f"{events:,} events, {events / records:.1f} a record; "
                f"{events / (own + servers):,.0f} with the CPU of NATS and Postgres"
            )
            title = f"{command.__name__}, {name} log"
            yield Row(title, events / own, "events/CPU s", at_least=target, note=note)
        expect(report.clean and report.conversations == conversations, "the rebuilt rows differ")


class Rebuild:
    name, slow = "rebuild", False

    async def __call__(self, session: Session) -> AsyncIterator[Row]:
        for name, (agent, conversations, at_once) in _LOGS.items():
            conversations = conversations * session.scale // (10 if session.quick else 1)
            async with deploy(session.rig) as turnlog:
                turnlog.agent = agent
                await _fill(turnlog, conversations, at_once)
                await turnlog.stop()
                async for row in _rates(turnlog, name, conversations):
                    yield row


CASES = [Rebuild()]
