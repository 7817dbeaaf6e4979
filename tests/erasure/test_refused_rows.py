"""Rows that Postgres refuses hold up neither their partition nor its erasures."""

import itertools
import secrets

import pytest

from tests.crashes.cluster import until, verified
from tests.erasure.remains import AGENTS, is_nowhere, listed, log_of, marker, model
from turnlog.repair.commands import rebuild


@pytest.mark.parametrize(
    "rule",
    [
        "create index added on turnlog.blocks (text)",
        "alter table turnlog.blocks add constraint added check (length(text) < 999)",
    ],
)
async def test_an_index_or_a_constraint_sets_only_one_conversation_aside(turnlog, rule):
    word = marker()
    async with turnlog.serve(AGENTS) as app:
        app.provider.script(model)
        log, database = app.conversations.sources[:2]
        await database.fetch(rule)
        ids = (f"c{n}" for n in itertools.count())
        good = next(id for id in ids if log_of(app, id).partition == log_of(app, "bad").partition)
        await app.ask(f"look {word} {secrets.token_hex(4000)}", "bad")
        await app.ask("look it", good)

        async def is_listed():
            return good in await listed(app)

        await until(is_listed, 20)
        for report in (await verified(turnlog.servers), await rebuild(log, database)):
            assert [each.conversation for each in report.set_aside] == ["bad"]
            assert report.differences == []
        await app.user.erase("bad")
        assert await is_nowhere(app, turnlog.servers, word)
        assert (await verified(turnlog.servers)).clean
