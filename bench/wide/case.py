"""A case is played at a tenth of its size and then at its size, and the figures are compared."""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, TypeVar

import msgspec

from bench.deployment import CLI, Deployment, deploy, path
from bench.measures import warm_up
from bench.rows import Row
from bench.session import Session
from bench.workload import expect
from turnlog import Client, View

T = TypeVar("T")

# How much a figure may grow at ten times the size, by what its job needs.
LINEAR, CONSTANT = "12", "2"
_PATIENCE = 1800


@dataclass
class Trial:
    """One play of a case."""

    turnlog: Deployment
    client: Client
    format: str
    size: int
    rows: dict[str, Row] = field(default_factory=dict)

    def record(self, step: str, value: float, unit: str, growth: str = LINEAR) -> None:
        self.rows[step] = Row(step, value, unit, at_most=growth)

    async def time(
        self, step: str, work: Callable[[], Awaitable[T]], growth: str = LINEAR, repeat: int = 1
    ) -> T:
        """Record the median time of `work`, and return its last result."""
        times = []
        for _ in range(repeat):
            start = time.monotonic()
            result = await work()
            times.append((time.monotonic() - start) * 1e3)
        self.record(step, median(times), "ms", growth)
        return result

    async def cli(self, *arguments: str) -> bytes:
        """Run a command as the conversations' user, and return its output."""
        pipe = asyncio.subprocess.PIPE
        command = await asyncio.create_subprocess_exec(
            sys.executable, *CLI, *arguments, env=self.turnlog.environment, stdout=pipe, stderr=pipe
        )
        output, errors = await command.communicate()
        expect(command.returncode == 0, f"turnlog {arguments[0]} failed: {errors.decode()[-300:]}")
        return output

    async def read_back(self, conversation: str) -> View:
        """Time the view through HTTP, the client and the CLI, which must agree."""
        fetch = self.turnlog.http.fetch
        body = await self.time("view, HTTP", lambda: fetch(path(conversation)), repeat=5)
        view = await self.time("view, client", lambda: self.client.view(conversation), repeat=5)
        shown = await self.time("show --json", lambda: self.cli("show", conversation, "--json"))
        expect(await self.time("show", lambda: self.cli("show", conversation)), "show is empty")
        expect(msgspec.json.decode(body, type=View) == view, "HTTP and the client differ")
        expect(json.loads(shown) == json.loads(body), "HTTP and the CLI differ")
        return view


@dataclass(frozen=True)
class Case:
    """`what` follows the size in a row's name. A `slow` case runs only when it is named."""

    name: str
    size: int
    what: str
    play: Callable[[Trial], Awaitable[Any]]
    formats: Sequence[str] = ("anthropic",)
    slow: bool = False

    async def __call__(self, session: Session) -> AsyncIterator[Row]:
        size = max(self.size // 10, 10) if session.quick else self.size
        async with deploy(session.rig) as turnlog, Client(turnlog.url, turnlog.token) as client:
            for format in self.formats:
                turnlog.agent = f"unpaced-{format}"
                await warm_up(turnlog, 4)
                small, large = (Trial(turnlog, client, format, n) for n in (size // 10, size))
                for trial in (small, large):
                    await asyncio.wait_for(self.play(trial), _PATIENCE)
                    await turnlog.settle()
                title = f"{size:,} {self.what}" + (f", {format}" if len(self.formats) > 1 else "")
                for step, row in large.rows.items():
                    row.name, row.against = f"{title}: {step}", f"{small.size:,}"
                    row.other = small.rows[step].value
                    yield row
