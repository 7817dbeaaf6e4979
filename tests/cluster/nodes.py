"""nats-servers that a test configures itself, alone or as a cluster whose routes it can cut."""

import asyncio
import contextlib
import os
import re
import secrets
import signal
import socket

from tests.cluster.program import CACHE
from tests.crashes.cluster import free_port, until
from turnlog.log.broker import Broker, checked
from turnlog_services.servers.nats import Nats
from turnlog_services.servers.programs import find_nats
from turnlog_services.servers.settings import HOST, Settings


class Node(Nats):
    """`configuration` replaces top-level settings, and None removes one."""

    def __init__(self, data, program=None, password="secret", **configuration):
        settings = Settings("", password, "", free_port(), 0)
        super().__init__(data, program or find_nats(CACHE), settings, sync_always=False)
        merged = self._configuration | configuration
        self._configuration = {name: value for name, value in merged.items() if value is not None}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    @contextlib.contextmanager
    def frozen(self):
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)


class Relay:
    """Carries one node's routes to another. While it is cut, bytes vanish and nobody is told."""

    def __init__(self, target):
        self._target, self._writers, self.is_cut = target, set(), False

    async def start(self):
        self._server = await asyncio.start_server(self._accept, HOST, free_port())
        self.url = f"nats://{HOST}:{self._server.sockets[0].getsockname()[1]}"

    async def _accept(self, reader, writer):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            far_reader, far_writer = await asyncio.open_connection(HOST, self._target)
            await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    async def _pump(self, reader, writer):
        self._writers.add(writer)
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                if not self.is_cut:
                    writer.write(data)
        self._writers.discard(writer)

    def mend(self):
        self.is_cut = False
        for writer in self._writers:
            writer.transport.abort()

    def close(self):
        self._server.close()
        self.mend()


class Nodes:
    """Three nodes. Every route between them goes through a relay."""

    @classmethod
    @contextlib.asynccontextmanager
    async def running(cls, folder, program):
        self, password, ports = cls(), secrets.token_hex(8), [free_port() for _ in range(3)]
        # One of each pair dials. If both do, a node can go deaf as NATS closes the duplicates.
        self._relays = {(a, b): Relay(ports[b]) for a, b in ((0, 1), (1, 2), (2, 0))}
        with contextlib.ExitStack() as stack:
            for relay in self._relays.values():
                await relay.start()
                stack.callback(relay.close)
            # Nodes tell each other of this port, which refuses them, so none gets round a relay.
            closed = stack.enter_context(socket.socket())
            closed.bind((HOST, 0))
            self.all = []
            for n, port in enumerate(ports):
                cluster = {
                    "name": "turnlog",
                    "listen": f"{HOST}:{port}",
                    "advertise": f"{HOST}:{closed.getsockname()[1]}",
                    "routes": [self._relays[n, (n + 1) % 3].url],
                }
                name = f"n{n}"
                node = Node(folder / name, program, password, server_name=name, cluster=cluster)
                self.all.append(stack.enter_context(node))
            self.url = ",".join(node.url for node in self.all)
            yield self

    @contextlib.contextmanager
    def cut_off(self, node):
        """From the other nodes. Its clients still reach it."""
        relays = [relay for ends, relay in self._relays.items() if self.all.index(node) in ends]
        for relay in relays:
            relay.is_cut = True
        try:
            yield
        finally:
            for relay in relays:
                relay.mend()

    async def streams(self):
        async with Broker.open(self.url) as broker:
            names = checked(await broker.api("STREAM.NAMES"))["streams"]
            return {name: checked(await broker.api(f"STREAM.INFO.{name}")) for name in names}

    async def settled(self):
        """The streams, once each has a leader and every replica has caught up."""

        lagging = {}

        async def whole():
            streams = await self.streams()
            lagging.clear()
            for name, stream in streams.items():
                group = stream["cluster"]
                if not (group.get("leader") and all(peer["current"] for peer in group["replicas"])):
                    lagging[name] = group
            return not lagging and streams

        try:
            return await until(whole, 45)
        except AssertionError:
            raise AssertionError(f"The cluster did not settle: {lagging}") from None

    async def leader_of(self, stream):
        return self.all[int((await self.settled())[stream]["cluster"]["leader"][1:])]

    def leader(self):
        """Of the cluster itself, which only its logs and its system account tell."""

        def elected_at(node):
            text = node.data.with_suffix(".log").read_text()
            return re.findall(r"\] (.*) \[INF\] Self is new JetStream cluster metadata", text)[-1:]

        return max(self.all, key=elected_at)

    async def lead(self, node, *streams):
        """Have their leaders step down until it leads them."""
        async with Broker.open(self.url) as broker:
            for stream in streams:
                while await self.leader_of(stream) is not node:
                    await broker.api(f"STREAM.LEADER.STEPDOWN.{stream}")
