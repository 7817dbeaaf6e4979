"""The credentials and ports that a folder keeps from one start to the next."""

import random
import secrets
import socket
from pathlib import Path

import msgspec

from turnlog.errors import TurnlogError
from turnlog_services.servers.files import write_secret

HOST = "127.0.0.1"
USER = "turnlog"
# Below the ports that systems give to outgoing connections, one of which could
# otherwise take a server's port while that server is down.
PORTS = range(20000, 32000)


class Settings(msgspec.Struct):
    secret: str
    nats_password: str
    postgres_password: str
    nats_port: int
    postgres_port: int


def prepare_settings(directory: Path) -> Settings:
    """Read or generate the settings, and move any port that is no longer free."""
    path = directory / "credentials.json"
    settings = _read(path) if path.exists() else _generate(path)
    settings.nats_port = _free_port(settings.nats_port, besides=settings.postgres_port)
    settings.postgres_port = _free_port(settings.postgres_port, besides=settings.nats_port)
    write_secret(path, msgspec.json.format(msgspec.json.encode(settings)) + b"\n")
    return settings


def _read(path: Path) -> Settings:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Settings)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TurnlogError(f"{path} is damaged: {error}") from error


def _generate(path: Path) -> Settings:
    if (database := path.with_name("postgres")).exists():
        raise TurnlogError(
            f"{path} is missing, and {database} needs the password that it held. "
            "Put the file back, or move that folder away to start with an empty database."
        )
    nats_port, postgres_port = random.SystemRandom().sample(PORTS, 2)
    return Settings(
        secret=secrets.token_hex(32),
        nats_password=secrets.token_hex(16),
        postgres_password=secrets.token_hex(16),
        nats_port=nats_port,
        postgres_port=postgres_port,
    )


def _free_port(preferred: int, *, besides: int) -> int:
    for port in [preferred, *random.SystemRandom().sample(PORTS, 100)]:
        if port != besides and _is_free(port):
            return port
    raise TurnlogError(f"Cannot listen on any port of {HOST}.")


def _is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError):
        return False
    return True
