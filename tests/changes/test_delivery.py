"""No change is lost, repeated by a rebuild, or stored ahead of an earlier one."""

import asyncio
import json
import random

import pytest
from structlog.testing import capture_logs

from tests.changes.stream import (
    STREAM,
    TOOL_RUN,
    announced,
    billing,
    jetstream,
    kinds,
    model,
    read,
    stored,
)
from tests.crashes.cluster import until
from tests.observability.receiver import metric
from turnlog.core.address import Address
from turnlog.errors import Unavailable
from turnlog.live.batch import Backlog
from turnlog.log import changes
from turnlog.log.bookmarks import Bookmark
from turnlog.log.codec import first_line
from turnlog.log.log import Log
from turnlog.repair.commands import rebuild, verify
from turnlog.store.database import Database
from turnlog.store.projection import Checkpoint
from turnlog_services.projector.service import Projector

OTHERS = ("ingest", "dispatcher", "approvals", "gateway")


@pytest.fixture
async def app(turnlog):
    async with turnlog.serve(billing, only=OTHERS) as app:
        app.provider.script(model)
        app.log, app.database = app.conversations.sources.log, app.conversations.sources.database
        app.projector = lambda **options: Projector(
            app.log, app.database, "test", 1, **options
        ).serving()
        async with jetstream(app.settings.nats_url) as app.js:
            yield app


async def limit(js, **limits):
    await js.update_stream((await js.stream_info(STREAM)).config.evolve(**limits))


@pytest.mark.parametrize("by_rebuild", [True, False])
async def test_projecting_again_announces_only_what_is_new(app, by_rebuild):
    async with app.projector():
        await app.ask("lookup", "old")
        await announced(app)
    # With it goes the broker's memory of the ids, which would hide a repeat.
    await app.js.delete_stream(STREAM)
    await app.ask("lookup", "old")
    await app.ask("lookup", "new")
    await app.database.fetch("drop schema turnlog cascade")
    async with Database.open(app.settings.database_url) as app.database:
        if by_rebuild:
            await rebuild(app.log, app.database)
        async with app.projector():
            old, new = await read(app, "old"), await read(app, "new")
            assert (await verify(app.log, app.database)).clean
    assert kinds(old) == kinds(new) == TOOL_RUN
    assert old[0]["item"]["run"] == 1


async def test_a_full_stream_holds_back_changes_and_not_rows(app):
    async with app.projector():
        await limit(app.js, max_bytes=30_000)
        with capture_logs() as logs:
            await app.ask('lookup {"size": 50000}')
            await until(lambda: "changes_held_back" in [entry["event"] for entry in logs])
        assert (await verify(app.log, app.database)).clean
        # There is room for the small ones after the result.
        assert kinds(await stored(app.js)) == TOOL_RUN[: TOOL_RUN.index("call.succeeded")]
        await until(lambda: metric(app.url, "changes_lag_records"))
        await limit(app.js, max_bytes=-1)
        assert kinds(await read(app)) == TOOL_RUN
        assert await metric(app.url, "changes_lag_records") == 0


async def test_a_missing_stream_is_made_again(app):
    async with app.projector():
        await announced(app)
        await app.ask("lookup", "before")
        await announced(app)
        await app.js.delete_stream(STREAM)
        await app.ask("lookup")
        assert kinds(await read(app, "test")) == TOOL_RUN


async def test_a_log_that_lost_its_tail_has_its_new_records_announced(app):
    """The mark is then beyond the log, or names a sequence that another record has."""
    partition = app.log.of(Address("default", "test")).partition
    async with app.projector():
        await app.ask("lookup")
        await announced(app)
    await app.js.delete_stream(STREAM)
    bookmark, end = Bookmark(app.log, changes.READER, partition), await app.log.last_seq(partition)
    await bookmark.move(end + 3, b"a lost record")
    assert await bookmark.read() == end
    await app.ask("lookup")
    async with app.projector():
        after = await read(app)
    assert kinds(after) == TOOL_RUN and after[0]["item"]["run"] == 1


async def test_a_bookmark_begins_once_and_only_moves_forward(app):
    await app.ask("lookup")
    partition = app.log.of(Address("default", "test")).partition
    ours, stale = (Bookmark(app.log, "reader", partition) for _ in range(2))

    async def at(seq):
        return seq, first_line((await app.log.get(partition, seq=seq)).data)

    await ours.begin(0, b"")
    await stale.begin(*await at(5))
    assert await ours.read() == 0
    await ours.move(*await at(3))
    await stale.move(*await at(2))
    assert await ours.read() == 3
    await stale.move(*await at(4))
    await ours.move(*await at(5))
    assert await stale.read() == 5


async def test_rows_are_urgent_only_once_a_run_ends_or_waits(app):
    for name, text in (("ends", "lookup"), ("waits", 'refund {"id": "A", "amount": 5}')):
        await app.ask(text, name)
        log = app.log.of(Address("default", name))
        batch, urgent = Backlog(app.log, app.database, Checkpoint(log.partition, 0, b"")), []
        for record in await log.read():
            await batch.add([await app.log.get(log.partition, seq=record.seq)])
            urgent.append(batch.has_outcome)
        assert urgent[-1] and not any(urgent[:-1])
        await batch.commit()
        assert not batch.has_outcome


async def test_changes_are_the_same_wherever_a_projector_starts(app):
    await app.ask("lookup")
    await app.operator.import_file(await app.operator.export("test"), id="copy")
    await app.ask("lookup", "copy")
    for conversation in ("test", "copy"):
        partition = app.log.of(Address("default", conversation)).partition
        end = await app.log.last_seq(partition)
        messages = [await app.log.get(partition, seq=seq + 1) for seq in range(end)]
        messages = [each for each in messages if f".{conversation}." in each.subject]

        def backlog(partition=partition):
            return Backlog(app.log, app.database, Checkpoint(partition, 0, b""), 0)

        at_once = await backlog().add(messages)
        assert [json.loads(each.body)["kind"] for each in at_once] == TOOL_RUN
        assert [c for each in messages for c in await backlog().add([each])] == at_once


async def test_the_setting_says_how_long_changes_are_kept(app):
    for options, days in (({}, 7), ({"changes_days": 0.001}, 0.001), ({"changes_days": 30}, 30)):
        async with app.projector(**options):
            assert (await app.js.stream_info(STREAM)).config.max_age == pytest.approx(days * 86400)


async def test_publishers_that_repeat_and_interrupt_each_other_keep_the_order(app):
    def packed(name):
        subject = f"turnlog.changes.t.{name}.run.queued".encode()
        envelope = {"tenant": "t", "conversation": name, "kind": "run.queued"}
        ids = [f"{name}{n}" for n in range(600)]
        return [
            changes.Packed(subject, id.encode(), json.dumps(envelope | {"id": id}).encode())
            for id in ids
        ]

    async def publish(name, seed):
        chance, all, done = random.Random(seed), packed(name), 0
        async with Log.open(app.settings.nats_url) as log:
            publisher = changes.Publisher(log.broker)
            while done < len(all):
                start, done = max(done - chance.randrange(20), 0), done + chance.randrange(90)
                await publisher.publish(all[start:done])

    with pytest.raises(Unavailable, match="did not answer"):
        await changes.Publisher(app.log.broker).publish(packed("a"))
    await changes.ensure(app.log.broker, 600)
    await asyncio.gather(*(publish(name, seed) for seed, name in enumerate("aabb")))
    for name in "ab":
        ids = [change["id"] for change in await stored(app.js, name)]
        assert ids == [f"{name}{n}" for n in range(600)]
