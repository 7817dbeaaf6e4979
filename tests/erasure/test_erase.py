import asyncio
import json
import os

import aiohttp
import pytest

from tests.changes import stream
from tests.crashes.cluster import TURNLOG, breaking_off, until, verified
from tests.erasure import remains
from tests.erasure.remains import files_with, is_nowhere, listed, log_of, marker, pdf, tables_with
from turnlog import clock
from turnlog.core import events as e
from turnlog.core.access import Gone
from turnlog.core.address import Address
from turnlog.errors import Conflict, Forbidden, Invalid, NotFound, TurnlogError
from turnlog.live.conversations import Conversations
from turnlog.live.guard import log_has
from turnlog.log import codec, objects, streams
from turnlog.store import projection
from turnlog_services.proxy import lull, recorder

AGENTS = remains.AGENTS


@pytest.fixture
def app(shared_app):
    shared_app.provider.script(remains.model)
    return shared_app


@pytest.fixture
def word():
    return marker()


async def test_a_marker_is_in_no_answer_no_row_and_no_file(app, word, turnlog_servers):
    kept = marker()
    await app.ask(f"look {kept}", "other")
    await app.user.ask("all", "a", f"look {word}", files=[pdf(word)])
    await app.ask(f"refund {word}", "all")
    await app.operator.approve("all", (await app.user.view("all")).calls[-1].id, comment=word)
    await app.user.wait("all")
    await app.operator.fork("all", 2, id="fork")
    await app.operator.wait("fork")
    await app.operator.fork("fork", 2, id="fork-of-fork")
    with breaking_off(after=4), pytest.raises(TurnlogError):
        await app.operator.fork("all", 2, id="half-fork")
    await app.ask(f"large {word}", "all")
    await stream.announced(app)
    partition = streams.name(log_of(app, "all").partition)
    stores = {partition, "TURNLOG_CHANGES", "OBJ_TURNLOG_OBJECTS", "OBJ_TURNLOG_LARGE_CHANGES"}
    await until(lambda: files_with(turnlog_servers, word) >= stores)
    assert await tables_with(app, word) >= {"conversations", "turns", "blocks", "calls"}

    await app.operator.erase("all")

    assert files_with(turnlog_servers, word) == set()
    assert await tables_with(app, word) == set()
    for id in ("all", "fork", "fork-of-fork"):
        for read in (app.operator.view, app.operator.export, app.operator.explain):
            with pytest.raises(NotFound):
                await read(id)
        assert await stream.read(app, id) == [] or id == "all"
    with pytest.raises(NotFound):
        await app.operator.file("all", pdf(word).file.id)
    assert await listed(app) == {"other"}
    assert await app.operator.audit() == []
    (change,) = await stream.read(app, "all")
    assert change.keys() == {
        *["id", "tenant", "conversation", "user", "agent", "seq", "offset", "at", "kind", "item"]
    }
    assert (change["kind"], change["user"], change["agent"]) == ("conversation.erased", "user", "a")
    assert change["item"] == {"id": "all", "by": "operator"}
    assert files_with(turnlog_servers, kept)
    assert (await app.ask(f"look {kept}", "other")).answer == f"It is {kept}."
    assert (await verified(turnlog_servers)).clean


async def test_the_id_is_never_used_again(app, word, turnlog_servers):
    await app.ask(f"look {word}", "taken")
    await app.ask("look kept", "source")
    file = await app.operator.export("taken")
    await app.user.erase("taken")
    for again in (app.user, app.operator, app.client("root", tenant="*", roles=["operator"])):
        await again.erase("taken")

    for client in (app.user, app.client("eve")):
        with pytest.raises(NotFound):
            await client.send("taken", "a", f"look {word}", files=[pdf(word)])
        with pytest.raises(NotFound):
            await client.send("taken", "a", f"look {word}")
    with pytest.raises(Conflict, match="erased"):
        await app.operator.import_file(file)
    with pytest.raises(Conflict, match="erased"):
        await app.operator.fork("source", 2, id="taken")
    headers = {"x-turnlog-token": app.token("user"), "x-turnlog-conversation": "taken"}
    body = {
        "model": "m",
        "max_tokens": 9,
        "messages": [{"role": "user", "content": f"look {word}"}],
    }
    async with aiohttp.ClientSession(headers=headers | {"x-api-key": "key"}) as http:
        for id in ("taken", "recorded"):
            url, named = f"{app.url}/proxy/anthropic/v1/messages", {"x-turnlog-conversation": id}
            async with http.post(url, json=body, headers=named) as response:
                await response.read()
    await until(lambda: log_of(app, "recorded").last_seq())
    await app.user.erase("recorded")

    assert len(await log_of(app, "taken").read()) == 1
    await until(lambda: is_nowhere(app, turnlog_servers, word))
    assert stream.kinds(await stream.read(app, "taken")) == ["conversation.erased"]


