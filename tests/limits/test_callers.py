"""What one caller may use, on every way in."""

import asyncio
import itertools
import random
import types

import aiohttp
import pytest

from tests.runs.talk import Talk, eventually
from turnlog import Agent, Approval, tool
from turnlog.core.events import User
from turnlog.errors import NotFound, TooMany
from turnlog.settings import Settings
from turnlog.testing import Call, Reply, Wait
from turnlog_services.console import session
from turnlog_services.gateway import allowances, unsent


@tool(approval=Approval(owner="finance"))
def refund() -> str:
    return "refunded"


AGENTS = [Agent("a", "anthropic:m", tools=[refund])]
RATE = 60
SETTINGS = {"max_active_runs": 2, "max_viewers": 2, "max_requests_per_second": RATE}
SSE = {"accept": "text/event-stream"}
_names = (f"user{n}" for n in itertools.count())


def posts(id):
    """A message by each way in. The first three answer with a stream."""
    said, message = {"id": "m", "role": "user"}, {"agent": "a", "text": "Hi."}
    parts = [{"type": "text", "text": "Hi."}]
    thread = {"threadId": id, "runId": "r", "messages": [said | {"content": "Hi."}]}
    return [
        ("POST", f"/v1/conversations/{id}/messages", {"json": message, "headers": SSE}),
        ("POST", "/v1/ag-ui/a", {"json": thread}),
        ("POST", "/v1/ai-sdk/a", {"json": {"id": id, "messages": [said | {"parts": parts}]}}),
        ("POST", f"/v1/conversations/{id}/messages", {"json": message}),
        ("POST", f"/c/{id}/messages", {"json": message}),
    ]


@pytest.fixture
async def me(shared_app):
    """A new caller."""
    name = next(_names)
    talk, token = Talk(shared_app, name), shared_app.token(name)
    talk.user = shared_app.client(name)
    talk.script(lambda _: Reply("Done."))
    headers = {"authorization": f"Bearer {token}", "cookie": f"{session.COOKIE}={token}"}
    actor = {session.ACTOR: session.actor(User(name, "default"))}
    async with (
        aiohttp.ClientSession(shared_app.url, headers=headers | actor) as talk.http,
        aiohttp.ClientSession(shared_app.url, headers=headers) as talk.browser,
    ):
        yield talk


async def refused(http, requests, words):
    for method, path, options in requests:
        async with http.request(method, path, **options) as response:
            assert (response.status, response.headers.get("retry-after")) == (429, "1"), path
            assert words in await response.text(), path


async def test_active_runs(me):
    go, user = asyncio.Event(), me.user
    await me.ask()
    me.script(lambda _: Reply(Call("refund")))
    for n in range(3):
        assert (await user.ask(f"waits{n}", "a", "Hi.")).runs[0].status == "waiting"

    me.script(lambda _: Reply("Wait. ", Wait(go), "Done."))
    sent = (user.send(f"at-once{n}", "a", "Hi.", id="m") for n in range(8))
    answers = await asyncio.gather(*sent, return_exceptions=True)
    taken = [f"at-once{n}" for n, answer in enumerate(answers) if not isinstance(answer, TooMany)]
    assert len(taken) == 2
    again = ("POST", f"/v1/conversations/{me.id}/regenerate", {})
    await refused(me.http, [*posts("more"), again], "limit of 2 active runs")
    with pytest.raises(NotFound):
        await user.view("more")

    assert (await user.send(taken[0], "a", "Hi.", id="m")).run == 0
    assert (await user.send(taken[0], "a", "Queued.")).run == 1
    await me.app.client(me.id, tenant="other").send("c", "a", "Hi.")
    await me.app.user.send("theirs", "a", "Hi.")
    with pytest.raises(NotFound):
        await user.send("theirs", "a", "Hi.")
    go.set()
    await user.wait(taken[1])
    assert (await user.ask("more", "a", "Hi.")).runs[0].status == "finished"


