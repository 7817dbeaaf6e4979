"""turnlog with its defaults, as real `serve` processes on an empty log and database."""

import asyncio
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import asyncpg
import msgspec
import nats

from bench import processes
from bench.connections import Pool
from bench.formats import Block
from bench.measures import MEASURES, Figures, OnText, Subject, ask_provider
from bench.rig import Rig, empty_log, environment
from bench.viewer import Viewer
from bench.workload import PROMPT, Wrong, expect
from turnlog import TurnlogError, mint_token
from turnlog_services.runtime import SERVICES
from turnlog_services.servers import Servers

CLI = ["-m", "turnlog_services.cli"]
_SETTLE_SECONDS = 300


class Skipped(Exception):
    """This machine cannot take the measurement."""


def path(conversation: str, rest: str = "") -> str:
    return f"/v1/conversations/{conversation}{rest}"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


# The last one has the gateway.
_PROCESSES = {"split": SERVICES, "apart": ("projector", "ingest,dispatcher,approvals,gateway")}


class Deployment(Subject):
    """`agent` is the one that `run` talks to. `launcher` stands in for `python`."""

    agent = "unpaced-anthropic"
    js: nats.js.JetStreamContext
    postgres: asyncpg.Connection

    def __init__(
        self, rig: Rig, servers: Servers, database: str, variant: str, launcher: Sequence[str]
    ) -> None:
        self.provider, self._rig, self._nats = rig.provider, rig, servers.nats
        self._launcher = launcher
        self._ports = {name: _free_port() for name in _PROCESSES.get(variant, ["services"])}
        port = [*self._ports.values()][-1]
        self.url = f"http://127.0.0.1:{port}"
        self.token = mint_token("ann", secret=servers.secret)
        self.operator_token = mint_token("olga", roles=["operator"], secret=servers.secret)
        self.http, self.operator_http = Pool(port, self.token), Pool(port, self.operator_token)
        self.environment = environment(
            BENCH_PROVIDER=rig.provider,
            TURNLOG_NATS_URL=servers.nats_url,
            TURNLOG_DATABASE_URL=database,
            TURNLOG_SECRET=servers.secret,
            TURNLOG_URL=self.url,
            TURNLOG_TOKEN=self.token,
        )
        self.services: dict[str, subprocess.Popen[bytes]] = {}
        self._log = rig.folder / "services.log"
        self._waiting: dict[str, tuple[Viewer, asyncio.Task[None]]] = {}

    async def start(self) -> None:
        app = str(Path(__file__).with_name("app.py"))
        with self._log.open("wb") as log:
            for name, port in self._ports.items():
                only = [] if name == "services" else ["--only", name]
                command = [*self._launcher, *CLI, "serve", app, "--port", str(port), *only]
                self.services[name] = subprocess.Popen(
                    command, env=self.environment, stdout=log, stderr=log, cwd=self._rig.folder
                )
        async with asyncio.timeout(90):
            for name, port in self._ports.items():
                while True:
                    expect(self.services[name].poll() is None, f"{name} did not start")
                    with suppress(OSError, Wrong):
                        probe = Pool(port, "none")
                        await probe.fetch("/readyz")
                        probe.close()
                        break
                    await asyncio.sleep(0.05)

    async def stop(self) -> None:
        self.http.close()
        self.operator_http.close()
        for service in self.services.values():
            if service.poll() is None:
                # Under a profiler it is the service that must stop, so that the profile is saved.
                family = processes.family(service.pid)
                next(
                    (p for p in family if p.cmdline()[:1] == [sys.executable]), service
                ).terminate()
        while self.services:
            _, service = self.services.popitem()
            try:
                await asyncio.to_thread(service.wait, 40)
            except subprocess.TimeoutExpired:
                for member in processes.family(service.pid):
                    member.kill()
                service.wait()

    async def restart(self) -> None:
        """New processes, which have nothing cached."""
        await self.stop()
        await self.start()

    def complaints(self) -> str:
        return "\n".join(self._log.read_text(errors="replace").splitlines()[-20:])

    async def measure(
        self, name: str, count: int, seconds: float, format: str = "anthropic"
    ) -> Figures:
        take, mode, _ = MEASURES[name]
        self.agent = "approval" if name == "approval" else f"{mode}-{format}"
        return await take(self, count, seconds)

    def script(self, format: str, *turns: list[Block]) -> None:
        """What the agents named `scripted-*` are answered, before and after a tool's result."""
        script = msgspec.json.encode({"format": format, "turns": turns})
        ask_provider(self.provider + "/script", script)

    async def fill(self, agent: str, count: int, status: str) -> None:
        """Leave `count` new conversations, each with one run in that status."""
        remaining = iter(range(count))

        async def user() -> None:
            for _ in remaining:
                (await self.post(uuid4().hex, Viewer(), agent)).expect_status(status)

        await asyncio.gather(*(user() for _ in range(32)))
        await self.settle()

    async def post(self, conversation: str, viewer: Viewer, agent: str | None = None) -> Viewer:
        """Send a message, and view its run until it ends or waits."""
        body = {"agent": agent or self.agent, "text": PROMPT}
        await self.http.stream(path(conversation, "/messages"), body, viewer.feed)
        return viewer

    async def run(self, conversation: str, on_text: OnText) -> None:
        viewer = await self.post(conversation, Viewer(on_text))
        viewer.expect_status("waiting" if self.agent == "approval" else "finished")
        if self.agent == "approval":
            updates = path(conversation, f"/updates?after={viewer.seq}")
            following = self.http.stream(updates, None, viewer.feed_until_ended)
            self._waiting[conversation] = viewer, asyncio.create_task(following)
            await asyncio.sleep(0)
            await self.http.fetch("/healthz")  # Leaves a connection open for the decision.

    async def approve(self, conversation: str, on_text: OnText) -> None:
        viewer, following = self._waiting.pop(conversation)
        viewer.on_text = on_text
        decision = path(conversation, f"/calls/{viewer.calls[0].id}/decision")
        await self.http.fetch(decision, {"decision": "approve"})
        await following
        viewer.expect_status("finished")
        self.tool_started = float(viewer.calls[0].result.split()[0])

    def forget(self, conversation: str) -> None:
        """The caller holds nothing."""

    async def _streams(self) -> dict[str, nats.js.api.StreamState]:
        return {info.config.name: info.state for info in await self.js.streams_info()}

    async def settle(self) -> None:
        """Until the projector's checkpoints are at the streams' last sequences."""
        ends = {
            int(name.rpartition("_")[2]): state.last_seq
            for name, state in (await self._streams()).items()
            if name.startswith("TURNLOG_LOG_")
        }
        expect(ends, "the log has no partitions")
        start = time.monotonic()
        while (waited := time.monotonic() - start) < _SETTLE_SECONDS:
            # Asking costs CPU that counts, so it asks seldom.
            await asyncio.sleep(min(0.02 + waited / 2, 0.25))
            at = dict(await self.postgres.fetch("select partition, seq from turnlog.checkpoints"))
            if all(at.get(partition, 0) >= end for partition, end in ends.items()):
                return
        raise Wrong(f"the projector did not catch up in {_SETTLE_SECONDS} s")

    @property
    def pids(self) -> dict[str, int]:
        servers = {"nats": self._nats.pid, "postgres": self._rig.servers.postgres.pid}
        return {name: service.pid for name, service in self.services.items()} | servers

    def cpu_seconds(self) -> dict[str, float]:
        return {name: processes.cpu_seconds(pid) for name, pid in self.pids.items()}

    def rss_bytes(self, *, peak: bool = False) -> int:
        """Of the services alone."""
        return sum(processes.rss_bytes(each.pid, peak=peak) for each in self.services.values())

    async def written_bytes(self) -> dict[str, int]:
        """The log is every stream: the partitions, the object store and the changes."""
        log = sum(state.bytes for state in (await self._streams()).values())
        wal = await self.postgres.fetchval("select pg_current_wal_insert_lsn() - '0/0'")
        return {"log": log, "wal": int(wal)}


