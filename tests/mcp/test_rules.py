"""Names, options, arguments and results, with no server."""

import base64
import itertools
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import types

from turnlog import Agent, Approval, Attachment, McpServer, McpTool, TurnlogError
from turnlog.app.mcp.results import value_of
from turnlog.app.mcp.schema import SchemaSignature
from turnlog.app.mcp.server import Hints
from turnlog.app.tools import Tool
from turnlog.errors import Invalid

quick = settings(derandomize=True, deadline=None, max_examples=100)


def server(name="s", **options):
    return McpServer(name, **{"command": ["true"], **options})


@quick
@given(st.sets(st.text("a._-é", max_size=4) | st.text(max_size=2).map(("x" * 70).__add__)))
def test_names_are_allowed_distinct_and_say_whose_they_are(names):
    servers = [server("a"), server("a_a"), server("a-"), server("a" * 24)]
    agent = Agent("agent", "anthropic:m", tools=servers)
    names |= {servers[0].name_for(name).removeprefix("a__") for name in names}
    mapped = {each.name_for(name): each for each in servers for name in names}
    assert len(mapped) == len(servers) * len(names)
    for name, owner in mapped.items():
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)
        assert agent.server_of(name) is owner


@pytest.mark.parametrize("hints", [Hints(*f) for f in itertools.product([False, True], repeat=4)])
def test_only_trusted_hints_count(hints):
    distrusted = server(trust_hints=True, per_tool={"t": McpTool(trust_hints=False)})
    for options in (server().options_for("t", hints), distrusted.options_for("t", hints)):
        assert options.approval and not (options.policy.read_only or options.policy.idempotent)
    insisted = server(trust_hints=True, per_tool={"t": McpTool(approval=Approval(owner="boss"))})
    assert insisted.options_for("t", hints).approval.owner == "boss"


@pytest.mark.parametrize(
    ("hints", "asks", "repeats"),
    [
        (Hints(), True, False),
        (Hints(read_only=True), False, True),
        (Hints(idempotent=True), True, True),
        (Hints(destructive=False), True, False),
        (Hints(destructive=False, open_world=False), False, False),
    ],
)
def test_what_trusted_hints_allow(hints, asks, repeats):
    options = server(trust_hints=True).options_for("t", hints)
    assert (options.approval is not None, options.policy.idempotent) == (asks, repeats)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "a__b"}, "name must be"),
        ({"command": None}, "either command"),
        ({"url": "http://localhost/"}, "either command"),
        ({"command": "npx server"}, "command must be a list"),
        ({"command": None, "url": "localhost"}, "url must start"),
        ({"headers": {"a": "b"}}, "headers with a url"),
        ({"command": None, "url": "http://localhost", "headers": {"a": "secret\n"}}, "printable"),
        ({"env": {"KEY": None}}, "env must map"),
        ({"approval": None}, "an Approval"),
        ({"trust_hints": "no"}, "True or False"),
        ({"only": "read"}, "only must be a list"),
        ({"per_tool": {"read": {"private": True}}}, "McpTool"),
        ({"timeout": 0}, "positive time"),
    ],
)
def test_a_bad_declaration_is_refused(options, cause):
    with pytest.raises(TurnlogError, match=cause) as refused:
        server(**options)
    assert "secret" not in str(refused.value)


def test_names_cannot_clash():
    def s__read() -> None: ...

    for tools, cause in [([server(), server()], "two MCP"), ([s__read, server()], "belongs to")]:
        with pytest.raises(TurnlogError, match=cause):
            Agent("a", "anthropic:m", tools=tools)


def typed(n: int = 0, x: float = 0, on: bool = False, s: str = "", ns: list[int] | None = None): ...


plain = st.sampled_from(["5", "5.0", "5.5", "05", "true", "no", "[1]", '["2"]', "", 5, 5.5, True])


@quick
@given(st.dictionaries(st.sampled_from(["n", "x", "on", "s", "ns"]), plain | st.lists(plain)))
def test_arguments_are_repaired_as_for_a_function(args):
    def outcome(signature):
        try:
            return repr(signature.repair(args))
        except Invalid:
            return None

    tool, before = Tool(typed), repr(args)
    assert outcome(SchemaSignature(tool.spec.schema)) == outcome(tool.signature)
    assert repr(args) == before


def result(*content, structured=None):
    parts = [types.TextContent(text=part) if isinstance(part, str) else part for part in content]
    return value_of(types.CallToolResult(content=parts, structured_content=structured))


def test_text_is_dropped_only_where_it_repeats_the_structured_content():
    assert result('{\n "a": 1}', structured={"a": 1}) == {"a": 1}
    assert result("x", "2", structured={"result": ["x", 2]}) == {"result": ["x", 2]}
    assert result("It is stale.", structured={"a": 1}) == [{"a": 1}, "It is stale."]
    assert (result(), result("5"), result("a", "b")) == (None, "5", ["a", "b"])


def test_a_file_that_cannot_be_kept_does_not_cost_the_result():
    def image(data):
        return types.ImageContent(data=data, mime_type="image/gif")

    gif = image(base64.b64encode(b"GIF89a").decode())
    text, bad, unknown, *kept, extra = result("Done.", image("a"), image("aaaa"), *[gif] * 21)
    assert (text, [type(each) for each in kept]) == ("Done.", [Attachment] * 20)
    assert all("file_left_out" in part for part in (bad, unknown, extra))


def test_an_app_without_a_server_does_not_import_the_client():
    program = """
import asyncio, sys
from turnlog import Agent, McpServer
from turnlog.app.app import App
from turnlog.app.host import Host
import turnlog_services.approvals.decisions, turnlog_services.dispatcher.service

async def main():
    async with Host.open(App([Agent("a", "anthropic:m")])):
        assert not {"mcp", "jsonschema"} & set(sys.modules)

asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", program], check=True)
