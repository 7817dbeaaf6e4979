"""Services in processes of their own, on servers that a test may kill."""

import asyncio
import contextlib
import inspect
import json
import os
import random
import signal
import socket
import sys
import time
from pathlib import Path
from unittest import mock

import aiohttp

from tests.crashes.launch import launch
from turnlog import Client, mint_token
from turnlog.errors import Unavailable
from turnlog.log.log import ConversationLog, Log
from turnlog.repair.commands import verify
from turnlog.store.database import Database

APP = Path(__file__).with_name("ledger_app.py")
TURNLOG = [sys.executable, "-m", "turnlog_services.cli"]


async def until(condition, seconds=60):
    """The condition's first true value. It may be async, and may find a server away."""
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(Unavailable):
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
        assert time.monotonic() < deadline, f"Never true: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.05)


async def restart(server):
    await asyncio.to_thread(server.kill)
    await asyncio.to_thread(server.start)


async def verified(servers):
    async with Log.open(servers.nats_url) as log, Database.open(servers.database_url) as database:
        return await verify(log, database)


@contextlib.contextmanager
def breaking_off(after):
    """A copy that this process writes meanwhile stops after so many records of facts."""
    append, left = ConversationLog.append, iter(range(after))

    async def append_some(log, record, expected, *, inert=False):
        if inert and next(left, None) is None:
            raise Unavailable("The connection to NATS is down.")
        return await append(log, record, expected, inert=inert)

    with mock.patch.object(ConversationLog, "append", append_some):
        yield


class Ledger:
    def __init__(self, folder):
        self.path, self.hold = folder / "ledger", folder / "hold"
        self.path.touch()

    def entries(self):
        return [json.loads(line) for line in self.path.read_text().split("\n")[:-1]]


def free_port():
    """Below the ports that the system hands out, so that it stays free while its owner is down."""
    while True:
        port = random.SystemRandom().randrange(15000, 30000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Service:
    def __init__(self, only, environment, log):
        self.only, self.log, self._environment = only, log, environment
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        arguments = ["serve", str(APP), "--only", self.only, "--port", str(self.port)]
        self.process = launch(arguments, self._environment, self.log)

    def signal(self, number):
        os.kill(self.process.pid, number)

    async def exit_code(self):
        await until(lambda: not self.process.is_alive())
        return self.process.exitcode

    def kill(self):
        self.process.kill()
        self.process.join()

    @contextlib.contextmanager
    def frozen(self):
        self.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal(signal.SIGCONT)

    async def is_ready(self):
        if not self.process.is_alive():
            # A service refuses to start while a server is away, and a supervisor tries again.
            last = self.log.read_text()[-2000:]
            assert "Error: " in last and "Traceback" not in last, last
            self.start()
        with contextlib.suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"{self.url}/readyz") as response:
                return response.status == 200


class Cluster:
    def __init__(self, servers, provider, folder, stack):
        self.servers, self.provider, self.ledger = servers, provider, Ledger(folder)
        self.services, self._folder, self._stack = [], folder, stack

    async def start(self, *services, lease=1, drain=25):
        """One process for each argument, which is what `--only` takes."""
        environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith("TURNLOG_")},
            **self.provider.env,
            "TURNLOG_NATS_URL": self.servers.nats_url,
            "TURNLOG_DATABASE_URL": self.servers.database_url,
            "TURNLOG_SECRET": self.servers.secret,
            "TURNLOG_LEASE_SECONDS": str(lease),
            "TURNLOG_DRAIN_SECONDS": str(drain),
            "LEDGER": str(self.ledger.path),
        }
        for only in services:
            log = self._folder / f"{len(self.services)}-{only}.log"
            self.services.append(Service(only, environment, log))
            self._stack.callback(self.services[-1].kill)
        await self.ready()
        return self.services[-len(services) :]

    async def ready(self, services=None):
        for service in services or self.services:
            await until(service.is_ready, 120)

    def running(self, only):
        return [service for service in self.services if service.only == only]

    def with_pid(self, pid):
        return next((each for each in self.services if each.process.pid == pid), None)

    def client(self, service, subject="user", roles=()):
        client = Client(service.url, mint_token(subject, roles=roles, secret=self.servers.secret))
        self._stack.push_async_callback(client.close)
        return client
