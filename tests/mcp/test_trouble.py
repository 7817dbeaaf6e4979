"""Servers that are down, slow, odd or changing, and services in separate processes."""

import asyncio
import json
import os
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest
from structlog.testing import capture_logs

from tests.runs.talk import Talk, eventually, states
from turnlog import Agent, McpServer, McpTool
from turnlog.core.events import FrontTool
from turnlog.errors import Invalid
from turnlog.testing import Call, Reply
from turnlog.testing.regression import assert_replays

PLAIN = str(Path(__file__).with_name("plain.py"))
COUNTED = {"type": "object", "properties": {"n": {"type": "integer"}}}


class Plain:
    def __init__(self, folder):
        self.folder, self.command = folder, [sys.executable, "-S", PLAIN, str(folder)]
        self.lists("send", "read")

    def lists(self, *names, **schemas):
        hints = {"readOnlyHint": True}
        schemas |= dict.fromkeys(names, COUNTED)
        tools = [
            {"name": name, "inputSchema": schema, "annotations": hints if name == "read" else {}}
            for name, schema in schemas.items()
        ]
        (self.folder / "new").write_text(json.dumps(tools))
        (self.folder / "new").replace(self.folder / "tools.json")

    def breaks(self):
        (self.folder / "tools.json").unlink()

    def noted(self, kind):
        journal = self.folder / "journal"
        lines = journal.read_text().splitlines() if journal.exists() else []
        return [line.partition(" ")[2] for line in lines if line.startswith(kind)]

    def alive(self):
        def runs(pid):
            try:
                return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False

        return list(filter(runs, map(int, self.noted("pid"))))

    def agent(self, **options):
        return Agent("a", "anthropic:m", tools=[McpServer("p", command=self.command, **options)])


@pytest.fixture
def plain(tmp_path):
    return Plain(tmp_path)


async def call(app, name, **args):
    app.provider.script(Reply(Call(name, args)), Reply("Done."))
    await app.ask("Go.")
    return (await app.operator.view("test")).calls[-1]


async def test_by_default_even_a_tool_that_claims_to_read_needs_approval(turnlog, plain):
    async with turnlog.serve(plain.agent(only=["read"])) as app:
        assert (await call(app, "p__send")).reason == "unknown_tool"
        card = await call(app, "p__read")
        assert (card.state, card.approval.owner) == ("awaiting_approval", "user:user")
        await app.user.reject("test", card.id)
        await Talk(app, "test").ended()
        assert list(app.provider.requests[0].tools) == ["p__read"]
        # No caller can stand in for a server's tool.
        with pytest.raises(Invalid, match="belongs to the MCP server p"):
            await app.user.send("test", "a", "Go.", tools=[FrontTool("p__send")])
    assert plain.noted("call") == []


async def test_a_server_that_is_down_is_named_and_is_used_once_it_is_up(turnlog, plain):
    plain.breaks()
    with capture_logs() as logs:
        async with turnlog.serve(plain.agent(approval=False, env={"KEY": "open-sesame"})) as app:
            card = await call(app, "p__send")
            cause = "The MCP server 'p' cannot be reached: it exited with status 1."
            assert cause in card.error and cause in app.provider.requests[0].instructions
            assert "tools.json is missing, and the key is ***" in card.detail
            plain.lists("send")
            assert (await call(app, "p__send")).result == "ok"
            assert app.provider.requests[-1].instructions == ""
    (logged,) = (entry for entry in logs if entry["event"] == "mcp_unreachable")
    assert "tools.json is missing" in logged["detail"]


