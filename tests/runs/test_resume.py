"""A reader whose connection drops, and a sender who did not hear the answer."""

import asyncio
import contextlib
import gc
import json
import weakref
from datetime import timedelta

import aiohttp
import pytest
from yarl import URL

from tests.runs.talk import PATIENCE, agents, eventually, every_format, forget, texts
from turnlog import Approval, Client, tool
from turnlog.core.address import Address
from turnlog.core.view import View
from turnlog.errors import Conflict, Unauthorized, Unavailable
from turnlog.testing import Call, Reply, Text, Wait


@tool
def look() -> str:
    return "found"


@tool(approval=Approval())
def pay() -> str:
    return "paid"


AGENTS = agents(look, pay)


class Line:
    """A connection to the gateway that breaks once it has carried `budget` bytes of answers."""

    def __init__(self, app):
        self.gateway, self.budget, self.breaks = URL(app.url), None, 0

    async def carry(self, reader, writer):
        answers, requests = await asyncio.open_connection(self.gateway.host, self.gateway.port)

        async def forward():
            while data := await reader.read(65536):
                requests.write(data)
            requests.close()

        forwarding = asyncio.create_task(forward())
        with contextlib.closing(writer), contextlib.closing(requests):
            while data := await answers.read(65536):
                writer.write(data[: self.budget])
                if self.budget is not None:
                    self.budget -= len(data)
                    if self.budget <= 0:
                        self.budget, self.breaks = None, self.breaks + 1
                        break
        forwarding.cancel()


