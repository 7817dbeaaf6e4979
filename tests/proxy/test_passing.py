"""What reaches the upstream and what comes back, against a server that shows both exactly."""

import asyncio
import gzip
import json
import zlib

import aiohttp
import brotli
import pytest
from aiohttp import web
from structlog.testing import capture_logs
from yarl import URL

from tests.proxy.program import KEY, Program, shown, user
from tests.runs.talk import agents, eventually
from turnlog.errors import NotFound, Refusal
from turnlog_services.proxy.tape import Room, Tape
from turnlog_services.proxy.upstream import Upstream

MESSAGE = {"type": "message", "content": [{"type": "text", "text": "Hello."}]}


class Mirror:
    def __init__(self):
        self.seen, self.answer = [], None

    async def take(self, request):
        self.seen.append((request.raw_path, request.headers, await request.content.read()))
        return self.answer() if self.answer else web.json_response(MESSAGE)


@pytest.fixture(scope="module")
async def served(shared_harness):
    mirror = Mirror()
    runner = web.ServerRunner(web.Server(mirror.take, auto_decompress=False))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    mirror.host = f"127.0.0.1:{runner.addresses[0][1]}"
    urls = {
        "proxy_anthropic_url": f"http://own:password@{mirror.host}/base/?key=own",
        "proxy_openai_url": f"http://{mirror.host}/proxy/openai/v1",
    }
    async with shared_harness.serve(agents(), **urls) as app:
        yield app, mirror
    await runner.cleanup()


@pytest.fixture
def mirror(served):
    served[1].__init__()
    return served[1]


@pytest.fixture
def program(served, request):
    return Program.of(served[0], f"c{zlib.crc32(request.node.name.encode())}")


async def get(program, path, headers=None):
    unasked = ("accept", "accept-encoding", "user-agent")
    async with (
        aiohttp.ClientSession(skip_auto_headers=unasked) as session,
        session.get(
            URL(program.url + path, encoded=True),
            headers=program.ours if headers is None else headers,
            allow_redirects=False,
        ) as response,
    ):
        await response.read()
        return response


