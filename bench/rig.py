"""What every measurement of one run shares: the servers and the mock provider."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import asyncpg

from turnlog_services.servers import Servers

ROOT = Path(__file__).parent.parent


def environment(**variables: str) -> dict[str, str]:
    """For a child that runs this tree's code, with none of the caller's turnlog settings."""
    given = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    paths = [Path(path).resolve() for path in (*given, ROOT, ROOT / "shared", ROOT / "services")]
    inherited = {name: v for name, v in os.environ.items() if not name.startswith("TURNLOG_")}
    ours = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "no_proxy": "127.0.0.1"}
    return inherited | ours | variables


@dataclass
class Rig:
    folder: Path
    servers: Servers
    provider: str

    @asynccontextmanager
    async def database(self) -> AsyncIterator[str]:
        """The URL of an empty database."""
        name, admin = f"bench_{uuid4().hex}", await asyncpg.connect(self.servers.database_url)
        await admin.execute(f"create database {name}")
        # A checkpoint within a measurement would add whole pages to one subject's WAL.
        await admin.execute("checkpoint")
        try:
            yield f"{self.servers.database_url.rpartition('/')[0]}/{name}"
        finally:
            await admin.execute(f"drop database {name} with (force)")
            await admin.close()


def empty_log(servers: Servers) -> None:
    servers.nats.stop()
    shutil.rmtree(servers.nats.data, ignore_errors=True)
    servers.nats.start()


@contextmanager
def open_rig() -> Iterator[Rig]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    command = [sys.executable, "-m", "bench.provider"]
    with (
        tempfile.TemporaryDirectory(prefix="turnlog-bench-") as folder,
        Servers(Path(folder, "servers")) as servers,
        subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) as provider,
    ):
        try:
            yield Rig(Path(folder), servers, f"http://127.0.0.1:{int(provider.stdout.readline())}")
        finally:
            provider.kill()
