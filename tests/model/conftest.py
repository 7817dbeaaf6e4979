"""A real model on loopback. `make test-model` prepares it and sets TURNLOG_MODEL_DIR."""

import asyncio
import contextlib
import os
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import pytest

FOLDER = os.environ.get("TURNLOG_MODEL_DIR")
collect_ignore_glob = [] if FOLDER else ["test_*.py"]


@dataclass
class Llama:
    url: str
    model: str = "smollm2"


@pytest.fixture(scope="session")
async def llama(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Llama(f"http://127.0.0.1:{port}")
    command = [
        Path(FOLDER, "llama/bin/llama-server"),
        *("--model", Path(FOLDER, "model.gguf"), "--alias", server.model),
        *("--host", "127.0.0.1", "--port", str(port), "--no-webui", "--offline"),
        *("--jinja", "--chat-template-file", Path(__file__).with_name("tools.jinja")),
        *("--ctx-size", "2048", "--parallel", "1", "--temp", "0", "--predict", "96"),
        # Threads spin while they wait for each other, so on a busy machine one is fastest.
        *("--threads", "1"),
    ]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
    try:
        while not await is_ready(server.url):
            if process.poll() is not None:
                pytest.fail(f"llama-server stopped:\n{log.read_text()}")
            await asyncio.sleep(0.1)
        yield server
    finally:
        process.kill()
        process.wait()


async def is_ready(url):
    with contextlib.suppress(aiohttp.ClientError):
        async with aiohttp.request("GET", f"{url}/health") as response:
            return response.ok
    return False
