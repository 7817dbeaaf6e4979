import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.scripted.clients import QUESTION, Messages
from turnlog.errors import TurnlogError
from turnlog.testing import HttpError, Interleave, Reply, ScriptedProvider, Stall, Text


async def test_a_final_function_answers_all_later_requests(provider, client):
    async def echo(request):
        return Reply(request.user_text)

    provider.script(lambda _: Reply("Once."), Reply("Twice."), echo)
    texts = [(await client.ask()).text for _ in range(4)]
    assert texts == ["Once.", "Twice.", "Is it paid?", "Is it paid?"]


async def test_results_are_those_since_the_last_user_text(provider, client):
    provider.script(Reply("Yes."))
    again = QUESTION | {"content": "Sure?"}
    await client.ask([QUESTION, client.call("a", {}), client.result("a"), again])
    assert (provider.requests[0].user_text, provider.requests[0].results) == ("Sure?", [])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([], "no reply left"),
        ([lambda _: 1 / 0], "ZeroDivisionError"),
        ([lambda _: None], "returned None"),
        ([Reply(Interleave(Text("one"), order=[0, 0]))], "more often than it has fragments"),
    ],
)
async def test_a_broken_script_is_a_clear_error_that_is_not_retried(
    provider, client, script, message
):
    provider.script(*script)
    client.sdk.max_retries = 2
    with pytest.raises(client.module.BadRequestError, match=message):
        await client.ask()
    assert [request.refused for request in provider.requests] == [None]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Reply(stop="tool_use"),
        lambda: Reply(HttpError(500)),
        lambda: Interleave(Text("one"), close=[1]),
        lambda: ScriptedProvider("text"),
    ],
)
def test_a_mistake_in_a_script_is_found_where_it_is_written(mistake):
    with pytest.raises(TurnlogError):
        mistake()


async def test_an_http_error_has_the_providers_shape(provider, client):
    provider.script(HttpError(429, retry_after=1.5))
    with pytest.raises(client.module.RateLimitError) as caught:
        await client.ask()
    assert caught.value.response.headers["retry-after"] == "1.5"
    assert caught.value.response.json()["error"]["type"] == "rate_limit_error"


async def test_an_unknown_model_is_not_found(client):
    with pytest.raises(client.module.NotFoundError, match="'nope' does not exist"):
        await client.ask(model="nope")


async def test_a_missing_key_is_unauthorized(client):
    omitted = dict.fromkeys(["X-Api-Key", "Authorization"], client.module.Omit())
    with pytest.raises(client.module.AuthenticationError):
        await client.frames(extra_headers=omitted)


@pytest.mark.parametrize("client", ["anthropic"], indirect=True)
async def test_a_large_body_is_accepted(provider, client):
    provider.script(lambda request: Reply(str(len(request.user_text))))
    assert (await client.ask([QUESTION | {"content": "a" * 64_000_000}])).text == "64000000"


async def test_leaving_ends_a_held_stream_and_blames_no_client():
    async with ScriptedProvider(Reply(Stall())) as provider:
        client = Messages(provider)
        asking = asyncio.create_task(client.ask())
        request = await provider.request(0)
    with pytest.raises(client.module.APIConnectionError):
        await asking
    await client.sdk.close()
    assert not request.closed.is_set()


def test_the_documented_example_runs_without_pytest():
    page = (Path(__file__).parents[2] / "docs/testing.md").read_text()
    example = re.search(r"```python\n(import asyncio\n.*?)```", page, re.DOTALL)[1]
    code = f"import sys; sys.modules['pytest'] = None\n{example}"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == "tool_use {'id': 'INV-2291'}\n"
