"""Finds each server's program: the one a setting names, the machine's own, or the cache's."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from turnlog.errors import TurnlogError
from turnlog_services.servers.accounts import can_reach, postgres_account
from turnlog_services.servers.cache import Cache
from turnlog_services.servers.process import Account

OLDEST_NATS = (2, 9)
OLDEST_POSTGRES = 14
INSTALLED_POSTGRES = 18

HOMEBREW = ("opt/homebrew", "usr/local", "home/linuxbrew/.linuxbrew")
NATS_FOLDERS = ("usr/sbin", *(f"{prefix}/bin" for prefix in HOMEBREW))
POSTGRES_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    *(f"{prefix}/opt/postgresql*/bin" for prefix in HOMEBREW),
)


class Program(NamedTuple):
    path: Path
    version: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.path} is version {self.version[0]}.{self.version[1]}"


def find_nats(cache: Cache) -> Program:
    if found := _present(
        "TURNLOG_NATS_SERVER", "", _on_machine("nats-server", NATS_FOLDERS), _nats
    ):
        return found

    def install(folder: Path) -> None:
        from turnlog_services.servers.install_nats import install_nats

        install_nats(folder / "nats-server", check=_nats)

    return _nats(cache.provide("nats-server", install) / "nats-server")


def find_postgres(cache: Cache, data: Path) -> Program:
    account, major = postgres_account(data), _major_version(data)
    check = partial(_postgres, account=account, major=major)
    if found := _present(
        "TURNLOG_POSTGRES_BIN", "postgres", _on_machine("postgres", POSTGRES_FOLDERS), check
    ):
        return found
    wanted = major or INSTALLED_POSTGRES

    def install(folder: Path) -> None:
        from turnlog_services.servers.install_postgres import install_postgres

        install_postgres(folder, wanted)

    folder = cache.open_to(account).provide(f"postgres-{wanted}", install)
    return check(folder / "bin" / "postgres")


def _present(
    variable: str, within: str, others: Iterable[Path], check: Callable[[Path], Program]
) -> Program | None:
    """The program at `within` the path that `variable` names, or else the first other that fits."""
    if named := os.environ.get(variable):
        try:
            return check(Path(named, within).expanduser())
        except TurnlogError as error:
            raise TurnlogError(f"{variable} cannot be used: {error}") from error
    for path in others:
        with suppress(TurnlogError):
            return check(path)
    return None


def _nats(path: Path) -> Program:
    program = _program(path)
    if program.version < OLDEST_NATS:
        raise TurnlogError(f"{program}, and turnlog needs nats-server 2.9 or later.")
    return program


def _postgres(path: Path, account: Account | None, major: int | None) -> Program:
    program = _program(path)
    folder = program.path.parent
    if major and program.version[0] != major:
        raise TurnlogError(f"{program}, but the data was written by Postgres {major}.")
    if program.version[0] < OLDEST_POSTGRES:
        raise TurnlogError(f"{program}, and turnlog needs Postgres {OLDEST_POSTGRES} or later.")
    if not (folder / "initdb").exists():
        raise TurnlogError(f"{folder} has no initdb.")
    if not can_reach(account, folder):
        raise TurnlogError(f"Postgres does not run as root, and {folder} is closed to other users.")
    return program


def _program(path: Path) -> Program:
    path = path.resolve()
    try:
        answer = subprocess.run(
            [path, "--version"], capture_output=True, text=True, errors="replace", timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TurnlogError(f"{path} does not run: {error}") from error
    if found := re.search(r"(?:nats-server: v|\(PostgreSQL\) )(\d+)\.?(\d*)", answer.stdout):
        return Program(path, (int(found[1]), int(found[2] or 0)))
    raise TurnlogError(f"{path} does not report a server's version. {answer.stderr}".strip())


def _on_machine(name: str, folders: Iterable[str]) -> Iterator[Path]:
    paths = [Path(folder, name) for folder in os.get_exec_path()]
    for folder in folders:
        paths += sorted(Path("/").glob(f"{folder}/{name}"), reverse=True)
    return (path for path in paths if os.access(path, os.X_OK))


def _major_version(data: Path) -> int | None:
    if not data.exists():
        return None
    try:
        return int((data / "PG_VERSION").read_text())
    except (FileNotFoundError, ValueError) as error:
        raise TurnlogError(f"{data} is not a Postgres data folder: {error}") from error
