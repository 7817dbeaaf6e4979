import asyncio
import socket
import time
from email.utils import formatdate
from itertools import permutations

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from tests.providers.driver import FORMATS, Talk
from turnlog.errors import TurnlogError
from turnlog.providers import ProviderError
from turnlog.providers.transport import Endpoint
from turnlog.testing import Call, Cut, HttpError, Reply, ScriptedProvider, Stall, Thinking, Wait

formats = pytest.mark.parametrize("format", FORMATS)
KEY = "sk-not-a-real-key"


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in ("API_KEY", "BASE_URL", "AUTH_TOKEN"):
        monkeypatch.delenv(f"ANTHROPIC_{name}", raising=False)
        monkeypatch.delenv(f"OPENAI_{name}", raising=False)


@pytest.fixture
async def provider(no_variables, monkeypatch):
    async with ScriptedProvider() as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        yield provider


async def fetch(endpoint, body):
    chunks = []
    try:
        await endpoint.stream(body, chunks.append)
    finally:
        await endpoint.close()
    return b"".join(chunks)


async def failure(endpoint, body=b"{}"):
    with pytest.raises(ProviderError) as caught:
        await fetch(endpoint, body)
    assert caught.value.ending.status == "failed"
    return caught.value


def hello(format):
    return Talk().request(format).body()


def serve(handler):
    app = web.Application()
    app.router.add_post("/chat/completions", handler)
    return Server(app, host="127.0.0.1")


def endpoint_of(server, **options):
    return Endpoint("openai-chat", base_url=str(server.make_url("")), **options)


@formats
async def test_bytes_pass_verbatim_both_ways(provider, format):
    provider.script(Reply("Hi"))
    data = await fetch(Endpoint(format, headers={"x-team": "a"}), hello(format))
    [request] = provider.requests
    assert (request.raw, data, request.headers["x-team"]) == (hello(format), request.sent, "a")
    version = request.headers.get("anthropic-version")
    assert version == ("2023-06-01" if format == "anthropic" else None)


