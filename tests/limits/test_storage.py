"""What a conversation of hundreds of steps stores."""

import pytest

from tests.changes import stream
from tests.runs.talk import FORMATS, agents
from turnlog import tool
from turnlog.testing import Call, Reply

RUNS = 25


@tool(read_only=True)
async def look() -> str:
    return "found"


async def stored(app):
    await stream.announced(app)
    log, database = app.conversations.sources[:2]
    infos = await log.broker.js.streams_info()
    sizes = {"nats": sum(info.state.bytes for info in infos), "rows": 0}
    for (table,) in await database.fetch(
        "select tablename from pg_tables where schemaname = 'turnlog'"
    ):
        query = f"select coalesce(sum(octet_length(t::text)), 0) from turnlog.{table} t"
        sizes["rows"] += (await database.fetch(query))[0][0]
    return sizes


@pytest.mark.parametrize("format", FORMATS)
async def test_the_last_steps_store_no_more_than_the_first(turnlog, format):
    """Each run is three turns and a result, so there are 300 steps."""
    async with turnlog.serve(agents(look)) as app:
        app.provider.script(lambda request: Reply("Found." if request.results else Call("look")))
        view, sizes = None, [await stored(app)]
        for _ in range(3):
            for _ in range(RUNS):
                accepted = await app.user.send("c", format, "Look it up, please. " * 10)
                view = await app.user.wait("c", accepted.run, view=view)
            sizes.append(await stored(app))
    assert [run.status for run in view.runs] == ["finished"] * 3 * RUNS
    for store in ("nats", "rows"):
        start, first, second, last = (each[store] for each in sizes)
        # With the transcript in each step, it would be some three times as much.
        assert 0 < last - second < 1.2 * (first - start), store
