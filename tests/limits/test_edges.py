"""Each limit on a request, at its figure and just past it."""

import asyncio
import base64
import contextlib
import io
import json

import aiohttp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from tests.erasure.remains import pdf
from turnlog import Agent, Approval, tool
from turnlog.core import runs, sizes
from turnlog.errors import Conflict, Invalid, NotFound, TooMany
from turnlog.live import frames
from turnlog.log import streams
from turnlog.testing import Call, Reply, Text, Wait
from turnlog_services.gateway import copies, http
from turnlog_services.gateway.heads import MAX_HEAD_BYTES

MIB = 1 << 20


@tool(approval=Approval())
def pay(note: str = "") -> str:
    return "paid"


@tool(external=True)
def browse() -> object:
    """Runs in the browser."""


AGENTS = [Agent("a", "anthropic:m", tools=[pay, browse])]
SETTINGS = {"max_active_runs": 3}


def message(**fields):
    return json.dumps({"agent": "a", "text": "Hi."} | fields).encode()


def attachment(data):
    return {"data": base64.b64encode(data).decode()}


def decision(**fields):
    return json.dumps({"decision": "edit", "args": {}} | fields).encode()


def nested(depth):
    return b'{"result":%b}' % (b"[" * (depth - 1) + b"]" * (depth - 1))


RESULT, DECISION = "calls/1.1/result", "calls/1.0/decision"
# The route, its body for a figure, the limit, and the status past it.
EDGES = {
    "upload": ("messages", lambda n: message().ljust(n), 32 * MIB, 413),
    "body": ("cancel", b"{}".ljust, 8 * MIB, 413),
    "text": ("messages", lambda n: message(text="x" * n), 8 * MIB, 422),
    "file": ("messages", lambda n: message(files=[attachment(b"%PDF-".ljust(n))]), 20 * MIB, 413),
    "files": ("messages", lambda n: message(files=[attachment(b"%PDF-")] * n), 20, 422),
    "tools": ("messages", lambda n: message(tools=[{"name": f"t{i}"} for i in range(n)]), 128, 422),
    "comment": (DECISION, lambda n: decision(comment="x" * n), 10_000, 422),
    "depth": (RESULT, nested, 100, 422),
    "values": (RESULT, lambda n: b'{"result":[%b0]}' % (b"0," * (n - 3)), 2 * MIB, 422),
}


@pytest.fixture
async def post(talk):
    """To a conversation that waits for an approval and for a result."""
    talk.script(Reply(Call("pay"), Call("browse")))
    await talk.ask()
    headers = {"authorization": f"Bearer {talk.app.token('user')}"}
    async with aiohttp.ClientSession(talk.app.url, headers=headers) as http:

        async def post(path, body):
            path = path if path.startswith("/") else f"/v1/conversations/{talk.id}/{path}"
            async with http.post(path, data=io.BytesIO(body)) as response:
                return response.status, await response.text()

        yield post


@pytest.mark.parametrize("name", EDGES)
async def test_the_limit_is_taken_and_one_more_is_refused_by_name(talk, post, name):
    path, body, limit, refused = EDGES[name]
    before = await talk.user.view(talk.id)
    status, said = await post(path, body(limit + 1))
    assert (status, str(limit) in said) == (refused, True)
    assert await talk.user.view(talk.id) == before
    assert (await post(path, body(limit)))[0] in (200, 202)


@pytest.mark.parametrize("limit", ["MAX_FRAME_BYTES", "MAX_TURN_BYTES"])
async def test_a_providers_response_past_a_limit_fails_the_run_by_name(talk, monkeypatch, limit):
    monkeypatch.setattr(frames, limit, MIB)
    talk.script(*(Reply(Text(["x" * size])) for size in (MIB - 5000, 3 * MIB)))
    await talk.ask()
    taken, refused = (await talk.ask()).runs
    assert (taken.status, refused.status, str(MIB) in refused.error) == ("finished", "failed", True)


