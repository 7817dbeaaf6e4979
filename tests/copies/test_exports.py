import asyncio
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.copies.billing import AGENTS, LEDGER, LOOKUP, REFUND, refunded  # noqa: F401
from tests.runs.talk import Talk, every_format
from turnlog import export
from turnlog.core.address import Address
from turnlog.errors import Conflict, Forbidden, Invalid, NotFound, Unavailable
from turnlog.log.log import ConversationLog
from turnlog.replay import replay_file
from turnlog.testing import Call, HttpError, Raw, Reply, Stall, Text


def events(data):
    """Without what belongs to a log: the heading and the sequences."""
    lines = map(json.loads, data.splitlines()[1:])
    return [{name: value for name, value in line.items() if name != "seq"} for line in lines]


def placeless(view):
    def without(value):
        if isinstance(value, dict):
            return {name: without(each) for name, each in value.items() if name != "seq"}
        return [without(each) for each in value] if isinstance(value, list) else value

    return without(msgspec.to_builtins(view)) | {"id": None}


@pytest.fixture(scope="module")
async def file(shared_app):
    talk = Talk(shared_app, "original")
    await refunded(talk)
    return await talk.operator.export(talk.id)


@every_format
async def test_an_export_replays_to_the_view_at_every_record(talk, format):
    view = await refunded(talk)
    data = await talk.operator.export(talk.id)
    assert replay_file(data) == view
    for seq in {event.seq for event in await talk.events()}:
        assert replay_file(data, at=seq) == await talk.operator.view(talk.id, at=seq)


@every_format
async def test_an_import_exports_the_same_events_and_starts_nothing(talk, format):
    view = await refunded(talk)
    data, copy = await talk.operator.export(talk.id), talk.another()
    assert (await talk.operator.import_file(data, id=copy.id)).created
    assert events(await talk.operator.export(copy.id)) == events(data)
    assert placeless(await talk.operator.view(copy.id)) == placeless(view)

    stored = await copy.events()
    assert not (await talk.operator.import_file(data, id=copy.id)).created
    assert not (await talk.operator.import_file(data)).created
    assert await copy.events() == stored

    talk.script(Reply("Welcome back."))
    assert (await copy.ask()).answer == "Welcome back."
    assert (len(talk.requests), LEDGER) == (1, [])


async def test_bytes_that_are_not_text_and_large_records_survive(talk):
    large = Call("get_invoice", {"id": "x" * 1_500_000})
    talk.script(Reply(Raw(b": \xff\xfe\n\n"), large), Reply("."))
    await talk.ask()
    data = await talk.operator.export(talk.id)
    await talk.operator.import_file(data, id=talk.another().id)
    again = export.read(await talk.operator.export(talk.another().id))
    assert export.digest(again.records) == export.digest(export.read(data).records)
    assert any(b"\xff\xfe" in getattr(record, "data", b"") for record in again.records)


async def test_a_copied_approval_authorises_nothing(talk):
    talk.script(REFUND)
    await talk.ask()
    await talk.send("Queued.")
    copy, data = talk.another(), await talk.operator.export(talk.id)
    await talk.operator.import_file(data, id=copy.id)
    view = await talk.user.view(copy.id)
    assert [run.status for run in view.runs] == ["cancelled", "cancelled"]
    assert (view.calls[0].state, view.calls[0].reason) == ("cancelled", "interrupted")
    assert copy.id not in [entry.conversation async for entry in talk.operator.approvals()]
    with pytest.raises(Conflict, match="is a copy"):
        await talk.operator.approve(copy.id, "1.0")
    assert not (await talk.operator.import_file(data, id=copy.id)).created


async def test_an_import_cut_at_any_record_is_settled_and_can_go_on(talk, file):
    records = export.read(file).records
    for count in range(1, len(records)):
        copy = talk.another(count)
        data = b"".join(export.write(Address("default", copy.id), records[:count], {}))
        await talk.operator.import_file(data)
        talk.script(Reply("On we go."))
        assert (await copy.ask()).answer == "On we go."
        await copy.close()
    assert (len(talk.requests), LEDGER) == (len(records) - 1, [])


async def test_an_open_turn_is_imported_with_its_text(talk):
    talk.script(Reply(Text(["Half", Stall()])))
    await talk.send()
    await talk.until(lambda view: view.answer == "Half")
    await talk.operator.import_file(await talk.operator.export(talk.id), id=talk.another().id)
    view = await talk.user.view(talk.another().id)
    assert (view.answer, view.turns[-1].status) == ("Half", "cancelled")


@pytest.mark.parametrize("appends", [1, 2, 5, 9])
async def test_a_broken_off_import_is_invisible_and_resumes(talk, file, appends, monkeypatch):
    append, left = ConversationLog.append, [appends]

    async def until_the_outage(*args, **options):
        if not left[0]:
            raise Unavailable("NATS is away.")
        left[0] -= 1
        return await append(*args, **options)

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(ConversationLog, "append", until_the_outage)
        await talk.operator.import_file(file, id=talk.id)
    for client in (talk.user, talk.operator):
        with pytest.raises(NotFound):
            await client.view(talk.id)
        assert talk.id not in [entry.id async for entry in client.conversations()]
    with pytest.raises(NotFound):
        await talk.send()
    with pytest.raises(NotFound):
        await talk.operator.approve(talk.id, "2.0")

    assert (await talk.operator.import_file(file, id=talk.id)).created
    assert placeless(await talk.operator.view(talk.id)) == placeless(replay_file(file))
    assert [c.state async for c in talk.operator.calls(conversation=talk.id)] == ["succeeded"] * 2