@pytest.mark.parametrize("order", list(permutations(FORMATS)))
async def test_provider_accepts_every_request_across_formats_models_and_stops(provider, order):
    talk = Talk()
    parts = [Thinking("Hmm."), Thinking(redacted=True), "On it.", Call("get_invoice", {"id": "1"})]
    for format in order:
        endpoint = Endpoint(format)
        for model, how in [
            ("m", "end"),
            ("m", "length"),
            ("m", "stop"),
            ("n", "end"),
            ("m", "end"),
        ]:
            provider.script(Reply(*parts, stop="length" if how == "length" else "end"))
            data = await fetch(endpoint, talk.request(format, model).body())
            if how == "stop":
                talk.turn(format, data[: len(data) // 2], model, status="cancelled").say("Again")
            else:
                assert talk.turn(format, data, model).ending.status != "failed"
        provider.script(Reply("Done."))
        await fetch(endpoint, talk.request(format, thinking=False).body())
    assert [request.refused for request in provider.requests] == [None] * 18


@pytest.mark.parametrize("format", ["anthropic", "openai"])
async def test_refused_thinking_is_told_apart_and_can_be_left_out(provider, format):
    provider.script(Reply(Thinking("Hmm."), Call("get_invoice")), Reply("Done."))
    endpoint = Endpoint(format)
    talk = Talk().turn(format, await fetch(endpoint, hello(format)))
    talk.blocks[0].native["signature" if format == "anthropic" else "encrypted_content"] = "bad"
    assert (await failure(endpoint, talk.request(format).body())).ending.blame == "thinking"
    assert b"Done." in await fetch(endpoint, talk.request(format, thinking=False).body())


@formats
@pytest.mark.parametrize(
    ("status", "retryable", "words"),
    [
        (400, False, "refused the request"),
        (401, False, "refused the API key"),
        (404, False, "does not know this model"),
        (429, True, "rate limit"),
        (500, True, "had an error"),
    ],
)
async def test_http_error_is_classified_and_not_retried(provider, format, status, retryable, words):
    provider.script(HttpError(status, f"No to {KEY}. " * 999, retry_after=7))
    error = await failure(Endpoint(format, api_key=KEY), hello(format))
    ending = error.ending
    assert (ending.retryable, ending.retry_after, ending.blame == "thinking") == (
        retryable,
        7,
        False,
    )
    assert words in ending.error and "No to" in ending.detail
    assert KEY not in ending.detail and len(ending.detail) <= 2000 and len(provider.requests) == 1


@pytest.mark.parametrize(
    ("headers", "retryable", "wait"),
    [
        ({"retry-after-ms": "1500", "retry-after": "9"}, True, 1.5),
        ({"retry-after": "in an hour"}, True, pytest.approx(3600, abs=60)),
        ({"retry-after": "nan", "x-should-retry": "false"}, False, None),
    ],
)
async def test_retry_headers_are_obeyed(headers, retryable, wait):
    async def answer(request):
        date = formatdate(time.time() + 3600, usegmt=True)
        sent = {name: value.replace("in an hour", date) for name, value in headers.items()}
        return web.Response(status=503, text="<html>Busy</html>", headers=sent)

    async with serve(answer) as server:
        ending = (await failure(endpoint_of(server))).ending
    assert (ending.retryable, ending.retry_after) == (retryable, wait)


async def test_local_server_needs_no_key_and_its_connection_is_reused():
    seen = []

    async def answer(request):
        seen.append((request.transport, request.headers.get("authorization")))
        return web.Response(text="data: [DONE]\n\n")

    async with serve(answer) as server:
        endpoint = endpoint_of(server)
        await endpoint.stream(b"{}", lambda chunk: asyncio.sleep(0))
        await fetch(endpoint, b"{}")
    assert seen == [(seen[0][0], None)] * 2


async def test_cut_connection_is_retryable(provider):
    provider.script(Reply("Hi", Cut()))
    ending = (await failure(Endpoint("anthropic"), hello("anthropic"))).ending
    assert ending.retryable and "cut" in ending.error


async def test_server_that_is_down_is_unreachable():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        ending = (await failure(Endpoint("openai", base_url=url))).ending
    assert ending.retryable and "reached" in ending.error


async def test_cancelling_closes_the_connection(provider):
    provider.script(Reply("Hi", Stall()))
    endpoint, arrived = Endpoint("anthropic"), asyncio.Event()
    task = asyncio.create_task(endpoint.stream(hello("anthropic"), lambda chunk: arrived.set()))
    await arrived.wait()
    task.cancel()
    await provider.requests[0].closed.wait()
    await endpoint.close()


async def test_callbacks_error_is_not_taken_for_the_providers(provider):
    async def store(chunk):
        raise ConnectionError("The log is down")

    provider.script(Reply("Hi"))
    endpoint = Endpoint("anthropic")
    with pytest.raises(ConnectionError):
        await endpoint.stream(hello("anthropic"), store)
    await endpoint.close()


async def test_more_than_a_hundred_streams_are_open_at_once(provider):
    release, endpoint = asyncio.Event(), Endpoint("anthropic")
    provider.script(lambda request: Reply(Wait(release), "Hi"))
    chunks, body = [], hello("anthropic")
    streams = asyncio.gather(*(endpoint.stream(body, chunks.append) for _ in range(120)))
    await provider.request(119)
    release.set()
    await streams
    await endpoint.close()
    assert b"".join(chunks).count(b"event: message_stop") == 120


@pytest.mark.parametrize(
    ("format", "options", "cause"),
    [
        ("anthropic", {}, "ANTHROPIC_API_KEY"),
        ("openai", {}, "OPENAI_API_KEY"),
        ("openai-chat", {"base_url": "localhost:11434"}, "OPENAI_BASE_URL"),
        ("anthropic", {"api_key": "a\nb"}, "control character"),
    ],
)
def test_bad_settings_are_named(format, options, cause):
    with pytest.raises(TurnlogError, match=cause):
        Endpoint(format, **options)
