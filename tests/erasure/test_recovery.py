"""An erasure is finished after a crash, and nothing brings the conversation back."""

import asyncio
import shutil

import pytest

from tests.changes import stream
from tests.crashes.cluster import until, verified
from tests.erasure.remains import (
    AGENTS,
    files_with,
    is_done,
    is_nowhere,
    listed,
    marker,
    model,
    pdf,
)
from turnlog.errors import NotFound
from turnlog.log import erasure as wiping
from turnlog.repair.commands import rebuild
from turnlog_services.gateway import erasure as route


async def filled(app):
    word = marker()
    app.provider.script(model)
    await app.user.ask("c", "a", f"look {word}", files=[pdf(word)])
    await app.ask("look kept", "kept")
    await stream.announced(app)
    return word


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
