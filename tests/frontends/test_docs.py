"""The examples of the two pages run as they are written."""

import asyncio
import os

import pytest

from tests.docs.pages import ROOT, blocks
from tests.frontends import shop
from tests.frontends.pages import HERE
from turnlog import Agent
from turnlog.testing import Call, Reply

AGENTS = [Agent("billing", "anthropic:m", tools=[shop.pay])]
USE_CHAT = """
import { AbstractChat } from "ai";
import { State } from "./ai-sdk-page.mjs";

const { TURNLOG_URL, TURNLOG_TOKEN, CHAT } = process.env;
const { messages, resume, ...options } = await chatOptions(TURNLOG_URL, TURNLOG_TOKEN, CHAT);
const state = Object.assign(new State(), { messages });
const chat = new (class extends AbstractChat {})({
  ...options,
  state,
  onFinish: ({ message, finishReason }) =>
    finishReason === "stop" && console.log(message.parts.at(-1).text),
});
await chat.resumeStream();
await chat.addToolApprovalResponse({ id: "1.0", approved: true });
"""


@pytest.fixture(autouse=True)
def script(talk):
    shop.effects.clear()
    talk.script(Reply(Call("pay", {"amount": 420})), Reply("It is paid."))


async def run(talk, code):
    env = {"TURNLOG_URL": talk.app.url, "TURNLOG_TOKEN": talk.app.token("user"), "CHAT": talk.id}
    command, pipe = ["node", "--input-type=module", "-e", code], asyncio.subprocess.PIPE
    node = await asyncio.create_subprocess_exec(
        *command, cwd=HERE, env=os.environ | env, stdout=pipe, stderr=pipe
    )
    assert await node.communicate() == (b"It is paid.\n", b"")
    assert shop.effects == [420]


async def test_the_ag_ui_example(talk):
    await run(talk, *blocks(ROOT / "docs/ag-ui.md", "js"))


@pytest.mark.parametrize("package", ["ai6", "ai7"])
async def test_the_ai_sdk_example(talk, package):
    options, hiding = blocks(ROOT / "docs/ai-sdk.md", "js")
    assert hiding in (HERE / "ai-sdk-page.mjs").read_text()
    code = (options + USE_CHAT).replace('from "ai"', f'from "{package}"')
    await talk.ask()
    await run(talk, code.replace("?sdk=7", "") if package == "ai6" else code)