async def proxied(app, id, word, **more):
    headers = {"x-turnlog-token": app.token("user"), "x-turnlog-conversation": id, "x-api-key": "k"}
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": f"a {word}"}]}
    url = f"{app.url}/proxy/anthropic/v1/messages"
    async with aiohttp.request("POST", url, json=body | more, headers=headers) as response:
        assert (response.status, word in await response.text()) == (200, True)


async def test_what_the_proxy_has_yet_to_record_is_erased(app, word, turnlog_servers, monkeypatch):
    monkeypatch.setattr(lull, "GAP_SECONDS", 0.5)
    await proxied(app, "just-now", word)
    await app.user.erase("just-now")
    await until(lambda: is_nowhere(app, turnlog_servers, word))


async def test_the_proxy_passes_on_too_many_values_and_records_none(app, word, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_VALUES", 50)
    await proxied(app, "wide", word, stop_sequences=["x"] * 50)
    with pytest.raises(NotFound):
        await app.user.erase("wide")


async def test_who_may_erase(app):
    for id, tool, decider in (("theirs", "refund", app.operator), ("own", "confirm", app.user)):
        view = await app.ask(f"{tool} it", id)
        await decider.reject(id, view.calls[0].id)
    await app.ask("refund it", "undecided")
    strangers = (
        app.client("eve"),
        app.client("fiona", roles=["finance"]),
        app.client("user", tenant="other", roles=["operator"]),
    )
    for erased in (False, True):
        for stranger in strangers:
            with pytest.raises(NotFound):
                await stranger.erase("undecided")
        assert ("undecided" in await listed(app)) != erased
        await app.user.erase("undecided")
    with pytest.raises(Forbidden, match="another person's decision"):
        await app.user.erase("theirs")
    assert (await app.user.view("theirs")).runs
    await asyncio.gather(app.user.erase("own"), app.operator.erase("theirs"))
    assert not {"own", "theirs"} & await listed(app)
    assert [entry async for entry in app.operator.approvals()] == []
    with pytest.raises(NotFound):
        await app.operator.erase("never")
    assert (await app.ask("look it", "never")).answer


@pytest.mark.parametrize("what", ["stall", "hang"])
async def test_a_run_is_stopped_and_its_viewers_are_let_go(app, word, what, turnlog_servers):
    await app.user.send(what, "a", f"{what} {word}")
    await app.user.send(what, "a", f"look {word}")
    asked, sources = len(app.provider.requests), app.conversations.sources
    # Another process's cache.
    async with (
        Conversations.open(*sources[:2]) as other,
        other.hold(Address("default", what)) as cached,
    ):
        await cached.sync()
        with pytest.raises(NotFound):
            async for view in app.user.follow(what):
                if view.calls and view.calls[0].args_text and what == "stall":
                    await app.user.erase(what)
                elif view.calls and view.calls[0].state == "running":
                    await until(lambda: word in remains.started)
                    await app.user.erase(what)
        await until(lambda: cached.conversation.head.erased)
        assert not cached.conversation.runs
    await until(lambda: what == "stall" or word in remains.stopped)
    await until(lambda: Address("default", what) not in app.conversations._replicas, 10)
    assert len(app.provider.requests) <= asked + 1
    await until(lambda: is_nowhere(app, turnlog_servers, word))


async def test_each_kind_of_stream_is_ended_properly(app, word):
    text = f"stall {word}"
    ag_ui = {
        "threadId": "ag",
        "runId": "r",
        "messages": [{"id": "m", "role": "user", "content": text}],
    }
    parts = [{"type": "text", "text": text}]
    ai_sdk = {"id": "ai", "messages": [{"id": "m", "role": "user", "parts": parts}]}
    token = app.token("user")
    headers = {
        "authorization": f"Bearer {token}",
        "cookie": f"turnlog_console={token}",
        "accept": "text/event-stream",
    }
    async with aiohttp.ClientSession(app.url, headers=headers, raise_for_status=True) as http:
        opened = [
            await http.post("/v1/ag-ui/a", json=ag_ui),
            await http.post("/v1/ai-sdk/a", json=ai_sdk),
            await http.post("/v1/conversations/v1/messages", json={"agent": "a", "text": text}),
            await http.get("/v1/conversations/v1/updates"),
            await http.get("/c/v1/patches"),
        ]
        await asyncio.gather(*map(app.user.erase, ("ag", "ai", "v1")))
        # Reading a response that broke off raises.
        told = [await response.text() for response in opened]
    why = '"The conversation was erased."'
    assert f'"RUN_ERROR","message":{why}' in told[0].splitlines()[-2]
    assert told[1].endswith(f'"errorText":{why}}}\n\ndata: [DONE]\n\n')


@pytest.mark.parametrize("live", [False, True])
async def test_a_user_cannot_erase_an_approval_that_took_effect_in_a_fork(app, live):
    id, finance = f"audited-{live}", app.client("fiona", roles=["finance"])
    await app.ask("refund it", id)
    await app.user.cancel(id)
    await app.operator.fork(id, 1, id=f"{id}-1")
    await app.operator.wait(f"{id}-1")
    await app.operator.fork(f"{id}-1", 1, id=(fork := f"{id}-2"), live=live)
    await finance.approve(fork, (await app.operator.wait(fork)).calls[0].id)
    await app.operator.wait(fork)
    assert (fork in {entry.conversation for entry in await app.operator.audit()}) == live
    if live:
        with pytest.raises(Forbidden, match="another person's decision"):
            await app.user.erase(id)
    await (app.operator if live else app.user).erase(id)
    assert fork not in await listed(app)


async def test_neighbours_are_unharmed(app, turnlog_servers):
    other = app.client("user", tenant="default-2", roles=["operator"])
    kept = [(app.user, "nn"), (app.user, "n-fork"), (app.user, "N"), (other, "n")]
    for client, id in [*kept, (app.user, "n")]:
        await client.ask(id, "a", "look same", files=[pdf("same")])
    await other.fork("n", 1, id="f")
    await app.operator.fork("n", 1, id="f")
    await asyncio.gather(other.wait("f"), app.operator.wait("f"))
    await app.operator.import_file(await app.operator.export("f"), id="f-imported")
    await app.user.erase("n")
    for client, id in [*kept, (other, "f"), (app.operator, "f-imported")]:
        assert (await client.view(id)).answer == "It is same."
        assert await client.file(id, pdf("same").file.id) == pdf("same").data
    assert (await verified(turnlog_servers)).clean


async def test_a_late_record_whose_body_is_gone_is_still_overwritten(app):
    await app.ask("look it", "late")
    await app.user.erase("late")
    log, whole = log_of(app, "late"), app.conversations.sources.log
    fields, _ = codec.encode(e.Frames(0, clock.now(), 2, 7, b""))
    await whole.broker.request(log._frames, codec.pack(fields, stored_as=b"default.late.gone"))

    async def is_gone():
        return not await log.last_frames()

    await until(is_gone, 20)


async def test_what_a_stale_worker_still_writes_is_refused_or_removed(app, word, turnlog_servers):
    await app.ask("look it", "stale")
    log, (whole, database) = log_of(app, "stale"), app.conversations.sources[:2]
    before, _ = await log.last_facts()
    await app.user.erase("stale")

    late = e.Facts(0, clock.now(), "dispatcher", "late", (e.CallProgressed("1.1", word),))
    assert await log.append(late, before) is None
    assert await log.append(late, 0) is None
    with pytest.raises(Gone):
        await log.files.put({pdf(word).file.id: pdf(word).data})
    await objects.put(whole.broker, "default.stale.under-way", word.encode())
    await log.append_frames(e.Frames(0, clock.now(), 2, 7, f"data: {word}\n\n".encode()))
    seq = await whole.last_seq(log.partition)

    async def checkpoint():
        return next(
            (
                c
                for c in await projection.checkpoints(database)
                if c.seq == seq and c.partition == log.partition
            ),
            None,
        )

    at = await until(checkpoint)
    await until(lambda: is_nowhere(app, turnlog_servers, word))
    assert await whole.get(log.partition, seq=seq) is None
    assert await log_has(whole, at)
    # The same gap in a conversation that is not erased is a loss.
    assert not await log_has(whole, at._replace(subject=at.subject.replace("stale", "never-was")))
    assert stream.kinds(await stream.read(app, "stale")) == ["conversation.erased"]
    assert (await verified(turnlog_servers)).clean


async def test_an_operator_can_erase_what_cannot_be_folded(app, word, turnlog_servers):
    await app.ask(f"look {word}", "broken")
    log = log_of(app, "broken")
    bad = e.Facts(0, clock.now(), "test", "bad", (e.RunStarted(7),))
    await log.append(bad, (await log.last_facts())[0])
    with pytest.raises(NotFound):
        await app.client("eve").erase("broken")
    await app.operator.erase("broken")
    assert await is_nowhere(app, turnlog_servers, word)
    assert "broken" not in await listed(app)


async def test_a_file_cannot_bring_a_tombstone(app):
    await app.ask("look it", "exported")
    lines = (await app.operator.export("exported")).decode().splitlines()
    number = max(n for n, line in enumerate(lines) if "run_ended" in line)
    record = json.loads(lines[number])
    for facts in ([], record["facts"]):
        lines[number] = json.dumps(record | {"facts": [*facts, {"type": "erased", "by": "x"}]})
        with pytest.raises(Invalid):
            await app.operator.import_file("\n".join(lines).encode(), id="imported")


async def test_the_command(app):
    await app.ask("look it", "typed")
    variables = os.environ | {"TURNLOG_URL": app.url, "TURNLOG_TOKEN": app.token("user")}
    command = await asyncio.create_subprocess_exec(
        *TURNLOG, "erase", "typed", env=variables, stdout=asyncio.subprocess.PIPE
    )
    assert (await command.communicate())[0] == b"Erased typed.\n"
    assert "typed" not in await listed(app)