async def test_the_count_of_runs_stays_small_and_never_lets_too_many_start(monkeypatch):
    """The projector lags, and the runs end, by random amounts."""
    limit, rng, user = 5000, random.Random(0), User("u", "default")
    settings = Settings(nats_url="", database_url="", max_active_runs=limit)
    allowance = allowances.Allowances(settings, None, lambda: asyncio.sleep(0)).of(user)
    started = projected = ended = refusals = 0

    async def running(*_):
        return projected - ended, dict.fromkeys(range(4), projected)

    monkeypatch.setattr(allowances.activity, "running", running)
    while started < 10 * limit:
        try:
            await allowance.require_room_to_run(user)
        except TooMany:
            refusals += 1
            slack = 0 if projected == started else 0.04 * limit
            assert started - ended >= limit - slack
            projected = rng.choice([started, rng.randint(projected, started)])
            ended = rng.randint(ended, projected)
            continue
        with allowance.starting() as note:
            note(rng.randrange(4), started := started + 1)
        assert started - ended <= limit
        assert sum(map(len, allowance._started.values())) <= 104
    assert refusals > 10


async def test_viewers(me):
    await me.ask()
    views = [("GET", p, {}) for p in (f"/v1/conversations/{me.id}/updates", f"/c/{me.id}/patches")]
    streams = [await me.http.request(method, path) for method, path, _ in views]
    assert [stream.status for stream in streams] == [200, 200]
    await refused(me.http, views + posts("unseen")[:3], "limit of 2 open streams")
    with pytest.raises(NotFound):
        await me.user.view("unseen")
    await me.send()
    await me.until(lambda view: len(view.runs) == 2, me.operator)
    streams[0].close()
    async with asyncio.timeout(20):
        while (again := await me.http.get(views[0][1])).status != 200:
            await asyncio.sleep(0.05)
    for stream in (streams[1], again):
        stream.close()


async def test_request_rate(me, monkeypatch):
    clock = types.SimpleNamespace(now=allowances.time.monotonic(), monotonic=lambda: clock.now)
    monkeypatch.setattr(allowances, "time", clock)
    for _ in range(RATE):
        await me.user.agents()
    await refused(me.http, posts("fast"), f"limit of {RATE} requests a second")
    await refused(me.browser, [("GET", "/inbox", {})], "<h1>Too Many Requests</h1>")
    assert await me.app.client("someone-else").agents()

    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi."}]}
    headers = {"x-turnlog-token": me.app.token(me.id), "x-turnlog-conversation": "proxied"}
    headers |= {"x-api-key": "k", "anthropic-version": "2023-06-01"}
    async with me.http.post("/proxy/anthropic/v1/messages", json=body, headers=headers) as passed:
        assert passed.status == 200

    clock.now += 1.5 / RATE
    await me.user.agents()
    with pytest.raises(TooMany):
        await me.user.agents()


async def test_bodies_that_are_too_large_or_too_deep(me):
    deep = b'{"tools":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    for method, path, _ in posts("bad"):
        async with me.http.request(method, path, data=deep) as response:
            assert (response.status, "nested" in await response.text()) == (422, True), path
        # It is refused for what it announces, with none of it sent.
        announced = {"content-length": str(33 << 20), "connection": "close"}
        async with me.http.request(method, path, data=b"", headers=announced) as response:
            assert response.status == 413, path


async def test_a_large_update_arrives_whole(me):
    text = "é" * unsent.PIECE_BYTES * 2
    assert (await me.ask(text)).blocks[0].text == text


async def test_viewers_that_do_not_read_share_an_update_or_are_given_up(monkeypatch):
    monkeypatch.setattr(unsent, "MAX_UNSENT_BYTES", 5 * unsent.PIECE_BYTES)
    pool, read, got = unsent.Unsent(), asyncio.Event(), {}

    async def view(name, letter):
        async def send(message):
            got[name] = got.get(name, b"") + message["body"]
            await read.wait()

        return await pool.send(pool.share(letter * 2 * unsent.PIECE_BYTES), send)

    async with asyncio.TaskGroup() as group:
        viewers = [group.create_task(view(n, c)) for n, c in enumerate([b"a", b"a", b"b", b"b"])]
        await eventually(lambda: len(got) == 4)
        assert pool.size == 4 * unsent.PIECE_BYTES
        viewers.append(group.create_task(view(4, b"c")))
        await asyncio.wait(viewers[:2])
        read.set()
    assert [viewer.result() for viewer in viewers] == [False, False, True, True, True]
    assert (got[3], pool.size) == (b"b" * 2 * unsent.PIECE_BYTES, 0)
