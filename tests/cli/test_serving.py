import asyncio
import json
import signal
import socket
import sys
from asyncio import gather
from asyncio.subprocess import STDOUT

import psutil
import pytest

from tests.cli.process import Shell
from turnlog import Client
from turnlog.errors import Unavailable
from turnlog.testing import Reply, ScriptedProvider, Stall, Text, Wait

APP = 'from turnlog import Agent, tool\nagent = Agent("a", "anthropic:m")\n'
TOOL = "from turnlog import Agent, tool\ndef f(x{}) -> str: ...\nAgent('a', 'openai:m', tools={})"
BROKEN = {
    "no such file": None,
    "No module named 'absent'": "import absent",
    "SyntaxError": "def",
    "no Agent": "x = 1",
    "'gemini:m' is unknown": APP.replace("anthropic", "gemini"),
    "type hint": TOOL.format("", "[f]"),
    "two tools named 'f'": TOOL.format(": int", "[f, f]"),
    "ANTHROPIC_API_KEY": APP,
}


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return Shell(tmp_path)


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


async def test_a_broken_app_is_named_before_any_server_starts(shell):
    async def check(number, cause, source):
        if source:
            (shell.folder / f"app{number}.py").write_text(source)
        assert cause in (await shell("dev", f"app{number}.py", "--port", "0")).error

    await gather(*(check(number, *case) for number, case in enumerate(BROKEN.items())))
    assert not (shell.folder / ".turnlog").exists()


async def test_a_port_in_use_is_named_before_any_server_starts(shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert (
            f"Port {port} is already in use"
            in (await shell("dev", "app.py", "--port", str(port))).error
        )
    assert not (shell.folder / ".turnlog").exists()


async def test_servers_that_are_down_are_named_without_their_passwords(shell, closed_port):
    address = f"127.0.0.1:{closed_port}"
    down = shell.having(
        TURNLOG_URL=f"http://{address}",
        TURNLOG_TOKEN="any",
        TURNLOG_NATS_URL=f"nats://u:hunter2@{address}",
        TURNLOG_DATABASE_URL=f"postgresql://u:hunter2@{address}/d",
    )
    served, listed, secretless, unset = await gather(
        down("serve", "app.py", "--only", "projector"),
        down("list"),
        down("serve", "app.py", "--only", "gateway", "--port", "0"),
        shell("list"),
    )
    assert served.status == 1
    assert address in served.err.splitlines()[-1]
    assert "hunter2" not in served.err and "Traceback" not in served.err
    assert f"Cannot reach turnlog at http://{address}" in listed.error
    assert "TURNLOG_SECRET must be set" in secretless.error
    assert "TURNLOG_URL is not set" in unset.error


async def test_help_imports_nothing_heavy(shell):
    done = await shell(
        "-X", "importtime", "-m", "turnlog_services.cli", "--help", program=sys.executable
    )
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert "approvals" in done.ok and "typer" in imported
    assert not imported & {"aiohttp", "asyncio", "asyncpg", "msgspec", "nats", "pydantic", "rich"}
    assert (await shell("--version")).ok.startswith("turnlog 0.")


async def test_ctrl_c_drains_leaves_no_process_and_the_next_dev_finds_the_data(shell):
    gate, env = asyncio.Event(), shell.folder / ".turnlog/env"
    replies = Reply(Text(["Half", Wait(gate), " and whole."])), Reply("Never", Stall())
    async with ScriptedProvider(*replies) as provider:
        shell = shell.having(**provider.env)
        async with shell.up("dev", "app.py") as dev:
            assert env.stat().st_mode & 0o777 == 0o600
            assert "in use" in (await shell("dev", "app.py", "--port", "0")).error
            started, settings = dev.descendants(), shell.settings()
            async with Client(settings["TURNLOG_URL"], settings["TURNLOG_TOKEN"]) as client:
                await client.send("c", "a", "Hello")
                await provider.request(0)
                dev.ctrl_c()
                await draining(client)
            gate.set()
            assert (await dev.done()).status == 0
        assert started and not any(process.is_running() for process in started)
        assert not env.exists()

        patient = shell.having(TURNLOG_DRAIN_SECONDS="600")
        async with patient.up("dev", "app.py") as dev:
            assert (await shell("show", "c")).ok == "> Hello\nHalf and whole.\n"
            started, settings = dev.descendants(), shell.settings()
            await check_serve(shell.having(**settings))
            async with Client(settings["TURNLOG_URL"], settings["TURNLOG_TOKEN"]) as client:
                await client.send("c", "a", "Again")
                await provider.request(1)
                dev.ctrl_c()
                await draining(client)
            dev.ctrl_c()
            assert (await dev.done()).status == 130
        while any(map(is_alive, started)):
            await asyncio.sleep(0.05)


async def test_closing_the_terminal_drains_and_leaves_no_env(shell):
    gate = asyncio.Event()
    async with ScriptedProvider(Reply(Text(["Half", Wait(gate), " and whole."]))) as provider:
        shell = shell.having(**provider.env, TURNLOG_DRAIN_SECONDS="600")
        async with shell.up("dev", "app.py") as dev:
            settings = shell.settings()
            async with Client(settings["TURNLOG_URL"], settings["TURNLOG_TOKEN"]) as client:
                await client.send("c", "a", "Hello")
                await provider.request(0)
                dev.process.send_signal(signal.SIGHUP)
                await draining(client)
                dev.process.send_signal(signal.SIGHUP)
                assert (await client.view("c")).runs[0].status == "running"
            gate.set()
            assert (await dev.done()).status == 0
    assert not (shell.folder / ".turnlog/env").exists()


async def test_dev_names_a_server_that_has_ended(shell):
    keyed = shell.having(ANTHROPIC_API_KEY="unused")
    async with keyed.start("dev", "app.py", "--port", "0", stderr=STDOUT) as dev:
        await dev.until("Ctrl-C stops.")
        (nats,) = (each for each in dev.descendants() if each.name() == "nats-server")
        nats.kill()
        said = await dev.until("nats.log. Restart turnlog")
        assert said.count("has ended") == 1
        dev.ctrl_c()
        done = await dev.done()
        assert done.status == 0 and "Traceback" not in done.out


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def draining(client):
    with pytest.raises(Unavailable):
        while True:
            async with client.open("GET", "/readyz"):
                await asyncio.sleep(0.01)


async def check_serve(shell):
    """A second gateway on the same servers, which logs JSON and stops on SIGTERM."""
    command = ("serve", "app.py", "--only", "gateway", "--port", "0")
    async with shell.start(*command, stderr=STDOUT) as serve:
        ready = json.loads((await serve.until("}\n")).splitlines()[-1])
        assert ready["url"].startswith("http://127.0.0.1:")
        assert "Hello" in (await shell.having(TURNLOG_URL=ready["url"])("show", "c")).ok
        serve.process.send_signal(signal.SIGTERM)
        assert (await serve.done()).status == 0
