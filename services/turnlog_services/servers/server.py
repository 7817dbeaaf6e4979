"""What the two servers have in common: start, stop and kill."""

import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import IO, ClassVar

from turnlog.errors import TurnlogError
from turnlog_services.servers.files import lock
from turnlog_services.servers.process import Command, Process, last_lines

START_SECONDS = 120
EXIT_SECONDS = 30


class Server(ABC):
    """One server. All of its processes inherit a lock, which is free only once all are gone."""

    name: ClassVar[str]
    ready_line: ClassVar[bytes]

    def __init__(self, data: Path, port: int) -> None:
        self.data = data
        self.port = port
        self.log = data.with_suffix(".log")
        self._process: Process | None = None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.running

    @property
    def pid(self) -> int:
        if not (self._process and self._process.pid and self.running):
            raise TurnlogError(f"{self.name} is not running.")
        return self._process.pid

    def start(self) -> None:
        """Start the server unless it is running, and wait until it takes connections."""
        if self.running:
            return
        self.stop()
        with self.vacancy(self.data) as held, self._command() as command:
            if self.log.exists():
                self.log.replace(self.log.with_suffix(".previous.log"))
            self.log.touch(0o600)
            with self.log.open("ab") as output:
                descriptors = [*command.descriptors, held.fileno()]
                self._process = Process(replace(command, descriptors=descriptors), output)
        try:
            self._wait_until_ready()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Shut the server down cleanly, and wait until it has gone."""
        if self._process:
            self._process.stop()
            self._process = None

    def kill(self) -> None:
        """End all of the server's processes with SIGKILL, and wait until they have gone."""
        if self._process:
            self._process.kill()
            self._process = None
            self.vacancy(self.data).close()

    @classmethod
    def vacancy(cls, data: Path) -> IO[bytes]:
        """Wait until no process uses `data`, and return the lock on it."""
        if held := lock(data.with_suffix(".lock"), patience=EXIT_SECONDS):
            return held
        raise TurnlogError(f"An earlier {cls.name} is still using {data}.")

    @abstractmethod
    def _command(self) -> AbstractContextManager[Command]:
        """Make the data folder ready. No earlier process is using it."""

    def _wait_until_ready(self) -> None:
        # The log, unlike a probe of the port, cannot be answered by some other server.
        deadline = time.monotonic() + START_SECONDS
        while self.ready_line not in self.log.read_bytes():
            if not self.running:
                raise self._failure("did not start")
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {START_SECONDS} s")
            time.sleep(0.005)

    def _failure(self, what: str) -> TurnlogError:
        cause = last_lines(self.log.read_text(errors="replace"))
        return TurnlogError(f"{self.name} {what}. The end of {self.log}:\n{cause}")
