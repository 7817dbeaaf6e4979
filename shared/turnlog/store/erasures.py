"""The erased conversations, what is left to do for them, and those that retention has due."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

import msgspec

from turnlog.core.address import Address
from turnlog.core.conversation import Head
from turnlog.core.show import moment
from turnlog.store.database import Connection, Database
from turnlog.store.rows import TABLES, Erasure, Rows, decode_head

_NOTE = """
    insert into turnlog.erasures values ($1, $2, $3, $4, $5, $6, false)
    on conflict (id, tenant) do update set seq = $5, head = $6, wiped = false"""

_ORPHANS = """
    select f.tenant, f.id, e.head from turnlog.forks f
    join turnlog.erasures e on (e.id, e.tenant) = (f.original, f.tenant)
    join turnlog.checkpoints c on c.partition = f.partition and c.holder = $1
    where not exists (select from turnlog.erasures o where (o.id, o.tenant) = (f.id, f.tenant))
    limit $2"""

_FINISH = """
    with done as (
        update turnlog.erasures set wiped = true where tenant = $1 and id = $2 and seq = $3
        returning 1)
    delete from turnlog.forks where tenant = $1 and id = $2 and exists (select from done)
    and not exists (select from turnlog.forks where tenant = $1 and original = $2)"""

_FAMILY = """
    with recursive family (id) as (
        select $2::text collate "C"
        union select f.id from turnlog.forks f join family on f.original = family.id
        where f.tenant = $1)"""

_FORK_DECIDERS = f"""{_FAMILY}
    select distinct k.decided_by from family
    join turnlog.calls k on (k.conversation, k.tenant) = (family.id, $1)
    join turnlog.call_transitions t
        on (t.conversation, t.tenant, t.call, t.state) = (k.conversation, $1, k.id, 'running')
    where k.origin = 'fork' and not k.copied and k.decided_by is not null"""

_IS_DONE = f"""{_FAMILY}
    select bool_and(coalesce(e.wiped, false)) from family
    left join turnlog.erasures e on (e.id, e.tenant) = (family.id, $1)"""

# The rows do not say whether an external call is a proxied one, so the log decides those.
_EXPIRED = """
    select tenant, id, updated_at from turnlog.conversations c
    where updated_at <= $1 and (updated_at, id, tenant) > ($3, $4, $5)
    and status in ('finished', 'failed', 'cancelled') and set_aside is null
    and not exists (
        select from turnlog.calls k where (k.conversation, k.tenant) = (c.id, c.tenant)
        and (unresolved and executor <> 'external'
            or decision is not null and (c.updated_at <= $2) is not true))
    and not exists (
        select from turnlog.forks f join turnlog.conversations using (id, tenant)
        where (f.original, f.tenant) = (c.id, c.tenant))
    order by updated_at, id, tenant limit $6"""


class Expired(NamedTuple):
    tenant: str
    id: str
    updated_at: datetime


async def write(connection: Connection, partition: int, rows: Rows) -> None:
    """In the transaction that moves the checkpoint."""
    await connection.executemany(
        "insert into turnlog.forks values ($1, $2, $3, $4) on conflict do nothing",
        [(a.tenant, a.conversation, partition, of) for a, of in rows.forks.items()],
    )
    await note(connection, partition, rows.erased)


async def note(connection: Connection, partition: int, erased: Mapping[Address, Erasure]) -> None:
    """Remove their rows, and leave the rest to the eraser."""
    names = [(address.tenant, address.conversation) for address in erased]
    for table in TABLES:
        id = "id" if table == "conversations" else "conversation"
        query = f"delete from turnlog.{table} where tenant = $1 and {id} = $2"
        await connection.executemany(query, names)
    values = [
        (*name, partition, moment(head.at), seq, msgspec.json.encode(head))
        for name, (head, seq) in zip(names, erased.values(), strict=True)
    ]
    await connection.executemany(_NOTE, values)


async def of_partition(
    database: Database, partition: int, after: Address | None
) -> dict[Address, Head]:
    """A page of them."""
    rows = await database.fetch(
        "select tenant, id, head from turnlog.erasures where partition = $1"
        " and (id, tenant) > ($2, $3) order by id, tenant limit 500",
        partition,
        *((after.conversation, after.tenant) if after else ("", "")),
    )
    return {Address(tenant, id): decode_head(head) for tenant, id, head in rows}


async def reopen(database: Database, partition: int) -> None:
    query = "update turnlog.erasures set wiped = false where partition = $1 and wiped"
    await database.fetch(query, partition, timeout=3600)


async def unwiped(
    database: Database, holder: str, skip: Collection[Address], limit: int
) -> dict[Address, int]:
    """In the partitions that `holder` projects, each with its last record."""
    rows = await database.fetch(
        "select tenant, id, e.seq from turnlog.erasures e"
        " join turnlog.checkpoints using (partition)"
        " where not wiped and holder = $1 and tenant || '.' || id <> all($2)"
        " order by erased_at desc limit $3",
        holder,
        [f"{address.tenant}.{address.conversation}" for address in skip],
        limit,
    )
    return {Address(tenant, id): seq for tenant, id, seq in rows}


async def orphans(database: Database, holder: str, limit: int) -> dict[Address, Head]:
    """Forks that have outlived their original, each with the head of that."""
    rows = await database.fetch(_ORPHANS, holder, limit)
    return {Address(tenant, id): decode_head(head) for tenant, id, head in rows}


async def finish(database: Database, address: Address, seq: int) -> None:
    """Unless a record has come after `seq` meanwhile."""
    await database.fetch(_FINISH, address.tenant, address.conversation, seq)


async def is_done(database: Database, address: Address) -> bool:
    """For its forks too, and theirs."""
    return bool((await database.fetch(_IS_DONE, address.tenant, address.conversation))[0][0])


async def fork_deciders(database: Database, address: Address) -> set[str]:
    """Who approved a call that really started in a fork, as the audit trail has it."""
    rows = await database.fetch(_FORK_DECIDERS, address.tenant, address.conversation)
    return {row[0] for row in rows}


async def expired(
    database: Database, idle: int, audit: int | None, after: Expired | None, limit: int
) -> list[Expired]:
    """Those last active by `idle`, or with a decision by `audit`, and with no fork left."""
    tenant, id, at = after or ("", "", datetime.min)
    until = moment(idle), None if audit is None else moment(audit)
    return [Expired(*row) for row in await database.fetch(_EXPIRED, *until, at, id, tenant, limit)]
