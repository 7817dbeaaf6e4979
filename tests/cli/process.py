"""Running the installed `turnlog` as a user does."""

import asyncio
import contextlib
import json
import os
import re
import signal
import sys
from asyncio.subprocess import PIPE
from dataclasses import dataclass, field
from pathlib import Path

import psutil

TURNLOG = str(Path(sys.executable).with_name("turnlog"))
_SETTINGS = re.compile(r"ANTHROPIC_|OPENAI_|TURNLOG_(?!CACHE|NATS_SERVER|POSTGRES_BIN)")


def untimed(text):
    return re.sub(r"\d+ms", "Nms", re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "TIME", text))


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def ok(self):
        assert self.status == 0, self.err
        return self.out

    @property
    def json(self):
        return json.loads(self.ok)

    @property
    def error(self):
        assert self.status == 1, self
        assert re.fullmatch(r"Error: .+\n", self.err), self.err
        return self.err


class Running:
    def __init__(self, process):
        self.process, self.out = process, b""
        self.err = asyncio.create_task(
            process.stderr.read() if process.stderr else asyncio.sleep(0, b"")
        )

    async def until(self, text):
        while text.encode() not in self.out:
            chunk = await self.process.stdout.read(65536)
            assert chunk, f"No {text!r} in {self.out.decode()!r}: {await self.err}"
            self.out += chunk
        return self.out.decode()

    def ctrl_c(self):
        """To the whole group, as a terminal sends it."""
        os.killpg(self.process.pid, signal.SIGINT)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    async def done(self):
        self.out += await self.process.stdout.read()
        return Done(await self.process.wait(), self.out.decode(), (await self.err).decode())


@dataclass
class Shell:
    folder: Path
    env: dict = field(default_factory=dict)

    def having(self, **env):
        return Shell(self.folder, self.env | env)

    @property
    def variables(self):
        return {k: v for k, v in os.environ.items() if not _SETTINGS.match(k)} | self.env

    def settings(self, path=".turnlog/env"):
        return dict(line.split("=", 1) for line in (self.folder / path).read_text().splitlines())

    @contextlib.asynccontextmanager
    async def start(self, *args, program=TURNLOG, **streams):
        process = await asyncio.create_subprocess_exec(
            program,
            *args,
            cwd=self.folder,
            env=self.variables,
            start_new_session=True,
            **{"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | streams,
        )
        try:
            yield Running(process)
        finally:
            if process.returncode is None:
                process.terminate()
                await process.wait()

    @contextlib.asynccontextmanager
    async def up(self, *args):
        """`dev` or `demo`, once it is ready."""
        async with self.start(*args, "--port", "0") as running:
            await running.until("Ctrl-C stops.")
            yield running

    async def __call__(self, *args, input=b"", program=TURNLOG):
        async with self.start(*args, program=program) as running:
            running.process.stdin.write(input)
            running.process.stdin.close()
            return await running.done()
