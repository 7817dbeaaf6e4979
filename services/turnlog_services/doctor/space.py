"""Whether the servers have room. Neither shows a client its disk, so each gets a trial write."""

import asyncpg

from turnlog.errors import Unavailable
from turnlog.log import bookmarks
from turnlog.log.broker import Broker
from turnlog.store.database import Database
from turnlog_services.doctor.findings import Finding

# More than fits in the unused end of a file's last block.
_TRIAL_BYTES = 64 << 10
_TRIAL_TABLE = "create temporary table trial as select from generate_series(1, 10000)"


async def check_nats(broker: Broker) -> Finding:
    trial = bytes(min(_TRIAL_BYTES, broker.nc.max_payload))
    try:
        answer = await broker.request("turnlog.bookmarks.doctor", trial)
    except Unavailable as error:
        answer = {"error": {"description": str(error)}}
    if "error" in answer:
        message = f"A trial write to NATS failed: {answer['error']['description']}"
        fix = (
            "If its log says that it is full, make room on its disk or raise max_file_store, "
            'and restart it. With a cluster, first read "A full disk" in docs/deploy.md.'
        )
        return Finding("fault", "space", message, fix)
    await broker.api(f"STREAM.MSG.DELETE.{bookmarks.STREAM}", seq=answer["seq"], no_erase=True)
    return Finding("ok", "space", "NATS took a trial write.")


async def check_postgres(database: Database) -> list[Finding]:
    async with database.connection() as connection:
        await (transaction := connection.transaction()).start()
        try:
            await connection.execute(_TRIAL_TABLE)
        except asyncpg.DiskFullError as error:
            fix = "Make room on its disk. The rows then catch up."
            return [Finding("fault", "space", f"A trial write to Postgres failed: {error}", fix)]
        except (asyncpg.InsufficientPrivilegeError, asyncpg.ReadOnlySQLTransactionError):
            return []
        finally:
            await transaction.rollback()
    return [Finding("ok", "space", "Postgres took a trial write.")]
