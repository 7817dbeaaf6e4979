"""Comparing stored rows with those that the log gives, and replacing them."""

from collections.abc import AsyncIterator, Collection
from typing import NamedTuple

import msgspec

from turnlog.store import projection
from turnlog.store.database import Connection
from turnlog.store.projection import CHECKPOINT, Checkpoint
from turnlog.store.rows import TABLES, Rows


class Name(NamedTuple):
    """What rows call a conversation. Unlike an `Address`, it may be one that no log could hold."""

    tenant: str
    conversation: str


class Difference(msgspec.Struct):
    tenant: str
    conversation: str
    table: str
    # The rest of the row's key.
    row: str
    problem: str


class Summary(NamedTuple):
    seq: int
    set_aside: str | None


def _name(table: str) -> str:
    return "tenant, id" if table == "conversations" else "tenant, conversation"


def _among(table: str) -> str:
    return f"({_name(table)}) in (select * from unnest($1::text[], $2::text[]))"


def _columns(names: Collection[Name]) -> tuple[list[str], list[str]]:
    return [name.tenant for name in names], [name.conversation for name in names]


def _comparing(table: str) -> str:
    key, rest = (columns.split(", ") for columns in TABLES[table])
    place = ", ".join(f"'{column} ' || {column}" for column in key[2:]) or "''"
    differing = ", ".join(
        f"case when due.{column} is distinct from stored.{column} then '{column}' end"
        for column in rest
    )
    return f"""
        select {_name(table)}, '{table}', concat_ws(', ', {place}), case
            when stored.tenant is null then 'is missing'
            when due.tenant is null then 'is not backed by the log'
            else 'differs in ' || concat_ws(', ', {differing}) end
        from unnest($3::turnlog.{table}[]) due
        full join (select * from turnlog.{table} where {_among(table)}) stored
            using ({", ".join(key)})
        where due is distinct from stored"""


_COMPARE = {table: _comparing(table) for table in TABLES}
_NAMES = " union ".join(f"select {_name(table)} from turnlog.{table}" for table in TABLES)


async def names(connection: Connection) -> AsyncIterator[list[Name]]:
    """Every conversation that has a row in any table."""
    async with connection.transaction(readonly=True):
        # The driver's own cursor names a statement, which would stay behind in a pooler's session.
        await connection.execute(f"declare names no scroll cursor for {_NAMES}")
        while page := await connection.fetch("fetch 5000 from names"):
            yield [Name(*row) for row in page]


async def checkpoint(connection: Connection, partition: int) -> Checkpoint:
    query = f"select {CHECKPOINT} from turnlog.checkpoints where partition = $1"
    row = await connection.fetchrow(query, partition)
    return Checkpoint(*row) if row else Checkpoint(partition, 0, b"")


async def fence(connection: Connection, partition: int) -> Checkpoint:
    """Stop the partition's projector until this transaction ends, and make it start afresh."""
    # If we freeze, the projector must not wait for us for ever.
    await connection.execute("set local idle_in_transaction_session_timeout = '5min'")
    rows = await connection.fetch(
        "insert into turnlog.checkpoints as c (partition) values ($1)"
        " on conflict (partition) do update set epoch = c.epoch + 1"
        f" returning {CHECKPOINT}",
        partition,
    )
    return Checkpoint(*rows[0])


async def summaries(connection: Connection, of: Collection[Name]) -> dict[Name, Summary]:
    query = "select tenant, id, seq, set_aside from turnlog.conversations where "
    rows = await connection.fetch(query + _among("conversations"), *_columns(of))
    return {Name(row[0], row[1]): Summary(row[2], row[3]) for row in rows}


async def differences(connection: Connection, of: Collection[Name], due: Rows) -> list[Difference]:
    return [
        Difference(*row)
        for table, query in _COMPARE.items()
        for row in await connection.fetch(query, *_columns(of), due.tables[table])
    ]


async def replace(connection: Connection, at: Checkpoint, of: Collection[Name], due: Rows) -> None:
    """In a transaction that has fenced the partition, and was given `at` by that."""
    for table in TABLES:
        query = f"delete from turnlog.{table} where {_among(table)}"
        await connection.execute(query, *_columns(of))
    await projection.write(connection, at, at, due)
