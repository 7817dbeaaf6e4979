"""The worst inputs at one `serve` under a memory cap. `make test-memory` runs it."""

import asyncio
import contextlib
import itertools
import os
import re
import resource
import socket
import time
from pathlib import Path

import aiohttp
import msgspec
import pytest
from aiohttp import web

from tests.cli.process import Shell
from tests.crashes.cluster import free_port
from turnlog import Client, mint_token
from turnlog.core.view import Update, View
from turnlog.testing import Call, Reply, ScriptedProvider, Text

CAP_MIB = os.environ.get("CAP_MIB")
VIEWERS = 1000

pytestmark = pytest.mark.skipif(not CAP_MIB, reason="`make test-memory` runs it")


@contextlib.asynccontextmanager
async def endless_line():
    async def answer(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"data: ")
        with contextlib.suppress(ConnectionError):
            while True:
                await response.write(b"x" * (1 << 16))
                await asyncio.sleep(0)
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    await (runner := web.AppRunner(app, shutdown_timeout=0.01)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()


def model(request):
    said = str(request.body["messages"][0])[:200]
    if "Dump" in said and not request.results:
        return Reply(Call("dump", {"nested": "nested" in said}))
    if "Long" in said:
        return Reply(Text(["y" * 50_000] * 40, pace=0.02))
    return Reply(Text("One two three four five.", pace=0.02))


async def bodies(client, http, port, token):
    async def gigabyte():
        for _ in range(1000):
            yield b" " * 10**6

    deep = b'{"tools":' + b"[" * 10**6 + b"]" * 10**6 + b"}"
    wide = b'{"tools":[' + b"[]," * 10**7 + b"[]]}"
    for path in ("/v1/conversations/big/messages", "/v1/ag-ui/steady", "/v1/ai-sdk/steady"):
        for data, status in ((gigabyte(), 413), (deep, 422), (wide, 422)):
            async with http.post(path, data=data) as response:
                assert response.status == status, path


async def line(client, *_):
    (run,) = (await client.ask("line", "endless", "Go.")).runs
    assert run.status == "failed" and "larger than the limit" in run.error


async def results(client, *_):
    for shape in ("plain", "nested"):
        view = await client.ask(shape, "steady", f"Dump {shape}.")
        assert (view.calls[0].state, view.runs[0].status) == ("failed", "finished")
        assert "larger than the limit" in view.calls[0].detail


async def viewers(client, http, port, token):
    """Each is owed 8 MB, and comes while the conversation is growing."""
    loop, path = asyncio.get_running_loop(), "/v1/conversations/watched/updates"
    await client.ask("watched", "steady", "Long. " + "z" * 4 * 10**6)
    await client.send("watched", "steady", "More.")
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(VIEWERS)]
        for each in sockets:
            each.setblocking(False)
            each.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
            await loop.sock_connect(each, ("127.0.0.1", port))
            head = f"GET {path} HTTP/1.0\r\nauthorization: Bearer {token}\r\n\r\n"
            await loop.sock_sendall(each, head.encode())
        for each in sockets:
            assert await loop.sock_recv(each, 12) == b"HTTP/1.1 200"
        final = await client.wait("watched", 1)
        assert final.runs[1].status == "finished"
        for each in (sockets[0], sockets[VIEWERS // 2], sockets[-1]):
            view = await read_at_last(each, final.seq)
            # One that was given up resumes from its cursor.
            async for _ in client.advance(view, 1):
                pass
            assert view.blocks == final.blocks


async def read_at_last(connection, seq):
    reader, writer = await asyncio.open_connection(sock=connection.dup(), limit=1 << 26)
    view = View("watched")
    with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
        await reader.readuntil(b"\r\n\r\n")
        while view.seq < seq:
            # Without the framing of its chunks.
            event = re.sub(rb"(^|\r\n)[0-9a-f]+\r\n", b"", await reader.readuntil(b"\n\n"))
            if data := event.partition(b"data: ")[2]:
                view.apply(msgspec.json.decode(data, type=Update))
    return view


@pytest.mark.timeout(600)
async def test_each_gets_its_refusal_or_its_catch_up(turnlog_servers, tmp_path):
    servers, port, hard = (
        turnlog_servers,
        free_port(),
        resource.getrlimit(resource.RLIMIT_NOFILE)[1],
    )
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    url, token = (
        f"http://127.0.0.1:{port}",
        mint_token("u", roles="operator", secret=servers.secret),
    )
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        provider = await enter(ScriptedProvider(model))
        env = provider.env | {
            "OPENAI_BASE_URL": await enter(endless_line()),
            "TURNLOG_NATS_URL": servers.nats_url,
            "TURNLOG_DATABASE_URL": servers.database_url,
            "TURNLOG_SECRET": servers.secret,
        }
        app, log = Path(__file__).with_name("capped_app.py"), tmp_path / "serve.log"
        output = stack.enter_context(log.open("wb"))
        starting = Shell(tmp_path, env).start("serve", app, "--port", str(port), stderr=output)
        process = (await enter(starting)).process
        http = await enter(aiohttp.ClientSession(url, headers={"authorization": f"Bearer {token}"}))
        while True:
            assert process.returncode is None, log.read_text()
            with contextlib.suppress(aiohttp.ClientError):
                if (await http.get("/readyz")).ok:
                    break
            await asyncio.sleep(0.2)
        limits, status = (Path(f"/proc/{process.pid}/{name}") for name in ("limits", "status"))
        assert re.search(rf"Max data size +{int(CAP_MIB) << 20} ", limits.read_text())
        client, numbers = await enter(Client(url, token)), itertools.count()
        other = await enter(Client(url, mint_token("v", tenant="other", secret=servers.secret)))

        for trial in (bodies, line, viewers, results):
            trying, took = asyncio.create_task(trial(client, http, port, token)), []
            while not trying.done():
                began = time.monotonic()
                view = await other.ask(f"c{next(numbers)}", "steady", "Hi.")
                assert view.answer == "One two three four five."
                took.append(time.monotonic() - began)
            await trying
            peak = int(re.search(r"VmHWM:\s+(\d+)", status.read_text())[1]) >> 10
            print(
                f"\n{trial.__name__}: peak so far {peak} of {CAP_MIB} MiB; "
                f"{len(took)} other runs, the slowest in {max(took):.2f} s"
            )
        assert process.returncode is None and "MemoryError" not in log.read_text()
