"""The example, built and served from an origin of its own, and a Chromium."""

import subprocess
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from tests.console.chromium import launch

EXAMPLE = Path(__file__).parents[2] / "examples" / "react"

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def npm():
    def run(*words):
        assert (EXAMPLE / "node_modules").exists(), "run `make react`"
        done = subprocess.run(["npm", *words], cwd=EXAMPLE, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


@pytest.fixture(scope="module")
async def origin(npm, tmp_path_factory):
    built = tmp_path_factory.mktemp("react")
    npm("run", "build", "--", "turnlog.ts", "--format=esm", f"--outdir={built}")
    files = web.Application()
    files.router.add_static("/", built)
    async with TestServer(files) as server:
        yield f"http://127.0.0.1:{server.port}"


@pytest.fixture(scope="module")
async def browser():
    async with launch() as browser:
        yield browser