@contextmanager
def syncing_servers(rig: Rig) -> Iterator[Servers]:
    """A second NATS, which syncs every write. The rig's Postgres still serves."""
    with ExitStack() as stack:
        try:
            servers = stack.enter_context(Servers(rig.folder / "sync", sync_always=True))
        except TurnlogError as error:
            raise Skipped(str(error)) from None
        servers.postgres.stop()
        yield servers


@asynccontextmanager
async def deploy(
    rig: Rig, variant: str = "", launcher: Sequence[str] = (sys.executable,)
) -> AsyncIterator[Deployment]:
    """`split` and `apart` take more processes, and `sync` makes JetStream sync every write."""
    async with AsyncExitStack() as stack:
        servers = stack.enter_context(syncing_servers(rig)) if variant == "sync" else rig.servers
        empty_log(servers)
        database = await stack.enter_async_context(rig.database())
        deployment = Deployment(rig, servers, database, variant, launcher)
        connection = await nats.connect(servers.nats_url)
        stack.push_async_callback(connection.close)
        deployment.js = connection.jetstream(timeout=30)
        deployment.postgres = await asyncpg.connect(database)
        stack.push_async_callback(deployment.postgres.close)
        stack.push_async_callback(deployment.stop)
        try:
            await deployment.start()
            yield deployment
        except Exception as error:
            error.add_note(f"The end of the services' log:\n{deployment.complaints()}")
            raise
