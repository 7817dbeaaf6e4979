"""turnlog: an event-sourced backend for AI conversations with tool calls."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from turnlog.app.agent import Agent, Model
    from turnlog.app.context import CallContext
    from turnlog.app.mcp.server import McpServer, McpTool
    from turnlog.app.tools import Approval, tool
    from turnlog.attachment import Attachment
    from turnlog.client import Client
    from turnlog.core.changes import Change
    from turnlog.core.events import Price, User
    from turnlog.core.view import Update, View
    from turnlog.errors import Refusal, ToolError, TurnlogError
    from turnlog.tokens import mint_token

# Imported on first use, so that a command or a client pays only for what it needs.
_MODULES = {
    "Agent": "app.agent",
    "Approval": "app.tools",
    "Attachment": "attachment",
    "CallContext": "app.context",
    "Change": "core.changes",
    "Client": "client",
    "McpServer": "app.mcp.server",
    "McpTool": "app.mcp.server",
    "Model": "app.agent",
    "Price": "core.events",
    "Refusal": "errors",
    "ToolError": "errors",
    "TurnlogError": "errors",
    "Update": "core.view",
    "User": "core.events",
    "View": "core.view",
    "mint_token": "tokens",
    "tool": "app.tools",
}

__all__ = [
    "Agent",
    "Approval",
    "Attachment",
    "CallContext",
    "Change",
    "Client",
    "McpServer",
    "McpTool",
    "Model",
    "Price",
    "Refusal",
    "ToolError",
    "TurnlogError",
    "Update",
    "User",
    "View",
    "mint_token",
    "tool",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'turnlog' has no attribute {name!r}")
    return getattr(import_module(f"turnlog.{_MODULES[name]}"), name)
