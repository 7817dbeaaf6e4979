import asyncio
import json
import os

import pytest

from tests.crashes.cluster import TURNLOG, breaking_off, until
from turnlog import Agent, Approval, clock, tool
from turnlog.core.address import Address
from turnlog.core.events import Facts, FeedbackGiven, MessageReceived, User
from turnlog.errors import Conflict, NotFound, TurnlogError, Unavailable
from turnlog.log import codec, streams
from turnlog.log.log import ConversationLog
from turnlog.repair import commands, spool
from turnlog.store.rows import TABLES
from turnlog.testing import Call, Reply, Stall, Text, Thinking


@tool(read_only=True)
async def look(id: str) -> dict[str, str]:
    """Look it up."""
    return {"id": id, "note": "nul \0 here"}


@tool(approval=Approval(owner="finance"))
async def refund() -> str:
    """Refund it."""
    return "done"


AGENT = Agent("a", "anthropic:m", tools=[look, refund])


def model(request):
    if request.user_text == "stall":
        return Reply("Wait.", Call("look", ['{"id": ', Stall()]))
    if request.results:
        return Reply(Text("It is all in order.", pace=0.005))
    call = Call("refund") if request.user_text == "refund" else Call("look", {"id": "A"})
    return Reply(Thinking("Hm."), "Let me see.", call)


@pytest.fixture
async def app(turnlog, monkeypatch):
    """With conversations that have finished, wait, and are in mid-turn, over several pages.

    Among them are an import and a fork. One more of each is half written, and has no rows.
    """
    monkeypatch.setattr(spool, "_PAGE_COUNT", 2)
    async with turnlog.serve(AGENT, lease_seconds=3) as app:
        app.provider.script(model)
        await asyncio.gather(*(app.ask("look", f"c{number}") for number in range(8)))
        await app.ask("refund", "c0")
        app.file = await app.operator.export("c0")
        await app.operator.import_file(app.file, id="c8")
        await app.operator.fork("c1", 2, id="fork")
        await app.operator.wait("fork")
        with breaking_off(after=9), pytest.raises(TurnlogError):
            await app.operator.import_file(app.file, id="half-import")
        with breaking_off(after=4), pytest.raises(TurnlogError):
            await app.operator.fork("c1", 2, id="half-fork")
        await app.user.send("open", "a", "stall")
        async for view in app.user.follow("open"):
            if view.calls and view.calls[0].args_text:
                break
        app.log, app.database = app.conversations.sources[:2]
        assert (await verify(app)).clean
        yield app


def verify(app):
    return commands.verify(app.log, app.database)


def rebuild(app, only=None, **options):
    return commands.rebuild(app.log, app.database, only and Address("default", only), **options)


async def rows(app):
    query = "select t::text from turnlog.{} t where t::text not like '%,open,%' order by 1"
    return {table: await app.database.fetch(query.format(table)) for table in TABLES}


async def views(app):
    return [await app.operator.view(id) for id in ("c0", "c1", "c8", "fork", "open")]


async def command(app, *arguments, stderr=None):
    urls = {"NATS": app.settings.nats_url, "DATABASE": app.settings.database_url}
    environment = {**os.environ, **{f"TURNLOG_{name}_URL": url for name, url in urls.items()}}
    environment["TERM"] = "xterm"
    process = await asyncio.create_subprocess_exec(
        *TURNLOG, *arguments, env=environment, stdout=asyncio.subprocess.PIPE, stderr=stderr
    )
    output, _ = await process.communicate()
    return process.returncode, output.decode()


async def test_the_command_names_one_altered_row_and_rebuild_mends_it(app):
    before = await rows(app)
    await app.database.fetch("update turnlog.calls set state = 'failed' where conversation = 'c3'")

    status, output = await command(app, "verify")
    assert status == 1
    assert "default c3 calls turn 1, index 2 differs in state" in " ".join(output.split())
    status, output = await command(app, "rebuild", "c3", "--json")
    assert (status, json.loads(output)["different_rows"]) == (0, 1)
    assert await rows(app) == before
    assert await command(app, "verify") == (
        0,
        "Postgres equals the log. Conversations compared: 11.\n",
    )


