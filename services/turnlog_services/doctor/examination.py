"""Every check in turn. One that cannot be made is a fault, and the others go on."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping

import asyncpg

from turnlog.errors import TurnlogError
from turnlog.log import bookmarks, failover, streams
from turnlog.log.broker import Broker
from turnlog.log.log import Log
from turnlog.nats_options import NatsOptions
from turnlog.oidc import Oidc
from turnlog.settings import Settings
from turnlog.store.database import Database
from turnlog.tokens import check_secret
from turnlog_services.doctor import jetstream, postgres, progress, space
from turnlog_services.doctor.findings import Finding, or_ok
from turnlog_services.gateway import keys

_KEYS = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY")
_NATS_FIX = (
    "Start NATS with JetStream, or correct the TURNLOG_NATS_* settings. "
    'If it is running, see "A full disk" in docs/deploy.md before you restart it.'
)
_POSTGRES_FIX = "Start Postgres, or correct TURNLOG_DATABASE_URL."


class Examination:
    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self._announcing = self._has_no_log = False

    @contextlib.contextmanager
    def _checking(self, check: str, fix: str) -> Iterator[None]:
        try:
            yield
        except (TurnlogError, asyncpg.PostgresError) as error:
            self.findings.append(Finding("fault", check, str(error), fix))

    async def run(self, environ: Mapping[str, str], target: str | None) -> list[Finding]:
        with self._checking("settings", "Correct that variable."):
            settings = Settings.from_env(environ)
            await self._servers(settings)
            with self._checking("secret", "Give every gateway the same one."):
                self.findings.append(_secret(settings))
            if settings.oidc:
                with self._checking("identity", "Correct TURNLOG_OIDC_*, or the provider."):
                    self.findings.append(await _identity(settings.oidc))
        with self._checking("keys", "Correct it where ingest runs."):
            self.findings.append(_app_keys(target) if target else _keys(environ))
        return self.findings

    async def _servers(self, settings: Settings) -> None:
        log = database = None
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            with self._checking("nats", _NATS_FIX):
                broker = await enter(Broker.open(settings.nats_url, settings.nats))
                await self._nodes(broker, settings.nats_url)
                streams.require_jetstream(broker)
                log = await self._streams(broker)
                if self._announcing:
                    self.findings.append(await space.check_nats(broker))
            with self._checking("postgres", _POSTGRES_FIX):
                opened = await enter(Database.open_unmigrated(settings.database_url))
                self.findings += await postgres.check_server(opened)
                self.findings += await space.check_postgres(opened)
                with self._checking("schema", "Use the newest turnlog, as the role that it uses."):
                    self.findings.append(schema := await postgres.check_schema(opened))
                    database = opened if schema.level == "ok" else None
            with self._checking("lag", "Mend that, and run `turnlog doctor` again."):
                if log and database:
                    self.findings += await progress.check_partitions(
                        log, database, announcing=self._announcing
                    )
                if database and self._has_no_log:
                    self.findings += await progress.check_nothing_is_lost(database)
                if log:
                    self.findings += await progress.check_workers(log)
                if database:
                    self.findings += await progress.check_set_aside(database)

    async def _nodes(self, broker: Broker, url: str) -> None:
        urls = sorted(failover.nodes(url))
        if len(urls) == 1:
            self.findings.append(jetstream.check_server(broker))
        else:
            self.findings += await asyncio.gather(*(_node(each, broker.options) for each in urls))
        if broker.in_cluster:
            self.findings += jetstream.check_forgetting(broker.nc._server_info["version"])

    async def _streams(self, broker: Broker) -> Log | None:
        found = await jetstream.read_streams(broker)
        if streams.name(0) not in found:
            fix = "`turnlog serve` creates it. If it held records, restore it first."
            self.findings.append(Finding("warning", "streams", "There is no log.", fix))
            self.findings += jetstream.check_settings(found)
            self._has_no_log = True
            return None
        self._announcing = bookmarks.STREAM in found
        count = jetstream.partitions(found[streams.name(0)])
        trouble = [*jetstream.check_settings(found), *jetstream.check_health(broker, found)]
        due = [*map(streams.name, range(count)), streams.of_bucket(streams.OBJECTS)]
        missing = [name for name in due if name not in found]
        for name in missing:
            fix = "Restore it from a backup, or start a service and run `turnlog rebuild`."
            trouble.append(Finding("fault", "streams", f"{name} is missing.", fix))
        if broker.options.partitions not in (None, count):
            message = f"The log has {count} partitions for good, whatever TURNLOG_PARTITIONS says."
            trouble.append(Finding("warning", "streams", message, f"Set it to {count}."))
        well = (
            f"All {len(found)} have safe settings. Surviving a power loss also takes "
            "`sync_interval: always`, which NATS does not show to clients."
        )
        self.findings += or_ok(trouble, "streams", well)
        return None if missing else Log(broker, count)


async def _node(url: str, options: NatsOptions) -> Finding:
    try:
        async with Broker.open(url, options) as broker:
            finding = jetstream.check_server(broker)
            finding.message = f"{broker.nc._server_info['server_name']}: {finding.message}"
            return finding
    except TurnlogError as error:
        return Finding("warning", "nats", str(error), "Start that node, or take it off the list.")


def _secret(settings: Settings) -> Finding:
    if settings.oidc and not settings.secret:
        return Finding("ok", "secret", "None is set, so only the identity provider's tokens count.")
    check_secret(settings.secret)
    return Finding("ok", "secret", "TURNLOG_SECRET is long enough.")


async def _identity(oidc: Oidc) -> Finding:
    if not (usable := (await keys.fetch(oidc)).usable()):
        raise TurnlogError("The identity provider publishes no key that turnlog takes for signing.")
    return Finding("ok", "identity", f"The provider's signing keys were fetched: {len(usable)}.")


def _keys(environ: Mapping[str, str]) -> Finding:
    if present := [name for name in _KEYS if environ.get(name, "").strip()]:
        return Finding("ok", "keys", f"Set, and not tried: {', '.join(present)}.")
    fix = "Set one where ingest runs. `turnlog doctor APP` knows which the app needs."
    return Finding("warning", "keys", f"Neither {' nor '.join(_KEYS)} is set.", fix)


def _app_keys(target: str) -> Finding:
    from turnlog.app.app import App
    from turnlog_services.ingest.service import endpoints_for

    endpoints_for(App.load(target))
    return Finding("ok", "keys", "Every model has a key, or needs none. None was tried.")