async def test_each_kind_of_trouble_is_named_and_holds_up_no_other_agent(turnlog, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        servers = [
            McpServer("absent", command=[tmp_path / "nothing"]),
            McpServer("closed", url=f"http://127.0.0.1:{closed.getsockname()[1]}/?key=secret"),
            McpServer("mute", command=["sleep", "100"], connect_timeout=0.5),
            McpServer("lost", command=["true"], cwd=tmp_path / "nowhere"),
        ]
        stuck = McpServer("stuck", command=["sleep", "100"], connect_timeout=100)
        agents = [
            Agent("troubled", "anthropic:m", tools=servers),
            Agent("stuck", "anthropic:m", tools=[stuck]),
        ]
        async with turnlog.serve(agents) as app:
            await app.user.send("waits", "stuck", "Go.")
            app.provider.script(Reply("Hello."))
            assert (await Talk(app).ask()).answer == "Hello."
    told = app.provider.requests[0].instructions
    assert "'absent' cannot be reached: its program 'nothing' cannot be run (No such file" in told
    assert "'closed' cannot be reached: the connection failed (Connection refused)" in told
    assert "'mute' cannot be reached: it gave no answer in time" in told
    assert "'lost' cannot be reached: it cannot be started (No such file" in told
    assert "secret" not in told and "127.0.0.1" not in told


async def test_an_approval_service_on_its_own_needs_no_server(turnlog, plain):
    async with turnlog.serve(plain.agent()) as app:
        card = await call(app, "p__send", n=1)
        await eventually(lambda: plain.alive())
    only = ("approvals", "gateway", "projector")
    gone = Agent("gone", "anthropic:m", tools=[McpServer("p", command=plain.command)])
    async with turnlog.serve(gone) as app:
        app.provider.script(Reply(Call("p__send", {})))
        await app.ask("Go.", "orphan")
        await anext(a async for a in waiting(app) if a == {"test", "orphan"})
    started = plain.noted("pid")
    after = [plain.agent(), Agent("gone", "anthropic:m")]
    async with turnlog.serve(after, only=only, lease_seconds=1) as app:
        # The sweep that withdraws the call of a server that was removed has seen the other too.
        await Talk(app, "orphan").until_state("failed")
        with pytest.raises(Invalid, match="not of type 'integer'"):
            await app.user.approve("test", card.id, args={"n": "many"})
        assert (await app.user.approve("test", card.id, args={"n": "2"})).args == {"n": 2}
        assert plain.noted("pid") == started
        async with turnlog.serve(after, only=["dispatcher"]):
            await Talk(app, "test").until_state("succeeded")
    assert plain.noted("call") == ['send {"n": 2}']


async def waiting(app):
    while True:
        yield {entry.conversation async for entry in app.user.approvals()}
        await asyncio.sleep(0.05)


@pytest.mark.parametrize(
    ("change", "reason"), [(Plain.breaks, "tool_error"), (Plain.lists, "unknown_tool")]
)
async def test_a_call_that_cannot_be_made_fails_unstarted(turnlog, plain, change, reason):
    async with turnlog.serve(plain.agent(), lease_seconds=1) as app:
        card = await call(app, "p__send")
        change(plain)
        await app.user.approve("test", card.id)
        (card,) = (await Talk(app, "test").ended()).calls
    assert (card.reason, card.may_have_run, "running" in states(card)) == (reason, False, False)


async def test_a_private_tool_stays_private_while_its_server_is_down(turnlog, plain):
    agent = plain.agent(approval=False, per_tool={"send": McpTool(private=True)})
    async with turnlog.serve(agent) as app:
        assert (await call(app, "p__send", n=41)).result == "ok"
    plain.breaks()
    async with turnlog.serve(agent) as app:
        assert (await call(app, "p__send", n=42)).args == {"n": 42}
        cards = (await app.user.view("test")).calls
    assert [(card.args, card.args_text, card.result) for card in cards] == [(None, "", None)] * 2


async def test_odd_schemas_and_replies(turnlog, plain):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        elsewhere = {"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/n.json"}
        letters, digits = {"pattern": r"^\p{L}+$"}, {"pattern": r"^\d+$"}
        plain.lists(
            "send",
            remote={"type": "object", "properties": {"n": elsewhere}},
            broken={"type": "object", "properties": {"n": {"type": "whole"}}},
            words={"type": "object", "properties": {"a": letters, "pattern": digits}},
            either={"type": "object", "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        )
        async with turnlog.serve(plain.agent(approval=False)) as app:
            assert (await call(app, "p__remote", n=1)).reason == "unknown_tool"
            offered = app.provider.requests[0].tools
            assert offered == {
                "p__either": {"type": "object", "properties": {}},
                "p__send": COUNTED,
                "p__words": {"type": "object", "properties": {"a": {}, "pattern": digits}},
            }
            assert (await call(app, "p__either")).reason == "invalid_arguments"
            card = await call(app, "p__send", reply={"error": {"code": -32602, "message": "No."}})
            assert (card.reason, card.error) == ("tool_error", "No.")
            for reply in ({"error": {"code": -32603, "message": "Oh"}}, {"result": {"content": 1}}):
                card = await call(app, "p__send", reply=reply)
                assert (card.reason, card.may_have_run) == ("outcome_unknown", True)
            assert len(plain.noted("call")) == 3
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


async def test_a_server_that_hangs_is_replaced_and_leaves_no_process(turnlog, plain):
    async with turnlog.serve(plain.agent(approval=False, timeout=1, connect_timeout=3)) as app:
        assert (await call(app, "p__send", hang=True)).reason == "timeout"
        assert (await call(app, "p__send")).result == "ok"
    assert len(plain.noted("pid")) == 3
    await eventually(lambda: not plain.alive())


HOLDER = """
import asyncio, sys
from turnlog import Agent, CallContext, McpServer
from turnlog.app.app import App
from turnlog.app.host import Host

async def main():
    agent = Agent("a", "anthropic:m", tools=[McpServer("p", command=sys.argv[1:])])
    async with Host.open(App([agent])) as host:
        context = CallContext(id="1.0", conversation="c", user=None, idempotency_key="k")
        await (await host.equip(agent)).tools["p__send"].function({"hang": True}, context)

asyncio.run(main())
"""


async def test_no_process_outlives_a_service_that_is_killed(plain):
    service = await asyncio.create_subprocess_exec(sys.executable, "-c", HOLDER, *plain.command)
    try:
        await eventually(lambda: len(plain.alive()) == 2)
    finally:
        os.kill(service.pid, signal.SIGKILL)
        await service.wait()
    await eventually(lambda: not plain.alive())


async def test_a_regression_test_repeats_no_effect(turnlog, plain, tmp_path):
    agent = plain.agent(approval=False)
    async with turnlog.serve(agent) as app:
        await call(app, "p__send", n=1)
        (tmp_path / "export.jsonl").write_bytes(await app.operator.export("test"))
    assert (await assert_replays(turnlog, agent, tmp_path / "export.jsonl")).calls[0].result == "ok"
    assert len(plain.noted("call")) == 1
