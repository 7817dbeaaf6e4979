"""An installation on this machine, for `dev` and `demo`: its servers, people and `env` file."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from turnlog.app.app import App
from turnlog.core.access import OPERATOR
from turnlog.nats_options import NatsOptions
from turnlog.settings import Settings
from turnlog.tokens import mint_token
from turnlog_services import runtime
from turnlog_services.cli import serving
from turnlog_services.cli.connection import run
from turnlog_services.cli.environment import CHATS_AS
from turnlog_services.cli.output import note
from turnlog_services.logs import configure_logs
from turnlog_services.servers import Servers
from turnlog_services.servers.files import write_secret
from turnlog_services.servers.servers import in_use

LOOPBACK = "127.0.0.1"
_USER = "user"
_DRAIN_SECONDS = 5
_TOKEN_LIFE = timedelta(days=365)


@dataclass(frozen=True)
class Installation:
    folder: Path
    url: str
    settings: Settings
    user_token: str
    operator_token: str
    servers: Servers

    def write_env(self) -> None:
        values = {
            "URL": self.url,
            "TOKEN": self.operator_token,
            "SECRET": self.settings.secret,
            "NATS_URL": self.settings.nats_url,
            "DATABASE_URL": self.settings.database_url,
        }
        lines = "".join(f"TURNLOG_{name}={value}\n" for name, value in values.items())
        write_secret(self.folder / "env", lines.encode())

    def print_links(self) -> None:
        print(f"Sign in as the user, who chats:\n  {self.url}/?token={self.user_token}")
        print(f"Sign in as the operator, who approves:\n  {self.url}/?token={self.operator_token}")

    async def stay_up(self) -> None:
        """Services wait for a server that is away, and nobody else would say that it has ended."""
        watched = [self.servers.nats, self.servers.postgres]
        while True:
            await asyncio.sleep(1)
            for server in [each for each in watched if not each.running]:
                watched.remove(server)
                note(f"{server.name} has ended: see {server.log}. Restart turnlog to get it back.")


@contextlib.contextmanager
def installation(app: App, folder: Path, listener: socket.socket) -> Iterator[Installation]:
    # Read before the servers start, so that a bad value is refused at once.
    unplaced = {"TURNLOG_NATS_URL": "-", "TURNLOG_DATABASE_URL": "-"}
    tuned = Settings.from_env(
        {"TURNLOG_DRAIN_SECONDS": str(_DRAIN_SECONDS), **os.environ, **unplaced}
    )
    env = folder / "env"
    # That of a turnlog which is running there is not stale.
    if not in_use(folder):
        env.unlink(missing_ok=True)
    with Servers(folder) as servers:
        secret = servers.secret
        settings = replace(
            tuned,
            nats_url=servers.nats_url,
            # The other options are meant for some other NATS.
            nats=NatsOptions(partitions=tuned.nats.partitions),
            database_url=servers.database_url,
            secret=secret,
        )
        roles = [OPERATOR, *app.owner_roles]
        user = mint_token(_USER, expires=_TOKEN_LIFE, secret=secret)
        operator = mint_token(
            "operator", roles=roles, context={CHATS_AS: _USER}, expires=_TOKEN_LIFE, secret=secret
        )
        try:
            yield Installation(folder, serving.url_of(listener), settings, user, operator, servers)
        finally:
            # Another program may take the port, and must not be sent the token.
            env.unlink(missing_ok=True)


def dev(target: str, folder: Path, port: int, only: str | None) -> None:
    serving.on_first_signal(serving.interrupt)
    configure_logs(json=False)
    services = runtime.parse_services(only)
    app = App.load(target)
    with runtime.listen(LOOPBACK, port) as listener:
        serving.check_keys(app, services)
        with installation(app, folder, listener) as local:

            async def ready() -> None:
                local.write_env()
                _announce(app, services, local)
                await local.stay_up()

            run(serving.serve_until_signal(app, local.settings, services, listener, ready))
    note("Stopped.")


def _announce(app: App, services: Collection[str], local: Installation) -> None:
    if "gateway" in services:
        print(f"Serving {', '.join(app.agents)} at {local.url}")
        local.print_links()
    else:
        print(f"Running {', '.join(services)}, with probes at {local.url}")
    print(f"Settings for other commands are in {local.folder / 'env'}. Ctrl-C stops.", flush=True)
