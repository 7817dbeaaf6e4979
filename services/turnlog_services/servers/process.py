"""Child processes that cannot outlive this one. Each runs under a keeper (`keeper.py`)."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import getpid
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from turnlog.errors import TurnlogError

KEEPER = Path(__file__).with_name("keeper.py")
QUOTED_LINES = 8


class Account(NamedTuple):
    uid: int
    gid: int


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    cwd: Path = Path("/")
    environment: Mapping[str, str] | None = None
    account: Account | None = None
    descriptors: Sequence[int] = ()
    umask: int = 0o022


class Process:
    def __init__(self, command: Command, output: IO[bytes]) -> None:
        account = ":".join(map(str, command.account or ()))
        descriptors = " ".join(map(str, command.descriptors))
        keeper = [sys.executable, "-I", "-S", str(KEEPER), str(getpid()), account, descriptors]
        self._keeper = subprocess.Popen(
            [*keeper, *command.arguments],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            cwd=command.cwd,
            env=command.environment,
            pass_fds=command.descriptors,
            umask=command.umask,
            # Out of the terminal's reach: after Ctrl-C the services still need their servers.
            start_new_session=True,
        )
        assert self._keeper.stdout
        with self._keeper.stdout as announcement:
            line = announcement.readline()
        self.pid = int(line) if line else None

    @property
    def running(self) -> bool:
        return self._keeper.poll() is None

    def wait(self) -> int:
        return self._keeper.wait()

    def stop(self) -> None:
        assert self._keeper.stdin
        if not self._keeper.stdin.closed:
            with contextlib.suppress(BrokenPipeError), self._keeper.stdin as pipe:
                pipe.write(b"stop")
        self.wait()

    def kill(self) -> None:
        if self.pid and self.running:
            with contextlib.suppress(psutil.NoSuchProcess):
                # Postgres gives each child its own group. Frozen, it cannot fork one unseen.
                leader = psutil.Process(self.pid)
                leader.suspend()
                for member in [*leader.children(recursive=True), leader]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
        self.stop()


def run(command: Command, *, failure: str) -> str:
    """Run a command to its end and return its output, or raise `failure` with its last lines."""
    with tempfile.TemporaryFile() as output:
        process = Process(command, output)
        try:
            status = process.wait()
        finally:
            process.stop()
        output.seek(0)
        text = output.read().decode(errors="replace")
    if status:
        raise TurnlogError(f"{failure}:\n{last_lines(text)}")
    return text


def last_lines(output: str) -> str:
    lines = [line for line in output.splitlines() if line.strip()] or ["(no output)"]
    return "\n".join(f"  {line}" for line in lines[-QUOTED_LINES:])