@pytest.fixture
async def line(talk):
    line = Line(talk.app)
    line.server = await asyncio.start_server(line.carry, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{line.server.sockets[0].getsockname()[1]}"
    async with Client(url, talk.app.token("user"), patience=0.3) as line.client:
        yield line
    line.server.close()


async def raw(talk, method, tail, count=None, **options):
    """The stream's events as (id, update), to its end or up to `count`."""
    headers = {"authorization": f"Bearer {talk.app.token('user')}", "accept": "text/event-stream"}
    url, events = f"{talk.app.url}/v1/conversations/{talk.id}/{tail}", []
    async with (
        asyncio.timeout(PATIENCE),
        aiohttp.ClientSession(headers=headers) as session,
        session.request(method, url, **options) as response,
    ):
        while len(events) != count and (event := await response.content.readuntil(b"\n\n")):
            if fields := dict(x.split(": ", 1) for x in event.decode().split("\n") if ": " in x):
                events.append((int(fields["id"]), json.loads(fields["data"])))
    return events


@every_format
async def test_the_client_gets_exactly_what_it_missed_in_the_middle_of_an_event(talk, line, format):
    first, second = asyncio.Event(), asyncio.Event()
    answer = Text(["One,", Wait(first), " two,", " three,", Wait(second), " four."])
    talk.script(Reply("Looking.", Call("look")), Reply(answer))
    await talk.send()
    async with asyncio.timeout(PATIENCE):
        async for view in line.client.follow(talk.id):
            assert "Go.Looking.One, two, three, four.".startswith("".join(texts(view)))
            assert len(view.calls) <= 1
            for gate, shown in ((first, "One,"), (second, "One, two, three,")):
                if view.answer == shown and not gate.is_set():
                    line.budget = 40
                    gate.set()
    assert (view, line.breaks) == (await talk.user.view(talk.id), 2)


@pytest.mark.parametrize("size", [10_000, 100_000])
async def test_a_viewer_that_stops_reading_holds_up_nobody_and_misses_nothing(talk, size):
    # Far more than the sockets hold.
    words, go = [f"{n:<{size}}" for n in range(12_000_000 // size)], asyncio.Event()
    talk.script(Reply(Wait(go), Text(words, pace=0.001)))
    await talk.send()
    view, gains = View(talk.id), []
    async with contextlib.aclosing(talk.user.updates(talk.id)) as updates:
        view.apply(await anext(updates))
        go.set()
        await talk.wait()
        while not view.runs[0].ended_at:
            before = len(view.answer)
            view.apply(await anext(updates))
            gains.append(len(view.answer) - before)
    assert view.answer == "".join(words)
    assert max(gains) > 2_000_000, "it was never held up"


async def test_the_client_gives_up_with_the_cause_once_its_patience_is_over(talk, line):
    talk.script(Reply(Call("pay")), Reply("Done."))
    await talk.ask()
    updates = line.client.updates(talk.id)
    await anext(updates)
    line.server.close()
    line.budget = 0
    await talk.user.approve(talk.id, "1.0")
    with pytest.raises(Unavailable, match="Cannot reach"):
        await asyncio.wait_for(anext(updates), PATIENCE)


async def test_a_message_whose_answer_is_lost_is_sent_again_and_runs_once(talk, line):
    talk.script(Reply("Hello."))
    line.budget = 0
    accepted = await line.client.send(talk.id, talk.agent, "Hi.", when_busy="reject")
    assert (accepted.run, line.breaks, texts(await talk.ended())) == (0, 1, ["Hi.", "Hello."])


async def test_a_conversation_that_was_watched_is_freed_without_a_collection(talk):
    talk.script(Reply(Call("look")), Reply("Done."))
    gc.disable()
    try:
        await talk.ask()
        conversations, address = talk.app.conversations, Address("default", talk.id)
        await eventually(lambda: address in conversations._idle)
        replica = weakref.ref(conversations._replicas[address])
        await forget(talk.app)
        await eventually(lambda: replica() is None)
    finally:
        gc.enable()


async def test_only_jetstream_can_acknowledge_a_record(talk):
    broker = talk.app.conversations.sources.log.broker

    async def answer(message):
        for said in (b"", b'{"seq":1}', b'{"stream":"S","seq":2}'):
            await message.respond(said)

    listener = await broker.nc.subscribe("elsewhere", cb=answer)
    assert (await broker.request("elsewhere", b""))["seq"] == 2
    await listener.unsubscribe()


async def test_a_repeated_id_is_the_same_message_queued_running_or_over(talk):
    talk.script(Reply(Call("pay")), lambda _: Reply("Done."))
    first, second = await talk.send("A", id="a"), await talk.send("B", id="b")
    await talk.wait()
    for over in (False, True):
        assert await talk.send("A", id="a", when_busy="interrupt") == first
        assert await talk.send("B", id="b") == second
        with pytest.raises(Conflict, match="another message"):
            await talk.send("C", id="b")
        if not over:
            await talk.user.approve(talk.id, "1.0")
        view = await talk.ended()
    assert [run.status for run in view.runs] == ["finished", "finished"]


async def test_a_posted_message_streams_until_its_run_waits_or_ends(talk):
    talk.script(Reply(Call("pay")), Reply("Done."))
    for when_busy, status in (("queue", "waiting"), ("interrupt", "finished")):
        body = {"agent": talk.agent, "text": "Go.", "when_busy": when_busy}
        events = await raw(talk, "POST", "messages", json=body)
        assert [id for id, _ in events] == sorted({update["seq"] for _, update in events})
        assert events[-1][1]["runs"][-1]["status"] == status


async def test_a_cursor_gives_what_came_after_it_and_one_beyond_the_log_resets(talk):
    talk.script(lambda _: Reply("Hello."))
    old = await talk.ask("First.")
    new = await talk.ask("Second.")
    ((id, update),) = await raw(
        talk, "GET", "updates?after=0", 1, headers={"last-event-id": str(old.seq)}
    )
    assert (id, [block["text"] for block in update["blocks"]]) == (new.seq, ["Second.", "Hello."])
    ((_, update),) = await raw(talk, "GET", f"updates?after={new.seq + 10**6}", 1)
    assert (update["reset"], len(update["blocks"])) == (True, 4)
    assert await talk.user.wait(talk.id, view=old) == new
    assert await asyncio.wait_for(talk.user.wait(talk.id, view=old), PATIENCE) == new


async def test_a_stream_ends_with_its_token_and_shows_nothing_later(talk):
    talk.script(Reply(Call("pay")), Reply("Done."))
    await talk.ask()
    brief = talk.app.client("user", expires=timedelta(seconds=2))
    updates = brief.updates(talk.id)
    await anext(updates)
    with pytest.raises(Unauthorized):
        while await brief.agents():
            await asyncio.sleep(0.05)
    await talk.user.approve(talk.id, "1.0")
    with pytest.raises(Unauthorized, match="expired"):
        await asyncio.wait_for(anext(updates), PATIENCE)
