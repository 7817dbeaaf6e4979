"""Declaring an MCP server, and what its tools are called and allowed here."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import timedelta
from hashlib import sha256
from typing import Literal, NamedTuple, TypeVar

from turnlog.app import checks
from turnlog.app.tools import Approval, Options, Tool
from turnlog.core.events import Policy
from turnlog.errors import TurnlogError

T = TypeVar("T")

# No server's name holds this or ends in `_`, so a tool's name alone says whose it is.
SEPARATOR = "__"
_NAME = re.compile(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*")
_HASHED = re.compile(r"-[0-9a-f]{10}\Z")
_MAX_NAME, _MAX_TOOL_NAME = 24, 64


class Hints(NamedTuple):
    """What a server says of a tool. The defaults are the protocol's."""

    read_only: bool = False
    destructive: bool = True
    idempotent: bool = False
    open_world: bool = True


@dataclass(frozen=True, kw_only=True)
class McpTool:
    """One tool's options, in place of its server's. Its `approval` outranks any hint."""

    approval: Approval | Literal[False] | None = None
    trust_hints: bool | None = None
    timeout: float | timedelta | None = None
    private: bool | None = None

    def __post_init__(self) -> None:
        _check_options("McpTool", **{k: v for k, v in vars(self).items() if v is not None})


@dataclass(frozen=True, eq=False)
class McpServer:
    """An MCP server, whose tools the model is offered as `NAME__TOOL`.

    Args:
        command: A program and its arguments, for stdio. `env` adds to the few variables it gets.
        url: A Streamable HTTP endpoint. `headers` go with each request.
        only: The tools to offer, by the server's names for them. The default is all.
        approval: Who must agree to a call, or False for nobody.
        trust_hints: Believe the server about which tools are harmless or safe to repeat.
        per_tool: Options for single tools, by the server's names for them.
        connect_timeout: How long it may take to start and list its tools.
    """

    name: str
    _: KW_ONLY
    command: Sequence[str | os.PathLike[str]] | None = field(default=None, repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | os.PathLike[str] | None = None
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    only: Collection[str] | None = None
    approval: Approval | Literal[False] = Approval()  # noqa: RUF009 (it is frozen)
    trust_hints: bool = False
    timeout: float | timedelta = 300
    private: bool = False
    per_tool: Mapping[str, McpTool] = field(default_factory=dict)
    connect_timeout: float | timedelta = 30
    # Each listed tool passes through this, so that a replay can take away its effect.
    _adapt: Callable[[Tool], Tool] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        name, command, url = self.name, self.command, self.url
        fits = isinstance(name, str) and len(name) <= _MAX_NAME and _NAME.fullmatch(name)
        wanted = f"1 to {_MAX_NAME} letters, digits or '-', with single '_' between them"
        checks.require(fits, "An MCP server's name", wanted, name)
        _check_options("McpServer", self.approval, self.trust_hints, self.timeout, self.private)
        checks.seconds("McpServer(connect_timeout=...)", self.connect_timeout)
        stdio = command is not None
        # These messages repeat no value, since any of them can hold a secret.
        rules = {
            "give either command=[...] or url=...": stdio != (url is not None),
            "command must be a list of the program and its arguments": not stdio
            or (command and _is_list_of(command, str, os.PathLike)),
            "url must start with http:// or https://": stdio
            or (isinstance(url, str) and re.match(r"https?://[^/\s]", url)),
            "env and cwd go with a command, and headers with a url": not (
                self.headers if stdio else self.env or self.cwd
            ),
            "env must map texts to texts": _is_map_of(self.env, str),
            "headers must map texts to printable ASCII, with no space at either end": (
                _is_map_of(self.headers, str)
                and all(re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", v) for v in self.headers.values())
            ),
            "only must be a list of tools' names": self.only is None or _is_list_of(self.only, str),
            "per_tool must map tools' names to McpTool(...)": _is_map_of(self.per_tool, McpTool),
        }
        for rule, holds in rules.items():
            if not holds:
                raise TurnlogError(f"MCP server {name}: {rule}.")

    @property
    def approvals(self) -> list[Approval]:
        declared = (self.approval, *(own.approval for own in self.per_tool.values()))
        return [approval for approval in declared if approval]

    def name_for(self, tool: str) -> str:
        """A name that providers accept. It depends on no other tool, so it never moves to one."""
        whole = f"{self.name}{SEPARATOR}{tool}"
        allowed = re.sub(r"[^A-Za-z0-9_-]", "_", whole)
        if allowed == whole and len(whole) <= _MAX_TOOL_NAME and not _HASHED.search(whole):
            return whole
        digest = sha256(tool.encode(errors="surrogatepass")).hexdigest()[:10]
        return f"{allowed[: _MAX_TOOL_NAME - 11]}-{digest}"

    def options_for(self, tool: str, hints: Hints) -> Options:
        own = self.per_tool.get(tool, _INHERIT)
        if not _either(own.trust_hints, self.trust_hints):
            hints = Hints()
        harmless = hints.read_only or not (hints.destructive or hints.open_world)
        approval = _either(own.approval, False if harmless else self.approval) or None
        seconds = checks.seconds("timeout", _either(own.timeout, self.timeout))
        repeatable = hints.read_only or hints.idempotent
        return Options(
            policy=Policy(seconds, repeatable, hints.read_only, gated=approval is not None),
            approval=approval,
            private=_either(own.private, self.private),
        )

    def adapted(self, adapt: Callable[[Tool], Tool]) -> "McpServer":
        return replace(self, _adapt=adapt)

    def offer(self, tool: Tool) -> Tool:
        return self._adapt(tool) if self._adapt else tool


def _either(own: T | None, inherited: T) -> T:
    return inherited if own is None else own


def _is_list_of(value: object, *kinds: type) -> bool:
    return isinstance(value, list | tuple | set) and all(isinstance(v, kinds) for v in value)


def _is_map_of(value: object, kind: type) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(k, str) and isinstance(v, kind) for k, v in value.items()
    )


def _check_options(
    owner: str,
    approval: object = False,
    trust_hints: bool = False,
    timeout: float | timedelta = 1,
    private: bool = False,
) -> None:
    fits = approval is False or isinstance(approval, Approval)
    checks.require(fits, f"{owner}(approval=...)", "an Approval() or False", approval)
    checks.flags(owner, trust_hints=trust_hints, private=private)
    checks.seconds(f"{owner}(timeout=...)", timeout)


_INHERIT = McpTool()
