"""An erasure is finished after a crash, and nothing brings the conversation back."""

import asyncio
import contextlib
import shutil

import pytest

from tests.changes import stream
from tests.crashes.cluster import Cluster, restart, until, verified
from tests.erasure.remains import (
    AGENTS,
    files_with,
    is_done,
    is_nowhere,
    listed,
    log_of,
    marker,
    model,
    pdf,
)
from turnlog import clock
from turnlog.core.events import Frames
from turnlog.errors import NotFound
from turnlog.log import erasure as wiping
from turnlog.log import streams
from turnlog.log.broker import Broker
from turnlog.repair.commands import rebuild
from turnlog_services.gateway import erasure as route


async def filled(app):
    word = marker()
    app.provider.script(model)
    await app.user.ask("c", "a", f"look {word}", files=[pdf(word)])
    await app.ask("look kept", "kept")
    await stream.announced(app)
    return word


async def has_no_frames(log):
    return not await log.last_frames()


async def stays_erased(app, servers, word):
    await until(lambda: is_done(app, "c"))
    assert await is_nowhere(app, servers, word)
    with pytest.raises(NotFound):
        await app.user.send("c", "a", "look again")
    assert await listed(app) == {"kept"}
    assert stream.kinds(await stream.read(app, "c")) == ["conversation.erased"]
    assert (await verified(servers)).clean


@pytest.mark.parametrize("drop_schema", [False, True])
async def test_it_is_finished_after_a_crash_half_way(turnlog, monkeypatch, drop_schema):
    overwrite, stuck = wiping._overwrite, asyncio.Event()

    async def half(broker, name, seqs):
        if name.startswith("TURNLOG_LOG"):
            await overwrite(broker, name, seqs[:3])
            stuck.set()
            await asyncio.Future()
        await overwrite(broker, name, seqs)

    monkeypatch.setattr(route, "WAIT_SECONDS", 0.05)
    monkeypatch.setattr(wiping, "_overwrite", half)
    async with turnlog.serve(AGENTS) as app:
        word = await filled(app)
        async with app.user.open("DELETE", "/v1/conversations/c") as response:
            assert response.status == 202
        await asyncio.wait_for(stuck.wait(), 20)
        with pytest.raises(NotFound):
            await app.operator.view("c")
        assert (await verified(turnlog.servers)).clean
        if drop_schema:
            await app.conversations.sources.database.fetch("drop schema turnlog cascade")
    assert files_with(turnlog.servers, word)
    monkeypatch.undo()
    async with turnlog.serve(AGENTS) as app:
        await until(lambda: is_nowhere(app, turnlog.servers, word))
        assert (await rebuild(*app.conversations.sources[:2])).clean
        await stays_erased(app, turnlog.servers, word)


async def test_it_is_finished_after_the_projector_and_nats_are_killed(turnlog, tmp_path):
    servers, extra = turnlog.servers, 600
    async with turnlog.serve(AGENTS) as app:
        word = await filled(app)
        # Frames that come twice are ignored, and make the erasure long enough to hit.
        again = Frames(0, clock.now(), 1, 0, f"data: {word}\n\n".encode())
        await log_of(app, "c").append_frames(*[again] * extra)
        name, provider = streams.name(log_of(app, "c").partition), app.provider

    async with contextlib.AsyncExitStack() as stack:
        broker = await stack.enter_async_context(Broker.open(servers.nats_url))

        async def held():
            return (await broker.api(f"STREAM.INFO.{name}"))["state"]["messages"]

        cluster, whole = Cluster(servers, provider, tmp_path, stack), await held()
        (service,) = await cluster.start("gateway,projector")
        asking = asyncio.create_task(cluster.client(service).erase("c"))
        while await held() > whole - 20:
            assert not asking.done(), asking.result()
        service.kill()
        asking.cancel()
        await restart(servers.nats)
    assert files_with(servers, word)
    async with turnlog.serve(AGENTS) as app:
        await stays_erased(app, servers, word)
        app.provider.script(model)
        assert (await app.ask("look more", "kept")).answer == "It is more."
        # The checkpoint then names the partition's last record, which is overwritten.
        await log_of(app, "c").append_frames(again)
        await until(lambda: has_no_frames(log_of(app, "c")))
    await restart(servers.nats)
    async with turnlog.serve(AGENTS) as app:
        await stays_erased(app, servers, word)


async def test_a_log_from_before_the_erasure_is_erased_again(turnlog, tmp_path):
    nats = turnlog.servers.nats
    async with turnlog.serve(AGENTS) as app:
        word = await filled(app)
    await asyncio.to_thread(nats.stop)
    shutil.copytree(nats.data, tmp_path / "copy")
    await asyncio.to_thread(nats.start)
    async with turnlog.serve(AGENTS) as app:
        await app.user.erase("c")
    await asyncio.to_thread(nats.stop)
    shutil.rmtree(nats.data)
    shutil.copytree(tmp_path / "copy", nats.data)
    await asyncio.to_thread(nats.start)

    async with turnlog.serve(AGENTS) as app:
        assert files_with(turnlog.servers, word)
        with pytest.raises(NotFound):
            await app.operator.view("c")
        assert (await rebuild(*app.conversations.sources[:2])).log_behind
        await stays_erased(app, turnlog.servers, word)
