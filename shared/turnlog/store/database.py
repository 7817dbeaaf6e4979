"""The connection to Postgres, its migrations, and its errors in our words."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from importlib.resources import files
from typing import Any

import asyncpg
from asyncpg.pool import PoolConnectionProxy

from turnlog.errors import TurnlogError, Unavailable
from turnlog.settings import START_PATIENCE, without_credentials

Connection = PoolConnectionProxy

_MIGRATION_LOCK = 0x7475726E
_DOWN = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.ConnectionDoesNotExistError,
    asyncpg.InternalClientError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.IdleInTransactionSessionTimeoutError,
)
# The schema was dropped, as before a rebuild.
_DROPPED = (
    asyncpg.UndefinedTableError,
    asyncpg.UndefinedObjectError,
    asyncpg.InvalidSchemaNameError,
    asyncpg.InvalidCachedStatementError,
    asyncpg.OutdatedSchemaCacheError,
    asyncpg.InternalServerError,
    asyncpg.DeadlockDetectedError,
)


async def _leave_as_is(connection: object) -> None:
    """We set nothing on a session, so the pool's reset would be a wasted round trip."""


class Database:
    def __init__(self, pool: "asyncpg.Pool[asyncpg.Record]") -> None:
        self._pool = pool
        # Whether the last query got an answer. Who can do without Postgres need not wait for it.
        self.answering = True

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, url: str) -> AsyncIterator["Database"]:
        pool = asyncpg.create_pool(url, min_size=0, max_size=10, timeout=3, reset=_leave_as_is)
        database = cls(await pool)
        try:
            await database._start(url)
            yield database
        finally:
            pool.terminate()

    async def _start(self, url: str) -> None:
        deadline = time.monotonic() + START_PATIENCE
        while True:
            try:
                return await self.migrate()
            except (Unavailable, asyncpg.PostgresError, ValueError) as error:
                if not isinstance(error, Unavailable) or time.monotonic() > deadline:
                    raise TurnlogError(
                        f"Cannot use Postgres at {without_credentials(url)} "
                        f"(TURNLOG_DATABASE_URL): {error.__cause__ or error}"
                    ) from error
                await asyncio.sleep(0.2)

    @contextlib.asynccontextmanager
    async def connection(self, timeout: float | None = 30) -> AsyncIterator[Connection]:
        """A connection for `timeout` seconds. Raises Unavailable if Postgres is out of reach."""
        try:
            async with asyncio.timeout(timeout), self._pool.acquire() as connection:
                try:
                    yield connection
                except asyncio.CancelledError:
                    # Releasing it would wait for an answer from a server that may give none.
                    connection.terminate()
                    raise
            self.answering = True
        except _DROPPED as error:
            await self._pool.expire_connections()
            raise Unavailable(
                "The tables in Postgres are missing. `turnlog rebuild` makes them again."
            ) from error
        except (*_DOWN, asyncpg.InterfaceError) as error:
            if isinstance(error, ValueError):
                raise
            self.answering = False
            raise Unavailable("Postgres did not answer.") from error

    async def fetch(self, query: str, *args: Any, timeout: float = 30) -> list[asyncpg.Record]:
        async with self.connection(timeout) as connection:
            return await connection.fetch(query, *args)

    async def migrate(self) -> None:
        scripts = sorted(files(__package__).joinpath("migrations").iterdir(), key=lambda f: f.name)
        async with self.connection(None) as connection, connection.transaction():
            await connection.execute("select pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
            if not await connection.fetchval("select to_regclass('turnlog.migrations')"):
                await connection.execute(
                    "create schema if not exists turnlog;"
                    "create table turnlog.migrations (name text primary key)"
                )
            done = {row[0] for row in await connection.fetch("select name from turnlog.migrations")}
            if newer := done - {script.name for script in scripts}:
                raise TurnlogError(f"A newer turnlog has migrated this database: {min(newer)}.")
            for script in scripts:
                if script.name not in done:
                    await connection.execute(script.read_text())
                    await connection.execute(
                        "insert into turnlog.migrations values ($1)", script.name
                    )
        if len(done) < len(scripts):
            # They remember the row types of the tables as they were.
            await self._pool.expire_connections()
