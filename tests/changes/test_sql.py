import contextlib
import re
import secrets

import asyncpg
import pytest

from tests.changes.stream import ROOT, billing, model
from tests.docs.pages import blocks
from turnlog.repair.commands import rebuild, verify
from turnlog.store.database import Database
from turnlog.store.rows import TABLES

AGENTS = [billing]
PAGE = ROOT / "docs/sql.md"
QUERIES = [block for block in blocks(PAGE, "sql") if block.startswith("-- ")]


@contextlib.asynccontextmanager
async def connect(url, **options):
    connection = await asyncpg.connect(url, **options)
    try:
        yield connection
    finally:
        await connection.close()


@pytest.fixture(scope="module")
async def reader(shared_app):
    app, sources = shared_app, shared_app.conversations.sources
    app.provider.script(model)
    for name in ("c1", "waiting"):
        await app.ask('refund {"id": "INV-2291", "amount": 5}', name)
    await app.operator.approve("c1", "1.1")
    await app.user.wait("c1")
    await app.ask('lookup {"size": -1}', "failed")
    await app.operator.fork("failed", 1, id="fork")
    await app.operator.wait("fork")
    assert (await verify(sources.log, sources.database)).clean
    async with connect(app.settings.database_url) as admin:
        await admin.execute(blocks(PAGE, "sql")[0])
        async with connect(app.settings.database_url, user="analyst", password="...") as reader:
            yield reader
        await admin.execute("drop role analyst")


@pytest.mark.parametrize("query", QUERIES, ids=lambda query: query.split("\n")[0][3:])
async def test_a_documented_query_finds_rows_through_an_index(reader, query):
    assert await reader.fetch(query)
    await reader.execute("set enable_seqscan = off")
    plan = "\n".join(row[0] for row in await reader.fetch(f"explain {query}"))
    assert "Seq Scan" not in plan and re.search("Index Cond|calls_owner", plan), plan


async def test_the_page_names_every_column(reader):
    page = PAGE.read_text()
    query = """select table_name, column_name from information_schema.columns
        where table_schema = 'turnlog'"""
    columns = await reader.fetch(query)
    assert {table for table, _ in columns} == set(TABLES)
    assert [tuple(each) for each in columns if f"`{each[1]}`" not in page] == []


async def test_a_reader_sees_no_fork_and_writes_nothing_also_after_a_rebuild(shared_app, reader):
    sources = shared_app.conversations.sources
    for _ in range(2):
        for table in TABLES:
            query = f"select {'id' if table == 'conversations' else 'conversation'}, *"
            query += f" from turnlog.{table}"
            assert {row[0] for row in await reader.fetch(query)} == {"c1", "waiting", "failed"}
            assert "fork" in {row[0] for row in await sources.database.fetch(query)}
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await reader.execute(f"delete from turnlog.{table}")
        await sources.database.fetch("drop schema turnlog cascade")
        await rebuild(sources.log, sources.database)
        await reader.reload_schema_state()


async def test_a_user_who_cannot_create_roles_can_migrate(shared_app, reader):
    url, name = shared_app.settings.database_url, f"plain_{secrets.token_hex(4)}"
    own = re.sub(r"//.*@(.*)/.*", rf"//{name}:secret@\1/{name}", url)
    async with connect(url) as admin:
        await admin.execute(f"create role {name} login password 'secret'")
        await admin.execute(f"create database {name} owner {name}")
        await admin.execute("alter role turnlog_reader rename to put_aside")
        try:
            async with Database.open(own) as database:
                await admin.execute("alter role put_aside rename to turnlog_reader")
                may = "select has_table_privilege('turnlog_reader', 'turnlog.calls', 'select')"
                assert not (await database.fetch(may))[0][0]
                await database.fetch("call turnlog.admit_readers()")
                assert (await database.fetch(may))[0][0]
        finally:
            await admin.execute(f"drop database {name} with (force)")
            await admin.execute(f"drop role {name}")
