import asyncio

import aiohttp
import pytest

from tests.changes import stream
from tests.crashes.cluster import until
from tests.erasure import remains
from tests.erasure.remains import AGENTS, files_with, is_nowhere, listed, marker, pdf
from turnlog import clock
from turnlog.core import erasure
from turnlog.core.address import Address
from turnlog.core.erasure import Retention
from turnlog.errors import TurnlogError
from turnlog.settings import Settings
from turnlog.store import projection
from turnlog_services.approvals import retention

DAY = 86_400_000


async def test_idle_ones_go_and_those_that_matter_stay(turnlog, monkeypatch):
    word = marker()
    async with turnlog.serve(AGENTS) as app:
        app.provider.script(remains.model)
        await app.ask(f"look {word}", "idle")
        await app.ask("look it", "forked")
        await app.operator.fork("forked", 1, id="fork")
        await app.operator.wait("fork")
        for id in ("decided", "waiting"):
            view = await app.ask("refund it", id)
        await app.operator.reject("decided", view.calls[0].id)
        await app.user.wait("decided")
        await app.user.send("unresolved", "a", f"hang {(hung := marker())}")
        await until(lambda: hung in remains.started)
        await app.user.cancel("unresolved")
        assert (await app.user.wait("unresolved")).calls[0].may_have_run
        everything = await listed(app)

        async def left_after(rule):
            await retention._sweep(app.conversations, rule)
            await stream.announced(app)
            return await listed(app)

        monkeypatch.setattr(retention, "_PAGE", 1)
        assert await left_after(Retention(DAY, DAY)) == everything
        # The log has the last word, whatever the rows say.
        for id in everything:
            async with app.conversations.hold(Address("default", id)) as replica:
                await replica.sync()
                c, rule = replica.conversation, Retention(DAY, 3 * DAY)
            due = [
                bool(erasure.expire(c, clock.now() + n * DAY, retention=rule)) for n in (0, 2, 4)
            ]
            kept = {
                "decided": [False, False, True],
                "waiting": [False] * 3,
                "unresolved": [False] * 3,
            }
            assert due == kept.get(id, [False, True, True])
        await left_after(Retention(1, None))
        assert await left_after(Retention(1, DAY)) == {"decided", "waiting", "unresolved"}
        await until(lambda: is_nowhere(app, turnlog.servers, word))
        assert (await stream.read(app, "idle"))[0]["item"]["by"] == "retention"

    async with turnlog.serve(AGENTS, retention_days=1e-6, audit_days=2e-6) as app:

        async def decided_is_gone():
            return await listed(app) == {"waiting", "unresolved"}

        await until(decided_is_gone)
        assert (await app.operator.reject("waiting", view.calls[0].id)).state == "cancelled"


async def test_the_setting_clears_every_store_and_the_others_load_and_go_on(turnlog, monkeypatch):
    gone, kept, now = marker(), marker(), clock.now
    async with turnlog.serve(AGENTS) as app:
        app.provider.script(remains.model)
        with monkeypatch.context() as past:
            past.setattr(clock, "now", lambda: now() - 31 * DAY)
            for id, word in (("idle", gone), ("used", kept)):
                await app.user.ask(id, "a", f"large {word}", files=[pdf(word)])
        before = await app.ask(f"look {kept}", "used")
        await stream.announced(app)
        await until(lambda: len(files_with(turnlog.servers, gone)) == 4)
    async with turnlog.serve(AGENTS, retention_days=30) as app:
        app.provider.script(remains.model)
        await until(lambda: is_nowhere(app, turnlog.servers, gone))
        assert await listed(app) == {"used"}
        assert await app.user.view("used") == before
        assert await app.user.file("used", pdf(kept).file.id) == pdf(kept).data
        assert (await app.ask("look more", "used")).answer == "It is more."


async def test_a_fork_that_has_no_rows_yet_keeps_its_original(turnlog, monkeypatch):
    async with turnlog.serve(AGENTS) as app:
        app.provider.script(remains.model)
        await app.ask("refund it", "c")
        await app.user.cancel("c")
        await stream.announced(app)
        commit, checkpoints = projection.commit, projection.checkpoints
        free, looks = asyncio.Event(), []

        async def lagging(*given):
            await free.wait()
            return await commit(*given)

        async def counted(*given, **named):
            looks.append(asyncio.current_task())
            return await checkpoints(*given, **named)

        monkeypatch.setattr(projection, "commit", lagging)
        monkeypatch.setattr(projection, "checkpoints", counted)
        await app.operator.fork("c", 1, id="waiting")
        await app.operator.wait("waiting")
        sweep = asyncio.create_task(retention._sweep(app.conversations, Retention(1, 1)))
        await until(lambda: sweep.done() or looks.count(sweep) > 1)
        free.set()
        await sweep
        assert await listed(app) == {"c", "waiting"}


async def test_a_proxied_call_without_a_result_is_not_kept_for_ever(turnlog):
    async with turnlog.serve(AGENTS, proxy_result_seconds=0.1) as app:
        app.provider.script(remains.model)
        named = {"x-turnlog-token": app.token("user"), "x-turnlog-conversation": "c"}
        body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "look it"}]}
        url, headers = f"{app.url}/proxy/anthropic/v1/messages", named | {"x-api-key": "key"}
        async with aiohttp.request("POST", url, json=body, headers=headers) as response:
            await response.read()
        database = app.conversations.sources.database
        await until(lambda: database.fetch("select 1 from turnlog.calls where unresolved"))
        await retention._sweep(app.conversations, Retention(0, None))
        assert await listed(app) == set()


def test_settings():
    def read(**given):
        servers = {"TURNLOG_NATS_URL": "nats://n", "TURNLOG_DATABASE_URL": "postgres://p"}
        settings = Settings.from_env(servers | {f"TURNLOG_{k}_DAYS": v for k, v in given.items()})
        return settings.retention_days, settings.audit_days

    assert read() == read(RETENTION="") == (None, None)
    assert read(RETENTION="30", AUDIT="365") == (30, 365)
    for bad in ({"RETENTION": "0"}, {"RETENTION": "30", "AUDIT": "7"}, {"AUDIT": "7"}):
        with pytest.raises(TurnlogError, match="_DAYS"):
            read(**bad)
