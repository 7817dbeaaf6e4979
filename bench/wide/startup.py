"""How long the command takes to start."""

import subprocess
import sys
import time
from collections.abc import AsyncIterator
from statistics import median

from bench.deployment import CLI
from bench.rig import environment
from bench.rows import Row
from bench.session import Session
from bench.workload import expect


class Startup:
    name = "startup"

    async def __call__(self, session: Session) -> AsyncIterator[Row]:
        command, times = [sys.executable, *CLI, "--help"], []
        for _ in range(7):
            start = time.monotonic()
            output = subprocess.check_output(command, env=environment())
            times.append((time.monotonic() - start) * 1e3)
            expect(b"explain" in output, "the help lacks a command")
        yield Row("turnlog --help", median(times), "ms", at_most="200")


CASES = [Startup()]
