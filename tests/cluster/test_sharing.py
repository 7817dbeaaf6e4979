"""Several processes on the same servers."""

import asyncio
import contextlib
from collections import Counter

from tests.crashes.cluster import until
from turnlog.log.log import Log
from turnlog.nats_options import NatsOptions
from turnlog.store import roster
from turnlog.store.database import Database
from turnlog_services.projector.service import Projector


async def test_concurrent_first_starts_agree(turnlog):
    await turnlog._empty_servers()

    async def start(partitions):
        async with (
            Log.open(turnlog.servers.nats_url, NatsOptions(partitions=partitions)) as log,
            Database.open(turnlog.servers.database_url),
        ):
            return log.partitions

    assert len(set(await asyncio.gather(*map(start, range(1, 9))))) == 1


async def test_projectors_share_the_partitions_and_take_over(turnlog):
    servers = turnlog.servers
    await turnlog._empty_servers()
    async with Database.open(servers.database_url) as database, contextlib.AsyncExitStack() as ends:

        async def start(holder):
            stack = await ends.enter_async_context(contextlib.AsyncExitStack())
            log = await stack.enter_async_context(Log.open(servers.nats_url))
            await stack.enter_async_context(Projector(log, database, holder, 1).serving())
            return stack, log

        async def held(**expected):
            async def is_so():
                query = "select holder from turnlog.checkpoints where held_until > now()"
                return Counter(row[0] for row in await database.fetch(query)) == expected

            await until(is_so, 30)

        first, _ = await start("a")
        await held(a=4)
        _, log = await start("b")
        await held(a=2, b=2)
        await start("c")
        await held(a=2, b=1, c=1)
        await first.aclose()
        await held(b=2, c=2)
        await log.broker.nc.close()
        await held(c=4)
        # One that was killed leaves its name behind.
        await roster.attend(database, "dead", 2)
        await held(c=2)
        await held(c=4)
