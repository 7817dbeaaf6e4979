"""Whether Postgres can hold the rows."""

from turnlog.store.database import Database, pending_migrations
from turnlog_services.doctor.findings import Finding

OLDEST = 14
_SETTINGS = "select name, setting from pg_settings where name = any($1)"
_MAY_WRITE = "select has_table_privilege('turnlog.checkpoints', 'update')"
# The rows are how turnlog notices that the log has lost its tail.
_DURABLE = ("fsync", "synchronous_commit", "full_page_writes")


async def check_server(database: Database) -> list[Finding]:
    names = ["server_version", "server_version_num", "transaction_read_only", *_DURABLE]
    settings = {row[0]: row[1] for row in await database.fetch(_SETTINGS, names)}
    version = f"Postgres {settings['server_version'].split()[0]}"
    findings = []
    if int(settings["server_version_num"]) < OLDEST * 10_000:
        fix = f"Run Postgres {OLDEST} or later."
        findings.append(Finding("fault", "postgres", f"{version} is too old.", fix))
    elif settings["transaction_read_only"] == "on":
        fix = "Point TURNLOG_DATABASE_URL at the primary, with a role that may write."
        findings.append(Finding("fault", "postgres", f"{version} is read-only.", fix))
    else:
        behind = ", behind a pooler" if database.pooled else ""
        findings.append(Finding("ok", "postgres", f"{version}{behind}."))
    for name in _DURABLE:
        if settings[name] == "off":
            message = f"Postgres has {name} off, so a power loss can take committed rows."
            findings.append(Finding("warning", "durability", message, f"Set {name} = on."))
    return findings


async def check_schema(database: Database) -> Finding:
    async with database.connection() as connection:
        pending = await pending_migrations(connection)
    if pending:
        message = f"Migrations that have not run: {len(pending)}."
        return Finding("warning", "schema", message, "`turnlog serve` runs them when it starts.")
    if not (await database.fetch(_MAY_WRITE))[0][0]:
        fix = "Put the role that owns the schema turnlog in TURNLOG_DATABASE_URL."
        return Finding("fault", "schema", "This role may not write the rows.", fix)
    return Finding("ok", "schema", "Every migration has run.")
