"""Programs on the official SDKs, which set nothing but a base URL and two headers."""

import json
import os
import sys
from pathlib import Path

import aiohttp
import anthropic
import openai
import pytest

from tests.changes import stream as changes
from tests.cli.process import Shell
from tests.docs.pages import blocks
from tests.proxy.program import KEY, Program, assistant, invoices, result, shown, user
from tests.runs.talk import agents, every_format, forget, states

AGENTS = agents()
ASKED = "Are INV-1 and INV-2 paid?"
SEEN = [
    ASKED,
    "Let me check.",
    ("succeeded", "INV-1: paid"),
    ("succeeded", "INV-2: paid"),
    "INV-1 is paid.",
]


def look_up(arguments):
    return f"{json.loads(arguments)['id']}: paid"


async def messages_loop(client, history, streams):
    options = {"model": "m", "max_tokens": 99, "messages": history}
    if streams:
        async with client.messages.stream(**options) as stream:
            answer = await stream.get_final_message()
    else:
        answer = await client.messages.create(**options)
    history.append({"role": "assistant", "content": answer.content})
    return [(b.id, json.dumps(b.input)) for b in answer.content if b.type == "tool_use"]


async def responses_loop(client, history, streams):
    answer = await client.responses.create(model="m", input=history, stream=streams)
    if streams:
        answer = [event async for event in answer][-1].response
    history += answer.output
    return [(i.call_id, i.arguments) for i in answer.output if i.type == "function_call"]


async def chat_loop(client, history, streams):
    if streams:
        async with client.chat.completions.stream(model="m", messages=history) as stream:
            answer = await stream.get_final_completion()
    else:
        answer = await client.chat.completions.create(model="m", messages=history)
    message = answer.choices[0].message
    calls = [(call.id, call.function.arguments) for call in message.tool_calls or ()]
    function = {"type": "function"}
    made = [
        function | {"id": id, "function": {"name": "get_invoice", "arguments": a}}
        for id, a in calls
    ]
    history.append({"role": "assistant", "content": message.content, "tool_calls": made or None})
    return calls


@every_format
@pytest.mark.parametrize("streams", [True, False])
async def test_a_loop_appears_with_its_cards(talk, program, format, streams):
    talk.script(invoices)
    sdk, base = (
        (anthropic.AsyncAnthropic, "anthropic")
        if format == "anthropic"
        else (openai.AsyncOpenAI, "openai/v1")
    )
    step = {"anthropic": messages_loop, "openai": responses_loop, "openai-chat": chat_loop}[format]
    history, url = [user(ASKED)], f"{talk.app.url}/proxy/{base}"
    async with sdk(base_url=url, api_key=KEY, default_headers=program.ours) as client:
        while calls := await step(client, history, streams):
            history += (result(format, id, look_up(arguments)) for id, arguments in calls)

    view = await program.recorded(2)
    assert shown(view) == SEEN
    assert [block.text for block in view.blocks if block.kind == "thinking"] == ["Two lookups."]
    assert [run.status for run in view.runs] == ["finished"]
    for card, id in zip(view.calls, ("INV-1", "INV-2"), strict=True):
        assert (card.executor, card.name, card.args) == ("external", "get_invoice", {"id": id})
        assert states(card) == ["preparing", "queued", "succeeded"]
    if not (streams and format == "openai-chat"):
        assert view.turns[1].usage.output_tokens > 0

    events = await talk.events()
    for turn, request in enumerate(talk.requests, 1):
        assert "".join(e.data for e in events if e.turn == turn).encode() == request.sent
        assert await talk.operator.sent_request(talk.id, turn) == request.raw
    assert len(talk.requests) == 2
    assert KEY.encode() not in await talk.operator.export(talk.id)

    steps = (await talk.operator.explain_call(talk.id, view.calls[0].id)).steps
    assert [step.event.type for step in steps] == ["frame", "call_queued", "call_succeeded"]
    assert view.calls[0].id in repr(await talk.operator.explain(talk.id))
    await changes.announced(talk.app)
    kinds = changes.kinds(await changes.read(talk.app, talk.id))
    assert (kinds.count("call.succeeded"), kinds[-1]) == (2, "run.finished")
    await forget(talk.app)
    assert await talk.operator.view(talk.id) == view


async def test_the_console_shows_it(talk, program):
    talk.script(invoices)
    await program.ask(user("Hi."), assistant("Hello."), user(ASKED))
    await program.recorded(2)
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        token = talk.app.token("operator", roles=["operator"])
        await browser.get(f"{talk.app.url}/?token={token}")
        async with browser.get(f"{talk.app.url}/c/{talk.id}") as page:
            text = await page.text()
    assert page.status == 200
    assert all(part in text for part in ("Hello.", "get_invoice", "the program"))


async def test_the_documented_program(talk, tmp_path):
    talk.script(invoices)
    (code,) = blocks(Path(__file__).parents[2] / "docs/proxy.md", "py")
    variables = {"TURNLOG_URL": talk.app.url, "TURNLOG_TOKEN": talk.app.token("user")}
    shell = Shell(tmp_path, variables | {"ANTHROPIC_API_KEY": KEY})
    assert (await shell("-c", code, program=sys.executable)).status == 0
    assert len((await Program.of(talk.app, "order-17").recorded(1)).calls) == 2


@pytest.mark.skipif("FRAMEWORKS_PYTHON" not in os.environ, reason="run by make test-frameworks")
@pytest.mark.timeout(400)
@pytest.mark.parametrize("framework", ["langgraph", "pydantic-ai"])
async def test_a_framework_appears_with_its_cards(talk, framework, tmp_path):
    app = talk.app
    talk.script(invoices)
    variables = {
        "ANTHROPIC_BASE_URL": f"{app.url}/proxy/anthropic",
        "OPENAI_BASE_URL": f"{app.url}/proxy/openai/v1",
        "ANTHROPIC_API_KEY": KEY,
        "OPENAI_API_KEY": KEY,
        "TURNLOG_TOKEN": app.token("user"),
    }
    script, python = Path(__file__).with_name("frameworks.py"), os.environ["FRAMEWORKS_PYTHON"]
    ids = (await Shell(tmp_path, variables)(script, framework, ASKED, program=python)).ok.split()
    assert len(ids) == 6
    for id in ids:
        view = await Program.of(app, id).recorded(4)
        assert shown(view) == SEEN * 2, id
        assert [run.status for run in view.runs] == ["finished", "finished"], id
        assert {(card.executor, card.name) for card in view.calls} == {("external", "get_invoice")}