async def test_a_decision_is_as_large_as_nats_allows(post):
    status, said = await post(DECISION, decision(args={"note": "x" * MIB}))
    assert (status, str(MIB) in said) == (413, True)
    assert (await post(DECISION, decision(args={"note": "x" * (MIB - 1000)})))[0] == 200


async def test_a_wide_body_is_refused_on_every_way_in_and_a_text_is_not_one(post):
    wide = b'{"tools":[%b[]]}' % (b"[]," * MIB)
    for path in ("messages", "feedback", RESULT, DECISION, "/v1/ag-ui/a", "/v1/ai-sdk/a"):
        status, said = await post(path, wide)
        assert (status, "JSON values" in said) == (422, True), path
    assert (await post("messages", message(text='[{",\\' * MIB)))[0] == 202


async def test_an_export_comes_back_however_many_values_it_has(talk, monkeypatch):
    talk.script(Reply("Hello."))
    view, file = await talk.ask(), await talk.operator.export(talk.id)
    monkeypatch.setattr(http, "BYTES_PER_VALUE", copies.MAX_IMPORT_BYTES // 4)
    with pytest.raises(Invalid, match="limit of 4 JSON values"):
        await talk.operator.request("POST", "/v1/imports", dict, file, **{"from": "anthropic"})
    await talk.operator.request("POST", "/v1/imports", dict, file, id="back")
    assert (await talk.operator.view("back")).blocks == view.blocks


async def test_headers_without_end_are_refused_and_the_longest_are_taken(shared_app):
    url, start = URL(shared_app.url), b"GET /healthz HTTP/1.1\r\nhost: h\r\nx: "
    reader, writer = await asyncio.open_connection(url.host, url.port)
    with contextlib.closing(writer):
        for _ in range(2):
            writer.write(start.ljust(MAX_HEAD_BYTES - 4, b"x") + b"\r\n\r\n")
            assert (await reader.readuntil(b"}")).startswith(b"HTTP/1.1 200")
        writer.write(start.ljust(MAX_HEAD_BYTES + 1, b"x"))
        assert (await asyncio.wait_for(reader.read(), 20)).startswith(b"HTTP/1.1 431")


TEXTS = st.text('\\",[]{}: é', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
)


def count(value):
    if not isinstance(value, list | dict):
        return 1
    return 1 + (sum(map(count, value.values() if isinstance(value, dict) else value)) or 1)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(VALUES, st.integers(1, 9))
def test_values_are_counted_wherever_the_pieces_end(value, piece):
    text = json.dumps(value).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizes, "_PIECE", piece)
        assert sizes.has_more_values(text, count(value) - 1)
        assert not sizes.has_more_values(text, count(value))


async def test_a_refused_message_or_result_stores_no_file(talk, monkeypatch):
    broker, go, file = talk.app.conversations.sources.log.broker, asyncio.Event(), [pdf("no")]
    user = talk.user = talk.app.client("refused")

    async def stored():
        info = await broker.api(f"STREAM.INFO.{streams.of_bucket(streams.OBJECTS)}")
        return info["state"]["messages"]

    monkeypatch.setattr(runs, "MAX_QUEUED", 1)
    talk.script(Reply(Call("browse")), lambda _: Reply(Wait(go), "Done."))
    await talk.ask(id="m")
    await user.post_result(talk.id, "1.0", "first")
    await talk.send("Queued.")
    before = await stored()
    with pytest.raises(TooMany, match="1 messages waiting"):
        await talk.send(files=file)
    for options in ({"id": "m"}, {"when_busy": "reject"}):
        with pytest.raises(Conflict):
            await talk.send(files=file, **options)
    with pytest.raises(Conflict):
        await user.post_result(talk.id, "1.0", "second", files=file)
    with pytest.raises(NotFound):
        await user.send("unborn", "a", "Hi.", files=file, replaces=3)
    for id in ("second", "third"):
        await user.send(id, "a", "Hi.")
    with pytest.raises(TooMany, match="active runs"):
        await user.send("unborn", "a", "Hi.", files=file)
    assert await stored() == before
    go.set()
    await asyncio.gather(talk.ended(), user.wait("second"), user.wait("third"))
