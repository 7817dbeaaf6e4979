"""Writing rows together with their checkpoint, and reading a conversation back from them."""

from datetime import timedelta
from typing import NamedTuple

import asyncpg
import msgspec

from turnlog.core.address import Address
from turnlog.core.conversation import Conversation, Head
from turnlog.core.items import Block, Call, Run, Turn
from turnlog.store.database import Database
from turnlog.store.rows import TABLES, Rows


class Checkpoint(NamedTuple):
    partition: int
    seq: int
    stamp: bytes


class Stored(NamedTuple):
    conversation: Conversation
    set_aside: str | None


# Postgres, or its driver, refuses a value: no retry will help.
BAD_ROW = (asyncpg.DataError, asyncpg.ProgramLimitExceededError, ValueError, OverflowError)

_decode_head = msgspec.json.Decoder(Head).decode
_decode_items = msgspec.json.Decoder(list[Run | Turn | Block | Call]).decode


def _upsert(parameter: int, name: str) -> str:
    key, rest = TABLES[name]
    excluded = ", ".join(f"excluded.{column}" for column in rest.split(", "))
    return f"""{name} as (
        insert into turnlog.{name} select * from unnest(${parameter}::turnlog.{name}[])
        where exists (select from moved)
        on conflict ({key}) do update set ({rest}) = row({excluded}))"""


# One statement, so one transaction and one round trip.
_COMMIT = f"""
    with moved as (
        update turnlog.checkpoints set seq = $3, stamp = $4
        where partition = $1 and seq = $2 returning 1),
    {", ".join(_upsert(number, name) for number, name in enumerate(TABLES, 5))}
    select from moved"""

_HOLD = """
    insert into turnlog.checkpoints as c (partition, holder, held_until)
    values ($1, $2, now() + $3)
    on conflict (partition) do update set holder = $2, held_until = now() + $3
    where c.holder = $2 or c.held_until < now()
    returning partition, seq, stamp"""

_LOAD = """
    select head, set_aside,
        (select string_agg(item, ',' order by run) from turnlog.runs
         where tenant = $1 and conversation = $2),
        (select string_agg(item, ',' order by turn) from turnlog.turns
         where tenant = $1 and conversation = $2),
        (select string_agg(item, ',') from turnlog.blocks where tenant = $1 and conversation = $2)
    from turnlog.conversations where tenant = $1 and id = $2"""

_SET_ASIDE = """
    insert into turnlog.conversations (tenant, id, created_at, updated_at, seq, set_aside)
    values ($1, $2, now(), now(), 0, $3)
    on conflict (id, tenant) do update set set_aside = $3, due_at = null"""


async def hold(
    database: Database, partition: int, holder: str, seconds: float
) -> Checkpoint | None:
    """Become or stay the partition's projector for `seconds`. None if another is."""
    rows = await database.fetch(_HOLD, partition, holder, timedelta(seconds=seconds))
    return Checkpoint(*rows[0]) if rows else None


async def release(database: Database, holder: str) -> None:
    query = "update turnlog.checkpoints set held_until = '-infinity' where holder = $1"
    await database.fetch(query, holder, timeout=1)


async def checkpoints(database: Database, timeout: float = 30) -> list[Checkpoint]:
    query = "select partition, seq, stamp from turnlog.checkpoints"
    return [Checkpoint(*row) for row in await database.fetch(query, timeout=timeout)]


async def commit(database: Database, before: Checkpoint, after: Checkpoint, rows: Rows) -> bool:
    """Write the rows and move the checkpoint, or do neither if it is no longer at `before`."""
    move = before.partition, before.seq, after.seq, after.stamp
    return bool(await database.fetch(_COMMIT, *move, *rows.tables.values(), timeout=300))


async def rehearse(database: Database, at: Checkpoint, rows: Rows) -> None:
    """Raises what committing these rows would. Nothing is written."""
    async with database.connection() as connection:
        transaction = connection.transaction()
        await transaction.start()
        try:
            move = at.partition, at.seq, at.seq, at.stamp
            await connection.fetch(_COMMIT, *move, *rows.tables.values())
        finally:
            await transaction.rollback()


async def set_aside(database: Database, address: Address, why: str) -> None:
    await database.fetch(_SET_ASIDE, address.tenant, address.conversation, why.replace("\0", ""))


async def load(database: Database, address: Address, timeout: float = 30) -> Stored:
    """The stored state, from one snapshot. An unknown conversation is an empty one."""
    rows = await database.fetch(_LOAD, address.tenant, address.conversation, timeout=timeout)
    head, why, *items = rows[0] if rows else (None, None)
    if head is None:
        return Stored(Conversation(), why)
    decoded = _decode_items(b"[%b]" % b",".join(filter(None, items)))
    return Stored(Conversation(_decode_head(head), decoded), why)
