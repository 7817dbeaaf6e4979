"""nats-server with JetStream on a file store."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from turnlog.errors import TurnlogError
from turnlog_services.servers.files import write_secret
from turnlog_services.servers.process import Command
from turnlog_services.servers.programs import Program
from turnlog_services.servers.server import Server
from turnlog_services.servers.settings import HOST, USER, Settings


class Nats(Server):
    name = "nats-server"
    ready_line = b"Server is ready"

    def __init__(
        self, data: Path, program: Program, settings: Settings, *, sync_always: bool
    ) -> None:
        if sync_always and program.version < (2, 10):
            raise TurnlogError(
                f"Syncing each write needs nats-server 2.10 or later, but {program}. "
                "Set TURNLOG_NATS_SERVER to a newer one."
            )
        super().__init__(data, settings.nats_port)
        self.url = f"nats://{USER}:{settings.nats_password}@{HOST}:{self.port}"
        self._program = program
        self._configuration = {
            "listen": f"{HOST}:{self.port}",
            "authorization": {"user": USER, "password": settings.nats_password},
            "jetstream": {"store_dir": "."} | ({"sync_interval": "always"} if sync_always else {}),
        }

    @contextmanager
    def _command(self) -> Iterator[Command]:
        self.data.mkdir(0o700, exist_ok=True)
        # In a file, because every user of the machine can read a command line.
        file = self.data.with_suffix(".conf")
        write_secret(file, msgspec.json.format(msgspec.json.encode(self._configuration)) + b"\n")
        yield Command([self._program.path, "--config", file], cwd=self.data, umask=0o077)
