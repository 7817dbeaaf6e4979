"""Containers as processes: their own commands, variables and files, on free ports of loopback."""

import asyncio
import contextlib
import dataclasses
import os
import re
import signal
import subprocess

import aiohttp
import psutil

from tests.crashes.cluster import free_port, until


@dataclasses.dataclass
class Container:
    name: str
    command: list[str]
    variables: dict[str, str]
    # The contents of its mounted files, by their paths.
    files: dict[str, str]
    # Each is a command, a port and a path, or only a port.
    probes: list
    grace: float


class Machine:
    def __init__(self, folder, image, outside, stack):
        self._folder, self._outside, self._stack = folder, outside, stack
        self._path, self._workdir, _ = image
        self._ports, self._processes = {}, {}

    def port(self, host, port):
        return self._ports.setdefault((host.removesuffix(".nats"), int(port)), free_port())

    def forward(self, host, port, to):
        """For a server that is started elsewhere."""
        self._ports[host, port] = to

    def _local(self, container, text):
        """The only changes: addresses and folders."""

        def own(port):
            return self.port(container.name, port)

        text = re.sub(r"(?<![\w./])/(?=(etc/turnlog|data|tmp)\b)", f"{self.root(container)}/", text)
        text = re.sub(r"127\.0\.0\.1:(\d+)", lambda m: f"127.0.0.1:{own(m[1])}", text)
        text = re.sub(
            r"(?<=[@/])([a-z][\w.-]*):(\d{4})\b",
            lambda m: f"127.0.0.1:{self.port(m[1], m[2])}",
            text,
        )
        text = re.sub(r"listen (\d+)", lambda m: f"listen 127.0.0.1:{own(m[1])}", text)
        text = re.sub(r"\bhttp_port: (\d+)", lambda m: f"http: 127.0.0.1:{own(m[1])}", text)
        text = re.sub(r"\bport: (\d+)", lambda m: f"listen: 127.0.0.1:{own(m[1])}", text)
        return {"0.0.0.0": "127.0.0.1", "8000": str(own(8000))}.get(text, text)

    def root(self, container):
        return self._folder / container.name

    def log(self, container):
        return (self.root(container) / "log").read_text()

    def _as(self, container, command):
        variables = {name: self._local(container, v) for name, v in container.variables.items()}
        return {
            "args": [self._local(container, word) for word in command],
            "env": {"PATH": self._path, **self._outside, **variables},
            "cwd": self._workdir,
        }

    def start(self, container):
        root = self.root(container)
        (root / "tmp").mkdir(parents=True, exist_ok=True)
        for path, text in container.files.items():
            (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
            (root / path[1:]).write_text(self._local(container, text))
        with (root / "log").open("ab") as log:
            how = self._as(container, container.command)
            process = subprocess.Popen(**how, stdout=log, stderr=log, start_new_session=True)
        self._processes[container.name] = process
        self._stack.callback(self._kill, process)

    @staticmethod
    def _kill(process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def kill(self, container):
        self._kill(self._processes[container.name])

    def stop(self, container):
        """Returns its exit status, which has to come within its grace."""
        self._processes[container.name].terminate()
        return self._processes[container.name].wait(container.grace)

    async def run(self, container, *command):
        how = self._as(container, command)
        return await asyncio.to_thread(subprocess.run, **how, capture_output=True, text=True)

    async def _passes(self, container, probe):
        process = self._processes[container.name]
        assert process.poll() is None, self.log(container)[-3000:]
        if isinstance(probe, list):
            return (await self.run(container, *probe)).returncode == 0
        if isinstance(probe, int):
            listening = psutil.Process(process.pid).net_connections()
            return self.port(container.name, probe) in [each.laddr.port for each in listening]
        url = f"http://127.0.0.1:{self.port(container.name, probe[0])}{probe[1]}"
        with contextlib.suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", url) as response:
                return response.status == 200

    async def ready(self, containers):
        for container in containers:
            for probe in container.probes:
                await until(lambda c=container, p=probe: self._passes(c, p), 180)

    async def up(self, containers):
        for container in containers:
            self.start(container)
        await self.ready(containers)
