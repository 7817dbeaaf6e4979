"""An app: the agents at the top level of a file or module."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from turnlog.app.agent import Agent
from turnlog.app.mcp.server import McpServer
from turnlog.app.tools import Tool
from turnlog.errors import Invalid, TurnlogError


class App:
    def __init__(self, agents: Iterable[Agent]) -> None:
        self.agents: dict[str, Agent] = {}
        for agent in agents:
            if self.agents.setdefault(agent.name, agent) is not agent:
                raise TurnlogError(f"The app has two agents named {agent.name!r}.")

    @classmethod
    def load(cls, target: str | os.PathLike[str]) -> "App":
        """`target` is the path of a Python file, or the name of a module."""
        target = os.fspath(target)
        try:
            module = _import(target)
        except (Exception, SystemExit) as error:
            raise TurnlogError(f"Cannot load the app {target}: {_cause(error)}") from error
        app = cls(value for value in vars(module).values() if isinstance(value, Agent))
        if not app.agents:
            raise TurnlogError(f"The app {target} has no Agent at its top level.")
        return app

    def agent(self, name: str) -> Agent:
        if name not in self.agents:
            raise Invalid(f"The agent {name!r} is unknown. The app has: {', '.join(self.agents)}.")
        return self.agents[name]

    def tool(self, agent: str, name: str) -> Tool | None:
        return self.tools_of(agent).get(name)

    def tools_of(self, agent: str) -> dict[str, Tool]:
        """Its functions. Only a `Host` knows the tools of its MCP servers."""
        return self.agents[agent].tools if agent in self.agents else {}

    def server_of(self, agent: str, name: str) -> McpServer | None:
        return self.agents[agent].server_of(name) if agent in self.agents else None

    @property
    def servers(self) -> list[McpServer]:
        return [server for agent in self.agents.values() for server in agent.servers.values()]

    @property
    def owner_roles(self) -> list[str]:
        """The roles that own approvals, as far as can be told without a call."""
        approvals = [t.options.approval for a in self.agents.values() for t in a.tools.values()]
        approvals += (approval for server in self.servers for approval in server.approvals)
        owners = {each.owner for each in approvals if each and isinstance(each.owner, str)}
        return sorted(owner for owner in owners if not owner.startswith("user:"))


def _import(target: str) -> ModuleType:
    path = Path(target)
    if path.suffix != ".py":
        sys.path.insert(0, os.getcwd())
        return importlib.import_module(target)
    if not path.is_file():
        raise TurnlogError("there is no such file.")
    sys.path.insert(0, str(path.resolve().parent))
    # The file's own name could be that of a module which is already imported.
    name = f"turnlog_app_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _cause(error: BaseException) -> str:
    """The error, with the last place in the app's own code that led to it."""
    ours = str(Path(__file__).parent.parent)
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [
        f for f in frames if not f.filename.startswith((ours, "<", sys.prefix, sys.base_prefix))
    ]
    place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    kind = "" if isinstance(error, TurnlogError) else f"{type(error).__name__}: "
    return f"{kind}{error}{place}"