async def test_a_terminal_is_shown_progress_apart_from_the_output(app):
    screen, terminal = os.openpty()
    shown = bytearray()
    asyncio.get_running_loop().add_reader(screen, lambda: shown.extend(os.read(screen, 1 << 16)))
    try:
        status, output = await command(app, "rebuild", "--json", stderr=terminal)
        assert (status, json.loads(output)["conversations"]) == (0, 11)
        await until(lambda: b"Rebuilding partition" in shown and b"100%" in shown)
    finally:
        asyncio.get_running_loop().remove_reader(screen)
        os.close(screen)
        os.close(terminal)


async def test_missing_and_unbacked_rows_are_found_in_every_table(app):
    before = await rows(app)
    for number, table in enumerate(TABLES):
        name = "id" if table == "conversations" else "conversation"
        await app.database.fetch(
            f"update turnlog.{table} set {name} = 'no such {number}' where {name} = 'c{number}'"
        )

    found = {(d.conversation, d.table, d.problem) for d in (await verify(app)).differences}
    assert found == {
        finding
        for number, table in enumerate(TABLES)
        for finding in [
            (f"c{number}", table, "is missing"),
            (f"no such {number}", table, "is not backed by the log"),
        ]
    }
    await rebuild(app, "c0")
    assert "c0" not in {each.conversation for each in (await verify(app)).differences}
    await rebuild(app)
    assert await rows(app) == before
    with pytest.raises(NotFound):
        await rebuild(app, "unknown")


async def test_a_schema_dropped_under_running_services_comes_back_the_same(app):
    before = await rows(app), await views(app)
    await app.database.fetch("drop schema turnlog cascade")
    assert await views(app) == before[1]

    await rebuild(app)
    assert (await until(lambda: rows(app)), await views(app)) == before
    await app.ask("look", "later")
    await app.operator.import_file(app.file, id="half-import")
    report = await until(lambda: verify(app))
    assert (report.clean, report.conversations) == (True, 13)


@pytest.mark.parametrize("written", [1, 3])
async def test_a_rebuild_goes_on_from_the_middle_of_a_copy(turnlog, written):
    async with turnlog.serve(AGENT, only=["gateway", "ingest"]) as app:
        app.provider.script(model)
        app.log, app.database = app.conversations.sources[:2]
        await app.ask("refund")
        file = await app.operator.export("test")
        with breaking_off(after=written), pytest.raises(TurnlogError):
            await app.operator.import_file(file, id="copy")
        await rebuild(app)
        await app.operator.import_file(file, id="copy")
        await rebuild(app)
        report = await verify(app)
        assert (report.clean, report.conversations) == (True, 2), report


async def test_verify_misses_rows_that_no_projector_makes_and_rebuild_makes_them(
    turnlog, monkeypatch
):
    monkeypatch.setattr(commands, "STALL_SECONDS", 0.2)
    async with turnlog.serve(AGENT, only=["gateway", "ingest", "dispatcher"]) as app:
        app.provider.script(model)
        app.log, app.database = app.conversations.sources[:2]
        await app.ask("look")
        report = await verify(app)
        assert (report.clean, report.unprojected > 0) == (False, True)
        await rebuild(app)
        report = await verify(app)
        assert (report.clean, report.conversations) == (True, 1)


async def test_both_are_right_beside_live_traffic(app):
    async def chat(id):
        while not done.is_set():
            assert (await app.ask("look", id)).answer == "It is all in order."

    done = asyncio.Event()
    traffic = asyncio.gather(*(chat(id) for id in ("c1", "c2")))
    try:
        for _ in range(2):
            await app.database.fetch("update turnlog.turns set model = 'other' where turn = 1")
            assert (await rebuild(app)).different_rows
            report = await verify(app)
            assert report.clean, report
    finally:
        done.set()
        await traffic
    assert (await verify(app)).clean


