"""Writing rows together with their checkpoint, and reading a conversation back from them."""

from datetime import timedelta
from typing import NamedTuple

import asyncpg
import msgspec

from turnlog.core.address import Address
from turnlog.core.conversation import Conversation
from turnlog.core.items import Block, Call, Run, Turn
from turnlog.store import erasures
from turnlog.store.database import Connection, Database, brief_transaction
from turnlog.store.rows import TABLES, Rows, decode_head


class Checkpoint(NamedTuple):
    partition: int
    seq: int
    stamp: bytes
    epoch: int = 0
    subject: str = ""


CHECKPOINT = ", ".join(Checkpoint._fields)


class Stored(NamedTuple):
    conversation: Conversation
    set_aside: str | None


class _Undo(Exception):
    pass


# Postgres, or its driver, refuses a value: no retry will help.
BAD_ROW = (
    asyncpg.DataError,
    asyncpg.ProgramLimitExceededError,
    asyncpg.IntegrityConstraintViolationError,
    asyncpg.CardinalityViolationError,
    ValueError,
    OverflowError,
)


_decode_items = msgspec.json.Decoder(list[Run | Turn | Block | Call]).decode


def _upsert(parameter: int, name: str) -> str:
    key, rest = TABLES[name]
    excluded = ", ".join(f"excluded.{column}" for column in rest.split(", "))
    return f"""{name} as (
        insert into turnlog.{name} select * from unnest(${parameter}::turnlog.{name}[])
        where exists (select from moved)
        on conflict ({key}) do update set ({rest}) = row({excluded}))"""


def _upserts(first_parameter: int) -> str:
    return ", ".join(_upsert(number, name) for number, name in enumerate(TABLES, first_parameter))


# One statement, so one transaction and one round trip.
_COMMIT = f"""
    with moved as (
        update turnlog.checkpoints set seq = $4, stamp = $5, subject = $6
        where partition = $1 and seq = $2 and epoch = $3 returning 1),
    set_aside as (
        insert into turnlog.conversations (tenant, id, set_aside, created_at, updated_at, seq)
        select *, now(), now(), 0 from unnest($7::text[], $8::text[], $9::text[])
        where exists (select from moved)
        on conflict (id, tenant) do update set set_aside = excluded.set_aside, due_at = null),
    {_upserts(10)}
    select from moved"""

_TRY = f"with moved as (select), {_upserts(1)} select"

_HOLD = f"""
    insert into turnlog.checkpoints as c (partition, holder, held_until)
    values ($1, $2, now() + $3)
    on conflict (partition) do update set holder = $2, held_until = now() + $3
    where c.holder = $2 or c.held_until < now()
    returning {CHECKPOINT}"""

_LOAD = """
    select head, set_aside,
        (select string_agg(item, ',' order by run) from turnlog.runs
         where tenant = $1 and conversation = $2),
        (select string_agg(item, ',' order by turn) from turnlog.turns
         where tenant = $1 and conversation = $2),
        (select string_agg(item, ',') from turnlog.blocks where tenant = $1 and conversation = $2)
    from turnlog.conversations where tenant = $1 and id = $2
    union all
    select head, null, null, null, null from turnlog.erasures where tenant = $1 and id = $2"""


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
    query = f"select {CHECKPOINT} from turnlog.checkpoints"
    return [Checkpoint(*row) for row in await database.fetch(query, timeout=timeout)]


async def held_by(database: Database, holder: str) -> dict[int, int]:
    """How far the rows go, in each partition that `holder` projects."""
    query = (
        "select partition, seq from turnlog.checkpoints where holder = $1 and held_until > now()"
    )
    return {row[0]: row[1] for row in await database.fetch(query, holder, timeout=5)}


async def write(connection: Connection, before: Checkpoint, after: Checkpoint, rows: Rows) -> bool:
    """Write the rows and move the checkpoint, or do neither if it is no longer at `before`.

    With erasures or forks, it needs a transaction.
    """
    move = before.partition, before.seq, before.epoch, after.seq, after.stamp, after.subject
    aside = (
        [address.tenant for address in rows.set_aside],
        [address.conversation for address in rows.set_aside],
        [why.replace("\0", "") for why in rows.set_aside.values()],
    )
    values = *move, *aside, *rows.tables.values()
    moved = bool(await connection.fetch(_COMMIT, *values))
    if moved and (rows.erased or rows.forks):
        await erasures.write(connection, before.partition, rows)
    return moved


async def commit(database: Database, before: Checkpoint, after: Checkpoint, rows: Rows) -> bool:
    async with database.connection(300) as connection:
        if not (rows.erased or rows.forks):
            return await write(connection, before, after, rows)
        # It locks the checkpoint, which a projector that takes over from us will need.
        async with brief_transaction(connection):
            return await write(connection, before, after, rows)


async def refusal(connection: Connection, rows: Rows) -> str | None:
    """Why Postgres would not take these rows, if so. They are written, and rolled back."""
    try:
        async with connection.transaction():
            await connection.execute(_TRY, *rows.tables.values())
            raise _Undo
    except BAD_ROW as error:
        return f"Postgres refuses its rows: {type(error).__name__}"
    # Under a snapshot, the second means that the projector has just written this conversation.
    except (_Undo, asyncpg.SerializationError):
        return None


async def load(database: Database, address: Address, timeout: float = 30) -> Stored:
    """The stored state, from one snapshot. An unknown conversation is an empty one.

    Raises ValueError if the rows are damaged.
    """
    rows = await database.fetch(_LOAD, address.tenant, address.conversation, timeout=timeout)
    head, why, *items = rows[0] if rows else (None, None)
    if head is None:
        return Stored(Conversation(), why)
    decoded = _decode_items(b"[%b]" % b",".join(filter(None, items)))
    try:
        return Stored(Conversation(decode_head(head), decoded), why)
    except IndexError:
        raise ValueError("A block is stored without its turn.") from None
