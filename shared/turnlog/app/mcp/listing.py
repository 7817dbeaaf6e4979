"""What a server lists, as tools of an agent."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import mcp
import structlog
from mcp import types

from turnlog.app.context import CallContext
from turnlog.app.mcp.schema import SchemaSignature, portable
from turnlog.app.mcp.server import Hints, McpServer
from turnlog.app.tools import Tool
from turnlog.core import jsontext
from turnlog.core.history import ToolSpec

logger = structlog.get_logger()

Caller = Callable[[str, dict[str, Any], CallContext], Awaitable[Any]]

_MAX_PAGES = 1_000
# Providers refuse a whole request for one of these at the top of a tool's schema.
_NOT_AT_TOP = ("anyOf", "oneOf", "allOf", "not", "enum")


class ListedTool(Tool):
    def __init__(self, server: McpServer, listed: types.Tool, call: Caller) -> None:
        self.name = server.name_for(listed.name)
        self.function = partial(call, listed.name)
        given = listed.annotations
        hints = {name: getattr(given, f"{name}_hint", None) for name in Hints._fields}
        stated = {name: hint for name, hint in hints.items() if hint is not None}
        self.options = server.options_for(listed.name, Hints(**stated))
        schema = portable(jsontext.clean(listed.input_schema))
        self.signature = SchemaSignature(schema)
        description = jsontext.clean_text(listed.description or listed.title or "")
        if rules := {key: schema[key] for key in _NOT_AT_TOP if key in schema}:
            description += f"\n\nThe arguments must also fit: {jsontext.dumps(rules)}"
        offered = {key: value for key, value in schema.items() if key not in rules}
        self.spec = ToolSpec(
            self.name, description, {"properties": {}, **offered, "type": "object"}
        )


async def read(client: mcp.Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            # In one order, since a change would lose the provider's cache of the prompt.
            return sorted(tools, key=lambda tool: tool.name)
    raise ValueError(f"The list of tools has more than {_MAX_PAGES} pages.")


def tools_from(server: McpServer, listed: list[types.Tool], call: Caller) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for each in listed:
        if server.only is None or each.name in server.only:
            try:
                tool = server.offer(ListedTool(server, each, call))
            except (ValueError, RecursionError) as error:
                logger.error(
                    "mcp_tool_left_out", server=server.name, tool=each.name, why=str(error)
                )
            else:
                tools.setdefault(tool.name, tool)
    if absent := {*(server.only or ()), *server.per_tool} - {each.name for each in listed}:
        logger.error("mcp_tools_not_listed", server=server.name, tools=sorted(absent))
    return tools
