"""A case is played at a tenth of its size and then at its size, and the figures are compared."""

import asyncio
import json
import resource
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, TypeVar

import msgspec

from bench.deployment import CLI, Deployment, deploy, path
from bench.measures import since, warm_up
from bench.rows import Row, number
from bench.session import Session
from bench.workload import expect
from turnlog import Client, View

T = TypeVar("T")

# How much a figure may grow at ten times the size, by what its job needs.
LINEAR, CONSTANT = "12", "2"
_PATIENCE = 1800


def _own_cpu_seconds() -> dict[str, float]:
    """Of this process, where the client runs, and of the commands that it has run."""
    return {"caller": time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])}


@dataclass
class Trial:
    """One play of a case."""

    turnlog: Deployment
    client: Client
    operator: Client
    format: str
    size: int
    rows: dict[str, Row] = field(default_factory=dict)
    cpu_ms: dict[str, dict[str, float]] = field(default_factory=dict)

    def record(self, step: str, value: float, unit: str, growth: str = LINEAR) -> None:
        self.rows[step] = Row(step, value, unit, at_most=growth)

    async def time(
        self,
        step: str,
        work: Callable[[], Awaitable[T]],
        growth: str = LINEAR,
        repeat: int = 1,
        limit: float | None = None,
    ) -> T:
        """Record the median time of `work` and its mean CPU, and return its last result."""
        times, servers, caller = [], self.turnlog.cpu_seconds(), _own_cpu_seconds()
        for _ in range(repeat):
            start = time.monotonic()
            result = await work()
            times.append((time.monotonic() - start) * 1e3)
        caller = since(caller, _own_cpu_seconds(), 1e3 / repeat)
        await self.turnlog.settle()
        self.cpu_ms[step] = since(servers, self.turnlog.cpu_seconds(), 1e3 / repeat) | caller
        self.record(step, median(times), "ms", growth)
        self.rows[step].limit = limit
        return result

    async def cli(self, *arguments: str, operator: bool = False) -> bytes:
        """Run a command, as the conversations' user or an operator, and return its output."""
        token = self.turnlog.operator_token if operator else self.turnlog.token
        variables = self.turnlog.environment | {"TURNLOG_TOKEN": token}
        pipe = asyncio.subprocess.PIPE
        command = await asyncio.create_subprocess_exec(
            sys.executable, *CLI, *arguments, env=variables, stdout=pipe, stderr=pipe
        )
        output, errors = await command.communicate()
        expect(command.returncode == 0, f"turnlog {arguments[0]} failed: {errors.decode()[-300:]}")
        return output

    async def read_back(self, conversation: str, limit: float | None = None) -> View:
        """Time the view through HTTP, the client and the CLI, which must agree."""
        fetch = self.turnlog.http.fetch
        body = await self.time("view, HTTP", lambda: fetch(path(conversation)), repeat=5)
        view = await self.time("view, client", lambda: self.client.view(conversation), repeat=5)
        shown = await self.time("show --json", lambda: self.cli("show", conversation, "--json"))
        text = await self.time("show", lambda: self.cli("show", conversation), limit=limit)
        expect(text, "show is empty")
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
        size = max(self.size // 10, 10) if session.quick else self.size * session.scale
        async with (
            deploy(session.rig) as turnlog,
            Client(turnlog.url, turnlog.token) as client,
            Client(turnlog.url, turnlog.operator_token) as operator,
        ):
            for format in self.formats:
                print(f"  {format}", file=sys.stderr, flush=True)
                turnlog.agent = f"unpaced-{format}"
                await warm_up(turnlog, 4)
                small, large = (
                    Trial(turnlog, client, operator, format, n) for n in (size // 10, size)
                )
                for trial in (small, large):
                    await asyncio.wait_for(self.play(trial), _PATIENCE)
                    await turnlog.settle()
                    session.keep(f"{format} {trial.size}: CPU ms", trial.cpu_ms)
                for step, row in large.rows.items():
                    row.name, row.against = f"{size:,} {self.what}: {step}", f"{small.size:,}"
                    row.other = small.rows[step].value
                    row.format = format if len(self.formats) > 1 else ""
                    if step in large.cpu_ms:
                        few, many = (sum(each.cpu_ms[step].values()) for each in (small, large))
                        row.note = f"CPU {number(many)} ms, {number(many / few)}x"
                    yield row
