"""The connection to Postgres, its migrations, and its errors in our words."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, TypeVar

import asyncpg
from asyncpg.pool import PoolConnectionProxy

from turnlog.errors import TurnlogError, Unavailable
from turnlog.settings import START_PATIENCE, without_credentials

Connection = PoolConnectionProxy

T = TypeVar("T")

_MIGRATION_LOCK = 0x7475726E
_CONNECT_SECONDS = 3
_SILENT_SECONDS = 10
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
_AWAY = (Unavailable, *_DOWN)
# At the start these are mistakes. Later they pass, as while a password is being changed.
_SHUT_OUT = (asyncpg.InvalidAuthorizationSpecificationError, asyncpg.InvalidCatalogNameError)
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


async def _is_pooled(url: str) -> bool:
    """A pooler, such as PgBouncer, greets a client with a process id that it has made up."""
    connection = await asyncpg.connect(url, timeout=_CONNECT_SECONDS, statement_cache_size=0)
    try:
        pid: int = await connection.fetchval("select pg_backend_pid()", timeout=_CONNECT_SECONDS)
        return pid != connection.get_server_pid()
    finally:
        connection.terminate()


async def _patiently(url: str, step: Callable[[], Awaitable[T]]) -> T:
    """A step of starting, which waits for a server that is itself starting."""
    deadline = time.monotonic() + START_PATIENCE
    while True:
        try:
            return await step()
        except (*_AWAY, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            if not isinstance(error, _AWAY) or time.monotonic() > deadline:
                raise TurnlogError(
                    f"Cannot use Postgres at {without_credentials(url)} (TURNLOG_DATABASE_URL): "
                    f"{str(error.__cause__ or error) or 'no answer'}"
                ) from error
            await asyncio.sleep(0.2)
        except (ValueError, OverflowError):
            # The parser's own message quotes the piece that it stumbled on, often the password.
            raise TurnlogError(
                "TURNLOG_DATABASE_URL is not like postgresql://user:password@host:5432/database. "
                "Percent-encode any punctuation in the password."
            ) from None


@contextlib.asynccontextmanager
async def brief_transaction(connection: Connection) -> AsyncIterator[None]:
    """For locks that others wait on. If we freeze or are cut off, Postgres lets go of them.

    Each statement sees what the lock's last holder did, whatever the server's default isolation.
    """
    async with connection.transaction(isolation="read_committed"):
        limit = f"set local idle_in_transaction_session_timeout = '{_SILENT_SECONDS}s'"
        await connection.execute(limit)
        yield


def _scripts() -> list[Traversable]:
    return sorted(files(__package__).joinpath("migrations").iterdir(), key=lambda f: f.name)


async def pending_migrations(connection: Connection) -> list[Traversable]:
    done = set()
    if await connection.fetchval("select to_regclass('turnlog.migrations')"):
        done = {row[0] for row in await connection.fetch("select name from turnlog.migrations")}
    if newer := done - {script.name for script in _scripts()}:
        raise TurnlogError(f"A newer turnlog has migrated this database: {min(newer)}.")
    return [script for script in _scripts() if script.name not in done]


class Database:
    def __init__(self, pool: "asyncpg.Pool[asyncpg.Record]", *, pooled: bool) -> None:
        self._pool, self.pooled = pool, pooled
        # Whether the last query got an answer. Who can do without Postgres need not wait for it.
        self.answering = True

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, url: str) -> AsyncIterator["Database"]:
        async with cls.open_unmigrated(url) as database:
            await _patiently(url, database.migrate)
            yield database

    @classmethod
    @contextlib.asynccontextmanager
    async def open_unmigrated(cls, url: str) -> AsyncIterator["Database"]:
        pooled = await _patiently(url, lambda: _is_pooled(url))
        pool = await asyncpg.create_pool(
            url,
            min_size=0,
            max_size=10,
            timeout=_CONNECT_SECONDS,
            reset=_leave_as_is,
            # A prepared statement stays with a session, and a pooler lends another each time.
            statement_cache_size=0 if pooled else 100,
        )
        try:
            yield cls(pool, pooled=pooled)
        finally:
            pool.terminate()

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
        except (*_DOWN, *_SHUT_OUT, asyncpg.InterfaceError) as error:
            if isinstance(error, ValueError):
                raise
            if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
                # After a switchover, only a new connection finds the new primary.
                await self._pool.expire_connections()
            self.answering = False
            raise Unavailable("Postgres did not answer.") from error

    async def fetch(self, query: str, *args: Any, timeout: float = 30) -> list[asyncpg.Record]:
        async with self.connection(timeout) as connection:
            return await connection.fetch(query, *args)

    async def migrate(self) -> None:
        async with self.connection(None) as connection, brief_transaction(connection):
            await connection.execute("select pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
            if not await connection.fetchval("select to_regclass('turnlog.migrations')"):
                await connection.execute(
                    "create schema if not exists turnlog;"
                    "create table turnlog.migrations (name text primary key)"
                )
            for script in (pending := await pending_migrations(connection)):
                await connection.execute(script.read_text())
                await connection.execute("insert into turnlog.migrations values ($1)", script.name)
        if pending:
            # They remember the row types of the tables as they were.
            await self._pool.expire_connections()
