"""Both servers, with their data and credentials in one folder."""

import fcntl
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from turnlog.errors import TurnlogError
from turnlog_services.servers.cache import Cache, cache_folder
from turnlog_services.servers.files import lock
from turnlog_services.servers.nats import Nats
from turnlog_services.servers.postgres import Postgres
from turnlog_services.servers.programs import find_nats, find_postgres
from turnlog_services.servers.settings import prepare_settings

_LOCK = "servers.lock"


class Servers:
    """Runs nats-server and Postgres on loopback for the length of a `with` block.

    `progress` reports on stderr while a missing server is installed. `sync_always` makes
    JetStream fsync each write. `secret` is a key for signing tokens, kept with the data.
    """

    nats: Nats
    postgres: Postgres
    nats_url: str
    database_url: str
    secret: str

    def __init__(self, directory: Path, *, progress: bool = True, sync_always: bool = False):
        self.directory = directory.resolve()
        self._progress = progress
        self._sync_always = sync_always
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            try:
                self._claim_directory(cleanup)
                self._start(cleanup)
            except OSError as error:
                message = f"Cannot start the servers in {self.directory}: {error}"
                raise TurnlogError(message) from error
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def _claim_directory(self, cleanup: ExitStack) -> None:
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        held = lock(self.directory / _LOCK, patience=0)
        if not held:
            raise TurnlogError(
                f"{self.directory} is in use by another turnlog. Stop it, or use another folder."
            )
        cleanup.enter_context(held)
        # Closing is not enough when a fork of this process shares the file.
        cleanup.callback(fcntl.flock, held, fcntl.LOCK_UN)
        if not (ignore := self.directory / ".gitignore").exists():
            ignore.write_text("*\n")

    def _start(self, cleanup: ExitStack) -> None:
        nats_data, postgres_data = self.directory / "nats", self.directory / "postgres"
        # Those of a turnlog that was killed may still be stopping, and hold the ports.
        Nats.vacancy(nats_data).close()
        Postgres.vacancy(postgres_data).close()
        cache = Cache(cache_folder(), self._progress)
        nats, postgres = find_nats(cache), find_postgres(cache, postgres_data)
        settings = prepare_settings(self.directory)
        self.nats = Nats(nats_data, nats, settings, sync_always=self._sync_always)
        self.postgres = Postgres(postgres_data, postgres, settings)
        self.nats_url, self.database_url = self.nats.url, self.postgres.url
        self.secret = settings.secret
        for server in (self.nats, self.postgres):
            cleanup.callback(server.stop)
            server.start()


def in_use(folder: Path) -> bool:
    """Whether another turnlog runs there."""
    try:
        held = lock(folder / _LOCK, patience=0)
    except OSError:
        # `Servers` says what is wrong with the folder, if it cannot make it.
        return True
    if held:
        held.close()
    return not held
