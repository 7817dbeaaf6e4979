import asyncio

from tests.changes.stream import TOOL_RUN, billing, kinds, model, read
from tests.observability.receiver import receiving


async def test_changes_and_spans_outlast_restarts_of_both_servers(
    turnlog, turnlog_servers, monkeypatch
):
    async with receiving(monkeypatch) as receiver, turnlog.serve(billing) as app:
        app.provider.script(model)
        views = []
        for server in (turnlog_servers.nats, turnlog_servers.postgres):
            views += await asyncio.gather(*(app.ask("lookup", f"c{n}") for n in range(4)))
            await asyncio.to_thread(server.stop)
            await asyncio.to_thread(server.start)
        views += await asyncio.gather(*(app.ask("lookup", f"c{n}") for n in range(4)))
        for n in range(4):
            assert kinds(await read(app, f"c{n}")) == TOOL_RUN * 3
        for view in views:
            # A request whose bookmark could not be moved is sent again, with the same ids.
            assert len({span.id for span in await receiver.trace(view.runs[-1])}) == 4
