"""The official SDK's server, over stdio and over Streamable HTTP."""

import asyncio
import contextlib
import itertools
import os
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

from tests.runs.talk import Talk, eventually, states
from turnlog import Agent, Approval, McpServer, McpTool
from turnlog.errors import Invalid
from turnlog.testing import Call, Reply

SHOP = str(Path(__file__).with_name("shop.py"))
FREE = McpTool(approval=False)
OPTIONS = {
    "approval": Approval(owner="finance"),
    "trust_hints": True,
    "per_tool": {
        **dict.fromkeys(["linger", "die", "die_safely"], FREE),
        "late": McpTool(approval=False, timeout=1),
    },
}
FORMATS = {"stdio": "anthropic", "http": "openai-chat", "keyless": "openai"}
numbers = itertools.count()


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "journal"
    path.touch()
    return path


@pytest.fixture(scope="module")
async def url(journal):
    """Its server is started again whenever it dies, as a supervisor would."""

    async def supervise():
        fd = listener.fileno()
        while True:
            command = sys.executable, SHOP, journal, str(fd)
            process = await asyncio.create_subprocess_exec(*command, pass_fds=[fd])
            try:
                await process.wait()
            finally:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
                await process.wait()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        supervisor = asyncio.create_task(supervise())
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        supervisor.cancel()
        await asyncio.wait([supervisor])


@pytest.fixture(scope="module")
async def app(shared_harness, journal, url):
    places = {
        "stdio": {"command": [sys.executable, SHOP, journal], "env": {"SHOP": "1"}},
        "http": {"url": url, "headers": {"x-key": "open-sesame"}},
        "keyless": {"url": url},
    }
    agents = [
        Agent(name, f"{FORMATS[name]}:m", tools=[McpServer("shop", **place, **OPTIONS)])
        for name, place in places.items()
    ]
    async with shared_harness.serve(agents) as app:
        yield app


@pytest.fixture(params=["stdio", "http"])
async def talk(request, app):
    talk = Talk(app, f"c{next(numbers)}", request.param)
    yield talk
    await talk.close()


async def call(talk, name, **args):
    talk.script(Reply(Call(f"shop__{name}", args)), Reply("Done."))
    await talk.send()
    async with asyncio.timeout(60):
        return (await talk.user.wait(talk.id)).calls[-1]


async def test_a_call_is_repaired_and_gives_structured_content(talk):
    card = await call(talk, "add", a="2", b=3)
    assert (card.args, card.result, card.approval) == ({"a": 2, "b": 3}, {"sum": 5}, None)
    assert talk.requests[-1].tools["shop__add"]["required"] == ["a", "b"]
    assert talk.requests[-1].results[0].content == '{"sum":5}'


async def test_errors_reach_the_model(talk):
    card = await call(talk, "add", a="two", b=3)
    assert (card.reason, states(card)) == ("invalid_arguments", ["preparing", "failed"])
    assert "a: 'two' is not of type 'integer'" in talk.requests[-1].results[0].content
    card = await call(talk, "refuse")
    assert (card.reason, card.may_have_run) == ("tool_error", False)
    assert "The shop is closed." in talk.requests[-1].results[0].content


async def test_a_tool_that_writes_waits_for_its_owner_who_can_edit_it(talk, journal):
    name = talk.app.app.agents[talk.agent].servers["shop"].name_for("orders.refund")
    card = await call(talk, name.removeprefix("shop__"), order=7, key=talk.id)
    assert (card.state, card.approval.owner) == ("awaiting_approval", "finance")
    with pytest.raises(Invalid, match="'key' is a required property"):
        await talk.operator.approve(talk.id, card.id, args={"order": 8})
    await talk.operator.approve(talk.id, card.id, args={"order": "8", "key": talk.id})
    assert (await talk.ended()).calls[0].result == "Refunded."
    assert journal.read_text().count(f"{talk.id} refunded") == 1
    assert f"{talk.id} refunded 8" in journal.read_text()


async def test_images_and_pdfs_become_files(talk):
    card = await call(talk, "scan", size=1 << 20)
    assert card.result[0] == "Scanned."
    assert [(f.media_type, f.name) for f in card.files] == [
        ("image/png", None),
        ("application/pdf", "7.pdf"),
    ]
    assert await talk.user.file(talk.id, card.files[1].id) == b"%PDF-1.7" + bytes(1 << 20)
    assert b"iVBORw0KGgoAAAAA" in talk.requests[-1].raw


async def test_progress_shows_and_a_stop_reaches_the_server(talk, journal):
    talk.script(Reply(Call("shop__linger", {"key": talk.id})))
    await talk.send()
    view = await talk.until(lambda view: view.calls and view.calls[0].progress)
    assert view.calls[0].progress == {"progress": 1, "total": 4, "message": "Packing"}
    await talk.user.cancel(talk.id)
    (card,) = (await talk.ended()).calls
    assert (card.state, card.reason, card.may_have_run) == ("cancelled", "user", True)
    await eventually(lambda: f"{talk.id} cancelled" in journal.read_text())


async def test_a_timeout_reaches_the_server(talk, journal):
    card = await call(talk, "late", key=talk.id)
    assert (card.state, card.reason, card.may_have_run) == ("cancelled", "timeout", True)
    await eventually(lambda: f"{talk.id} cancelled" in journal.read_text())


async def test_the_server_is_told_the_call_and_none_of_our_variables(talk):
    card = await call(talk, "about")
    meta = card.result["meta"]
    assert (meta["turnlog/call"], meta["turnlog/conversation"]) == (card.id, talk.id)
    assert len(meta["turnlog/idempotency-key"]) == 36
    if talk.agent == "stdio":
        assert "SHOP" in card.result["variables"]
        assert "PYTEST_VERSION" in set(os.environ) - set(card.result["variables"])


async def test_a_server_that_dies_in_a_call_leaves_it_unknown_and_comes_back(talk, journal):
    card = await call(talk, "die", key=talk.id)
    assert (card.state, card.reason, card.may_have_run) == ("failed", "outcome_unknown", True)
    assert ("status 3" if talk.agent == "stdio" else "the connection") in card.error
    assert "may have" in talk.requests[-1].results[0].content
    assert (await call(talk, "add", a=1, b=1)).result == {"sum": 2}
    assert journal.read_text().count(f"{talk.id} started") == 1


async def test_an_idempotent_tool_is_tried_again(talk, journal):
    card = await call(talk, "die_safely", key=talk.id)
    assert states(card) == ["preparing", "queued", "running", "queued", "running", "succeeded"]
    assert journal.read_text().count(f"{talk.id} started") == 2


async def test_a_server_that_died_while_idle_costs_no_call(talk):
    pid = (await call(talk, "about")).result["pid"]
    os.kill(pid, signal.SIGKILL)
    await eventually(lambda: not psutil.pid_exists(pid))
    card = await call(talk, "about")
    assert states(card) == ["preparing", "queued", "running", "succeeded"]
    assert card.result["pid"] != pid


async def test_a_refused_key_is_named(app):
    app.provider.script(Reply("I cannot."))
    await app.ask("Go.", "keyless", "keyless")
    assert "it answered with HTTP status 401" in app.provider.requests[-1].instructions