async def test_simultaneous_imports_make_one_copy(talk, file):
    made = await asyncio.gather(*(talk.operator.import_file(file, id=talk.id) for _ in range(4)))
    assert sum(each.created for each in made) == 1
    assert placeless(await talk.operator.view(talk.id)) == placeless(replay_file(file))
    assert events(await talk.operator.export(talk.id)) == events(file)


async def test_an_import_overwrites_nothing_and_is_for_operators(talk, file):
    talk.script(Reply("Mine."))
    before = await talk.ask()
    with pytest.raises(Conflict, match="is taken"):
        await talk.operator.import_file(file, id=talk.id)
    with pytest.raises(Forbidden):
        await talk.user.import_file(file, id="new")
    with pytest.raises(Forbidden):
        await talk.user.export(talk.id)
    assert await talk.user.view(talk.id) == before


async def test_no_tool_acts_for_a_user_whom_only_a_file_names(talk):
    talk.script(HttpError(400))
    await talk.ask()
    other = talk.app.client("olga", tenant="other", roles=["operator"])
    made = await other.import_file(await talk.operator.export(talk.id))
    assert (made.tenant, made.id) == ("other", talk.id)
    with pytest.raises(Conflict, match="was imported"):
        await other.retry(talk.id)

    LEDGER.clear()
    id = talk.id
    for invoice in ("A", "B"):
        talk.script(Reply(Call("get_invoice", {"id": invoice})), Reply("."))
        id = (await other.fork(id, 0)).id
        await other.wait(id)
    assert [("get_invoice", invoice, "olga", "other") for invoice in ("A", "B")] == LEDGER


async def test_an_imported_fork_is_still_a_fork(talk):
    await refunded(talk)
    talk.script(LOOKUP, Reply("."))
    forked = await talk.operator.fork(talk.id, 1)
    view = await talk.operator.wait(forked.id)
    data, copy = await talk.operator.export(forked.id), talk.another()
    await talk.operator.import_file(data, id=copy.id)
    assert placeless(await talk.operator.view(copy.id)) == placeless(view)
    with pytest.raises(NotFound):
        await talk.user.view(copy.id)


@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
        lambda data: data.rstrip(),
        lambda data: "\n".join(json.dumps(json.loads(x)) for x in data.splitlines()).encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(file, save):
    assert replay_file(save(file)) == replay_file(file)


def without_line(data, number):
    lines = data.splitlines(keepends=True)
    return b"".join(lines[: number - 1] + lines[number:])


@pytest.mark.parametrize(
    ("damage", "told"),
    [
        (lambda d: b"".join(d.splitlines(True)[:4]), "Line 4: the file is cut off after"),
        (lambda d: b"".join(d.splitlines(True)[:4])[:-20], "Line 4: the file is cut off in"),
        (lambda d: without_line(d, 3), "Line 3: record 2 is missing"),
        (lambda d: d.replace(b"Refund INV", b"Refund IMV", 1), "Line 2: .*checksum"),
        (lambda d: d.replace(b'export":1', b'export":2'), "Line 1: its format is 2"),
        (lambda d: d.replace(b"run_started", b"run_begun", 1), "Line 2: .*run_begun"),
        (lambda d: d.replace(b'"gateway"', b'"a b"', 1), r"Line 2: .*\$\.writer"),
        (lambda d: d + d, "goes on after its end"),
        (lambda d: b"{}", "not a file that `turnlog export` wrote"),
    ],
)
async def test_a_damaged_file_is_refused_by_line_and_cause(talk, file, damage, told):
    with pytest.raises(Invalid, match=told):
        await talk.operator.import_file(damage(file), id=talk.id)
    log = talk.app.conversations.sources.log
    assert await log.of(Address("default", talk.id)).last_seq() == 0


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.data())
def test_no_changed_byte_changes_a_record_unnoticed(file, data):
    place = data.draw(st.integers(0, len(file) - 1))
    damaged = file[:place] + data.draw(st.binary(max_size=2)) + file[place + 1 :]
    try:
        read = export.read(damaged)
    except Invalid as error:
        assert str(error).startswith("Line ")
    else:
        assert export.digest(read.records) == export.digest(export.read(file).records)


@pytest.mark.parametrize(
    ("kind", "change", "told"),
    [
        ("message_received", {"agent": "a\0"}, "NUL"),
        ("message_received", {"traceparent": "00-\0"}, "NUL"),
        ("turn_started", {"model": "\0"}, "NUL"),
        ("turn_ended", {"usage": {"output_tokens": 2**63}}, "count of tokens"),
        ("call_succeeded", {"ms": 2**63}, "count of tokens"),
    ],
)
def test_what_postgres_would_refuse_is_refused_first(file, kind, change, told):
    lines = [json.loads(line) for line in file.splitlines()]
    for line in lines:
        line.pop("check", None)
        for fact in line.get("facts", ()):
            fact.update(change if fact["type"] == kind else {})
    with pytest.raises(Invalid, match=rf"Line \d+: .*{told}"):
        export.read("\n".join(map(json.dumps, lines)).encode())