async def test_an_interrupted_rebuild_leaves_every_row_and_the_next_does_the_rest(app):
    before = await rows(app)
    await app.database.fetch("update turnlog.conversations set title = 'wrong'")

    def interrupt(step, done, total):
        if step.startswith("Rebuilding"):
            task.cancel()

    task = asyncio.create_task(rebuild(app, progress=interrupt))
    await asyncio.wait([task])
    assert [len(table) for table in (await rows(app)).values()] == [*map(len, before.values())]
    assert 0 < (await until(lambda: rebuild(app))).different_rows < 11
    assert await rows(app) == before


async def test_two_rebuilds_do_not_run_at_once(app):
    async with commands._alone(app.database):
        with pytest.raises(Conflict, match="Another rebuild"):
            await rebuild(app)


async def test_an_unreadable_record_sets_one_conversation_aside_until_it_folds_again(
    app, monkeypatch
):
    partition = app.log.of(Address("default", "c1")).partition
    subject = streams.subject(partition, "default.c1.facts")
    feedback = Facts(0, clock.now(), "newer", "id", (FeedbackGiven("wrong", "user", run=0),))
    newer = b"2" + codec.pack(*codec.encode(feedback))[1:]
    stored = await app.log.broker.js.publish(subject, newer)
    await asyncio.gather(*(app.ask("look", f"c{number}") for number in range(2, 9)))

    report = await verify(app)
    assert ([each.conversation for each in report.set_aside], report.differences) == (["c1"], [])
    listed = {each.id: each.set_aside async for each in app.operator.conversations()}
    assert [id for id, why in listed.items() if why] == ["c1"]
    assert f"Record {stored.seq}" in listed["c1"]
    assert (await rebuild(app)).set_aside == report.set_aside

    decode = codec.decode  # After an upgrade it can be read.
    monkeypatch.setattr(codec, "decode", lambda seq, data: decode(seq, b"1" + data[1:]))
    assert (await rebuild(app)).set_aside == []
    await app.ask("look", "c1")
    assert (await verify(app)).clean


async def test_damaged_rows_stop_neither_reads_nor_the_projector(turnlog):
    async with turnlog.serve(AGENT) as app:
        app.provider.script(model)
        app.log, app.database = app.conversations.sources[:2]
        view = await app.ask("look")
        assert (await verify(app)).clean
        await app.database.fetch("delete from turnlog.turns")
    async with turnlog.serve(AGENT) as app:
        app.provider.script(model)
        app.log, app.database = app.conversations.sources[:2]
        assert await app.user.view("test") == view
        await app.ask("look")
        assert (await verify(app)).clean


async def test_a_value_that_postgres_refuses_sets_only_its_conversation_aside(app):
    log = app.log.of(Address("default", "c2"))
    received = MessageReceived(2**31, "Past the column's range.", "a", User("user", "default"), 1)
    record = Facts(0, clock.now(), "test", "id", (received,))
    assert await log.append(record, (await log.last_facts())[0])
    await app.ask("look", "c1")
    report = await verify(app)
    assert ([each.conversation for each in report.set_aside], report.differences) == (["c2"], [])
    assert "Postgres refuses" in report.set_aside[0].why


async def test_a_write_that_the_log_keeps_refusing_ends_with_an_error(app, monkeypatch):
    async def refuse(log, record, expected, **_):
        return None

    monkeypatch.setattr(ConversationLog, "append", refuse)
    async with app.conversations.hold(Address("default", "c1")) as replica:
        with pytest.raises(Unavailable, match="refuses a write"):
            await replica.execute("test", lambda c, now: [FeedbackGiven("wrong", "user", run=0)], 0)
