"""Erasing conversations that have been idle for long. Postgres finds them, and the log decides."""

import asyncio
import contextlib
from functools import partial

from turnlog import clock
from turnlog.core import erasure
from turnlog.core.address import Address
from turnlog.core.erasure import Retention
from turnlog.errors import Unavailable
from turnlog.live.conversations import Conversations
from turnlog.store import erasures, projection
from turnlog_services.approvals.sweeper import attempt

_DAY = 86_400_000
# Few, since each is loaded whole.
_PAGE = 8


async def enforce(conversations: Conversations, days: float, audit_days: float | None) -> None:
    retention = Retention(
        round(days * _DAY), None if audit_days is None else round(audit_days * _DAY)
    )
    while True:
        with contextlib.suppress(Unavailable):
            await _sweep(conversations, retention)
        await asyncio.sleep(min(max(retention.idle / 10_000, 0.2), 600))


async def _until_projected(conversations: Conversations) -> None:
    """Only the rows know of a fork, which goes with its original and may be in any partition."""
    log, database = conversations.sources[:2]
    ends = {partition: (await log.last(partition)).seq for partition in range(log.partitions)}
    while True:
        reached = {each.partition: each.seq for each in await projection.checkpoints(database)}
        if all(reached.get(partition, 0) >= seq for partition, seq in ends.items()):
            return
        await asyncio.sleep(0.2)


async def _sweep(conversations: Conversations, retention: Retention) -> None:
    await _until_projected(conversations)
    database, now, after = conversations.sources.database, clock.now(), None
    idle, audit = (None if period is None else max(now - period, 0) for period in retention)
    command = partial(erasure.expire, retention=retention)
    while page := await erasures.expired(database, idle or 0, audit, after, _PAGE):
        addresses = (Address(each.tenant, each.id) for each in page)
        await asyncio.gather(*(attempt(conversations, each, command) for each in addresses))
        after = page[-1]
