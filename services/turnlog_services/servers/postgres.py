"""Postgres with its default durability, on TCP only."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from turnlog_services.servers.accounts import hand_over, postgres_account, shortcut
from turnlog_services.servers.files import write_secret
from turnlog_services.servers.process import Command, run
from turnlog_services.servers.programs import Program
from turnlog_services.servers.server import Server
from turnlog_services.servers.settings import HOST, USER, Settings

# Case folding and text search have to know letters beyond ASCII.
CHARACTER_TYPES = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"


class Postgres(Server):
    name = "Postgres"
    ready_line = b"database system is ready to accept connections"

    def __init__(self, data: Path, program: Program, settings: Settings) -> None:
        super().__init__(data, settings.postgres_port)
        self.url = f"postgresql://{USER}:{settings.postgres_password}@{HOST}:{self.port}/postgres"
        self._programs = program.path.parent
        self._password = settings.postgres_password
        self._account = postgres_account(data)

    @contextmanager
    def _command(self) -> Iterator[Command]:
        if not self.data.exists():
            self._create()
        hand_over(self.data, self._account)
        self.data.chmod(0o700)
        # Left by a crash. Postgres would refuse to start if another process now had that pid.
        (self.data / "postmaster.pid").unlink(missing_ok=True)
        with shortcut(self.data) as (data, descriptor):
            options = [f"--listen_addresses={HOST}", f"--port={self.port}"]
            options += ["--unix_socket_directories=", "--lc_messages=C"]
            yield self._program("postgres", ["-D", str(data), *options], descriptor)

    def _create(self) -> None:
        """Build the data folder beside its place, so that it is there whole or not at all."""
        draft = self.data.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(0o700)
        write_secret(draft / "password", self._password.encode())
        hand_over(draft, self._account)
        with shortcut(draft) as (folder, descriptor):
            options = [f"--pgdata={folder}/data", f"--pwfile={folder}/password"]
            options += [f"--username={USER}", "--auth=scram-sha-256", "--encoding=UTF8"]
            options += ["--locale=C", f"--lc-ctype={CHARACTER_TYPES}"]
            failure = f"Postgres could not create {self.data}"
            run(self._program("initdb", options, descriptor), failure=failure)
        (draft / "data").rename(self.data)
        shutil.rmtree(draft)

    def _program(self, name: str, options: list[str], descriptor: int) -> Command:
        # PG* variables are meant for other servers, and API keys not for the borrowed account.
        environment = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}
        if libraries := os.environ.get("LD_LIBRARY_PATH"):
            environment["LD_LIBRARY_PATH"] = libraries
        return Command(
            [self._programs / name, *options],
            environment=environment,
            account=self._account,
            descriptors=[descriptor],
        )
