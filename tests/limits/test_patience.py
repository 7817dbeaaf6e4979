"""When the client tries a stream again, and when it says at once what is wrong."""

import asyncio
import contextlib

import pytest
from aiohttp import web

from turnlog import Client
from turnlog.errors import TooMany, Unavailable

ANSWERS = {"drop": None, "update": 200, "away": 503, "crowded": 429}


@contextlib.asynccontextmanager
async def served(*answers, patience=20):
    """A client whose requests for updates get these answers, and then the last for ever."""
    left = list(answers)

    async def updates(request):
        status = ANSWERS[left.pop(0) if len(left) > 1 else left[0]]
        if status is None:
            request.transport.close()
        text = (
            'data: {"id": "c", "seq": 1, "runs": [], "turns": [], "blocks": [], "deltas": []}\n\n'
        )
        return web.Response(status=status or 200, text=text, content_type="text/event-stream")

    async def agents(_):
        return web.json_response({"agents": []})

    app = web.Application()
    app.router.add_get("/v1/conversations/c/updates", updates)
    app.router.add_get("/v1/agents", agents)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        async with (
            asyncio.timeout(10),
            Client(url, "token", patience=patience) as client,
            contextlib.aclosing(client.updates("c")) as stream,
        ):
            yield client, stream
    finally:
        await runner.cleanup()


async def test_a_first_stream_outlasts_a_restart_of_a_gateway_that_has_answered():
    async with served("drop", "drop", "drop", "away", "update") as (client, stream):
        await client.agents()
        assert (await anext(stream)).seq == 1


@pytest.mark.parametrize(
    ("answer", "patience", "error"),
    [("drop", 20, Unavailable), ("crowded", 20, TooMany), ("away", 0.1, Unavailable)],
)
async def test_a_wrong_url_or_a_limit_is_told_at_once_and_an_outage_in_the_end(
    answer, patience, error
):
    async with served(answer, patience=patience) as (_, stream):
        with pytest.raises(error):
            await anext(stream)


async def test_a_stream_resumes_although_the_broken_one_still_counts():
    async with served("update", "crowded", "update") as (_, stream):
        assert await anext(stream) == await anext(stream)
