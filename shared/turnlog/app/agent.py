"""Agents and their models."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, cast, get_args

from turnlog.app import checks
from turnlog.app.mcp.server import SEPARATOR, McpServer
from turnlog.app.tools import Tool, Unreachable
from turnlog.core import jsontext
from turnlog.core.address import check_id
from turnlog.core.events import Format, Price, User
from turnlog.core.history import MAX_RESULT_SIZE
from turnlog.core.items import Turn
from turnlog.errors import Invalid, TurnlogError

Instructions = str | Callable[[User, str, Any], str | Awaitable[str]]
Lifespan = AbstractAsyncContextManager[Any] | Callable[[], AbstractAsyncContextManager[Any]]


@dataclass(frozen=True, eq=False)
class Model:
    """`anthropic:NAME`, `openai:NAME` (Responses) or `openai-chat:NAME`.

    Without `base_url` or `api_key`, the SDK's own variables apply. `settings` go into each
    request's body as they are.
    """

    id: str
    _: KW_ONLY
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    settings: Mapping[str, Any] = field(default_factory=dict)
    # How long the provider may send nothing. The default is TURNLOG_IDLE_SECONDS.
    idle_seconds: float | None = None
    # In place of the list price.
    price: Price | None = None
    # In tokens, in place of the listed one. Near it, the oldest runs are left out of requests.
    context_window: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.id, str) and self.format in get_args(Format) and self.name):
            raise TurnlogError(
                f"The model {self.id!r} is unknown: write anthropic:NAME, openai:NAME "
                "or openai-chat:NAME."
            )
        if self.price is not None:
            checks.price("Model(price=...)", self.price)
        if self.context_window is not None:
            checks.count("Model(context_window=...)", self.context_window)
        if self.idle_seconds is not None:
            fits = type(self.idle_seconds) in (int, float) and self.idle_seconds > 0
            checks.require(fits, "Model(idle_seconds=...)", "a positive number", self.idle_seconds)
        try:
            jsontext.dumps(dict(self.settings))
        except (TypeError, ValueError) as error:
            raise TurnlogError(f"Model(settings=...) must be a JSON object: {error}.") from None

    @property
    def format(self) -> Format:
        return cast(Format, self.id.partition(":")[0])

    @property
    def name(self) -> str:
        return self.id.partition(":")[2]


class Agent:
    """A model with instructions and tools.

    Args:
        instructions: A text, or a function of `(user, conversation, deps)`.
        models: Other models that a message may ask for.
        fallback: The model that takes over a run when its own one fails.
        lifespan: An async context manager, entered once per process. It yields `call.deps`.
        show_thinking: Whether the conversation's user sees the model's thinking.
        max_turns: The model turns after which a run fails.
        max_result_size: The characters of a tool's result that the model is given.
    """

    def __init__(
        self,
        name: str,
        model: str | Model,
        *,
        instructions: Instructions = "",
        tools: Iterable[Callable[..., Any] | McpServer] = (),
        models: Iterable[str | Model] = (),
        fallback: str | Model | None = None,
        lifespan: Lifespan | None = None,
        show_thinking: bool = True,
        max_turns: int = 50,
        max_result_size: int = MAX_RESULT_SIZE,
    ) -> None:
        self.name = check_id("agent name", name)
        checks.flags("Agent", show_thinking=show_thinking)
        checks.count("Agent(max_turns=...)", max_turns)
        checks.count("Agent(max_result_size=...)", max_result_size)
        checks.require(not isinstance(models, str | Model), "Agent(models=...)", "a list", models)
        single = callable(tools) or isinstance(tools, McpServer)
        checks.require(not single, "Agent(tools=...)", "a list", tools)
        self.model, *others = (m if isinstance(m, Model) else Model(m) for m in (model, *models))
        self.models = {each.id: each for each in (*others, self.model)}
        self.fallback = fallback if isinstance(fallback, Model | None) else Model(fallback)
        self.max_result_size = max_result_size
        self.instructions, self.lifespan = instructions, lifespan
        self.show_thinking, self.max_turns = show_thinking, max_turns
        self.tools: dict[str, Tool] = {}
        self.servers: dict[str, McpServer] = {}
        # Why a server's tools are not in `tools`, in the copy that `Host.equip` makes.
        self.missing: dict[str, Unreachable] = {}
        for given in tools:
            self._add(given if isinstance(given, McpServer) else Tool(given))
        for tool in self.tools:
            if server := self.server_of(tool):
                raise TurnlogError(
                    f"Agent {name}: the tool name {tool!r} belongs to the MCP server {server.name}."
                )
        if not isinstance(instructions, str):
            try:
                inspect.signature(instructions).bind("user", "conversation", "deps")
            except TypeError:
                raise TurnlogError(
                    f"Agent {name}: instructions must be a text, "
                    "or a function of (user, conversation, deps)."
                ) from None

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, {self.model.id!r})"

    def _add(self, new: Tool | McpServer) -> None:
        known: dict[str, Any] = self.tools if isinstance(new, Tool) else self.servers
        if new.name in known:
            kind = "tools" if isinstance(new, Tool) else "MCP servers"
            raise TurnlogError(f"Agent {self.name} has two {kind} named {new.name!r}.")
        known[new.name] = new

    def server_of(self, tool: str) -> McpServer | None:
        """The MCP server that a tool's name belongs to. No process need have listed it."""
        prefix, separated, _ = tool.partition(SEPARATOR)
        return self.servers.get(prefix) if separated else None

    def has_name(self, tool: str) -> bool:
        return tool in self.tools or self.server_of(tool) is not None

    def private_tools(self, turns: Iterable[Turn]) -> tuple[str, ...]:
        """The model may still call a tool that it saw before its server went missing."""
        names = [name for name, tool in self.tools.items() if tool.options.private]
        if self.missing:
            earlier = {name for turn in turns for name in turn.private_tools}
            names += sorted(name for name in earlier if name.split(SEPARATOR)[0] in self.missing)
        return tuple(names)

    @property
    def notice(self) -> str:
        """Follows the instructions, so that the model does not answer as if nothing were amiss."""
        return "".join(f"\n\n{why} Its tools are missing for now." for why in self.missing.values())

    def pick_model(self, id: str | None) -> Model:
        if id is not None and id not in self.models:
            known = ", ".join(self.models)
            raise Invalid(f"The model {id!r} is unknown to agent {self.name}, which has: {known}.")
        return self.model if id is None else self.models[id]

    def model_for_fork(self, id: str | None) -> Model:
        """The agent's own model through whose provider and settings a fork can reach `id`."""
        if id is None or id in self.models:
            return self.pick_model(id)
        format = id.partition(":")[0] if id.partition(":")[2] else None
        alike = (each for each in (self.model, *self.models.values()) if each.format == format)
        return next(alike, None) or self.pick_model(id)