async def test_headers_pass_and_nothing_is_added(program, mirror):
    given = [("Location", "/base/moved"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
    mirror.answer = lambda: web.Response(status=307, headers=[*given, ("keep-alive", "timeout=5")])
    sent = [*program.ours.items(), ("x-b", "1"), ("x-b", "é"), ("connection", "x-c"), ("x-c", "3")]
    for _ in range(2):
        response = await get(program, "/proxy/anthropic/v1/models/a%2Fb?x=%20&y", sent)
    assert [path for path, *_ in mirror.seen] == ["/base/v1/models/a%2Fb?x=%20&y"] * 2
    assert list(mirror.seen[1][1].items()) == [("Host", mirror.host), ("x-b", "1"), ("x-b", "é")]
    assert (response.status, list(response.headers.items())[:3]) == (307, given)
    assert sorted(name.lower() for name, _ in list(response.headers.items())[3:]) == [
        "content-length",
        "date",
        "server",
    ]
    with pytest.raises(NotFound):
        await program.operator.view(program.id)


@pytest.mark.parametrize(
    "path", ["/../x", "/v1/%2e%2E/..", "/..%2fx", "/%252e%252e/x", "/..%5cx", "/..;/x", "@x/", "x"]
)
async def test_no_path_leaves_the_base(program, mirror, path):
    assert (await get(program, f"/proxy/anthropic{path}")).status == 404
    assert mirror.seen == []


async def test_a_path_that_looks_like_a_host_stays_a_path(program, mirror):
    await get(program, f"/proxy/anthropic//{mirror.host}/x")
    assert mirror.seen[0][0] == f"/base//{mirror.host}/x"


async def test_refusals_come_before_the_upstream(served, program, mirror):
    app = served[0]
    assert (await get(program, "/proxy/anthropic/v1/models", {})).status == 401
    cases = [
        ("X-Turnlog-Token", "wrong", 401),
        ("X-Turnlog-Token", app.token("user", expires=-5), 401),
        ("X-Turnlog-Token", app.token("all", tenant="*", roles=["operator"]), 403),
        ("X-Turnlog-Conversation", "a.b", 422),
    ]
    for name, value, status in cases:
        async with program.open("{}", {name: value}) as response:
            assert (response.status, response.content_type) == (status, "application/problem+json")
    response = await get(program, "/proxy/openai/v1/models")
    assert (response.status, "points at the proxy itself" in await response.text()) == (502, True)
    assert mirror.seen == []


def test_an_upstream_that_is_no_url():
    with pytest.raises(Refusal, match="TURNLOG_PROXY_OPENAI_URL"):
        Upstream("OPENAI", "nonsense", {}).url("/models", "")


def zstd(data):
    from aiohttp.compression_utils import ZstdDecompressor

    return __import__(ZstdDecompressor.__module__, fromlist=["compress"]).compress(data)


CODINGS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstd}


@pytest.mark.parametrize("coding", CODINGS)
async def test_compressed_bodies_pass_and_are_read(program, mirror, coding):
    sent = CODINGS[coding](program.body([user("Hi.")]).encode())
    answer, headers = CODINGS[coding](json.dumps(MESSAGE).encode()), {"content-encoding": coding}
    mirror.answer = lambda: web.Response(body=answer, headers=headers)
    async with program.open(sent, headers) as response:
        assert (await response.read(), response.headers["content-encoding"]) == (answer, coding)
    assert mirror.seen[0][2] == sent
    assert shown(await program.recorded(1)) == ["Hi.", "Hello."]


async def test_a_large_body_passes_in_pieces(program, mirror):
    body = program.body([user("x" * 3_000_000)]).encode()

    async def pieces():
        for start in range(0, len(body), 500_000):
            yield body[start : start + 500_000]

    async with program.open(pieces()) as response:
        assert response.status == 200
    assert mirror.seen[0][2] == body
    await program.recorded(1)
    assert await program.operator.sent_request(program.id, 1) == body


@pytest.mark.parametrize("body", [b"", b"\xff{", b"[]", b'{"messages": [1]}', b"[" * 5000])
async def test_an_unreadable_request_passes(program, mirror, body):
    with capture_logs() as logs:
        async with program.open(body) as response:
            assert await response.json() == MESSAGE
        await eventually(lambda: any(line["event"] == "not_recorded" for line in logs))
    assert mirror.seen[0][2] == body


@pytest.mark.parametrize("headers", [{}, {"content-encoding": "gzip"}])
async def test_an_unreadable_answer_passes_and_fails_its_run(program, mirror, headers):
    mirror.answer = lambda: web.Response(body=b"<html>", headers=headers)
    assert await program.ask(user("Hi.")) == b"<html>"
    assert (await program.recorded(1)).runs[0].status == "failed"


@pytest.mark.parametrize("status", [401, 200])
@pytest.mark.parametrize("key", [KEY, "short-key"])
async def test_an_echoed_key_is_not_stored(program, mirror, status, key):
    error = json.dumps({"type": "error", "error": {"message": f"Bad key {key}."}}).encode()
    body = error if status == 401 else b"event: error\ndata: %b\n\n" % error
    mirror.answer = lambda: web.Response(status=status, body=body)
    program.headers["authorization"] = f"Bearer {key}"
    assert await program.ask(user("Hi."), status=status) == body
    assert "Bad key [redacted]." in (await program.recorded(1)).runs[0].detail
    assert key.encode() not in await program.operator.export(program.id)


async def test_a_word_that_stands_in_for_a_key_stays_in_an_answer(program, mirror):
    mirror.answer = lambda: web.json_response(MESSAGE | {"error": None})
    program.headers["authorization"] = "Bearer Hello"
    await program.ask(user("Hello"))
    assert shown(await program.recorded(1)) == ["Hello", "Hello."]


async def test_tapes_share_a_bounded_room():
    room = Room(100_000)
    first, second = Tape(room, {}), Tape(room, {})
    first.add_response(b"x" * 20_000)
    second.add_response(b"x" * 20_000)
    assert (first.lost, second.lost) == (False, True)
    assert await asyncio.wait_for(anext(first.response()), 1) == b"x" * 20_000
    first.release()
    assert room.free == 100_000
