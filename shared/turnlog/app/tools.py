"""Declaring tools, and the approvals that they need."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeGuard, TypeVar, overload

from turnlog.app import checks
from turnlog.app.context import CallContext
from turnlog.app.signature import Checker, Signature, doc_of, layers, name_of, parameters
from turnlog.core import jsontext
from turnlog.core.events import Policy
from turnlog.core.history import ToolSpec
from turnlog.errors import TurnlogError

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Rule = Callable[[dict[str, Any], CallContext], T | Awaitable[T]]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_MAX_OWNER = 300
_OPTIONS = "__turnlog_tool__"


class ServerTrouble(Exception):
    """The message is for the model and the user, and `detail` for operators."""

    def __init__(self, message: str, detail: str) -> None:
        super().__init__(jsontext.clean_text(message))
        self.detail = jsontext.clean_text(detail)


class Unreachable(ServerTrouble):
    """A tool's server cannot be asked."""


class OutcomeUnknown(ServerTrouble):
    """A tool's server was asked to run it, and did not say what came of that."""


def is_owner(owner: object) -> TypeGuard[str]:
    return isinstance(owner, str) and 0 < len(owner) <= _MAX_OWNER and owner.isprintable()


@dataclass(frozen=True, kw_only=True)
class Approval:
    """Who must agree before a tool runs.

    `owner` is a role, or `user:ID`; without one, the user who asked decides. `when`, `owner` and
    `summary` may be functions of `(args, call)`, which are evaluated once and recorded.
    """

    owner: str | Rule[str | None] | None = None
    expires: float | timedelta = timedelta(hours=24)
    when: bool | Rule[bool] = True
    summary: str | Rule[str | None] | None = None
    # Whether the user who asked may decide, if they have the owner's role.
    allow_self: bool = False

    def __post_init__(self) -> None:
        checks.seconds("Approval(expires=...)", self.expires)
        checks.flags("Approval", allow_self=self.allow_self)
        fits = isinstance(self.summary, str | None) or callable(self.summary)
        checks.require(fits, "Approval(summary=...)", "a text or a function", self.summary)
        # `when=None` would read as "never", and let every call through.
        if not (isinstance(self.when, bool) or callable(self.when)):
            raise TurnlogError(f"Approval(when=...) takes a bool or a function, not {self.when!r}.")
        if not (self.owner is None or callable(self.owner) or is_owner(self.owner)):
            raise TurnlogError(f"Approval(owner=...) is a role or 'user:ID', not {self.owner!r}.")

    @property
    def expires_ms(self) -> int:
        return round(checks.seconds("expires", self.expires) * 1000)


@dataclass(frozen=True, kw_only=True)
class Options:
    name: str | None = None
    description: str | None = None
    policy: Policy = Policy()  # noqa: RUF009 (it is frozen)
    approval: Approval | None = None
    private: bool = False
    external: bool | str = False
    concurrency: int | None = None
    retry_on: tuple[type[Exception], ...] = ()


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = ...,
    description: str | None = ...,
    read_only: bool = ...,
    idempotent: bool = ...,
    approval: Approval | None = ...,
    timeout: float | timedelta = ...,
    private: bool = ...,
    external: bool | str = ...,
    concurrency: int | None = ...,
    retry_on: tuple[type[Exception], ...] = ...,
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    approval: Approval | None = None,
    timeout: float | timedelta = 300,
    private: bool = False,
    external: bool | str = False,
    concurrency: int | None = None,
    retry_on: tuple[type[Exception], ...] = (ConnectionError, TimeoutError),
) -> F | Callable[[F], F]:
    """Declare a function as a tool. It stays an ordinary callable.

    Args:
        read_only: It changes nothing, which implies `idempotent`.
        idempotent: It is safe to run again, with the same `call.idempotency_key`.
        approval: It waits for a person's decision.
        private: The conversation's user sees only its name, state and time.
        external: It is never called here. The user who asked (`True`), a role or `user:ID` runs
            it, and posts the result within `timeout`.
        concurrency: How many of its calls one process runs at once.
        retry_on: The exceptions after which an idempotent tool is tried again.
    """
    checks.flags("@tool", read_only=read_only, idempotent=idempotent, private=private)
    fits = isinstance(external, bool) or is_owner(external)
    checks.require(fits, "@tool(external=...)", "True, a role or 'user:ID'", external)
    if external is True and private:
        raise TurnlogError("A tool that the user runs cannot be private from them.")
    if concurrency is not None:
        checks.count("@tool(concurrency=...)", concurrency)
    kinds = retry_on if isinstance(retry_on, tuple) else (retry_on,)
    fits = all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds)
    checks.require(fits, "@tool(retry_on=...)", "a tuple of exception classes", retry_on)
    if not isinstance(approval, Approval | None):
        raise TurnlogError(f"@tool(approval=...) takes an Approval(), not {approval!r}.")
    seconds = checks.seconds("@tool(timeout=...)", timeout)
    options = Options(
        name=name,
        description=description,
        policy=Policy(seconds, idempotent or read_only, read_only, gated=approval is not None),
        approval=approval,
        private=private,
        external=external,
        concurrency=concurrency,
        retry_on=retry_on,
    )

    def declare(function: F) -> F:
        if not callable(function):
            raise TurnlogError(f"@tool takes its options by name, such as name={function!r}.")
        parameters(function)

        # A wrapper, so that declaring one function twice, with and without an approval, is safe.
        @functools.wraps(function, updated=())
        def plain(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        @functools.wraps(function, updated=())
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            return await function(*args, **kwargs)

        declared: Any = awaited if inspect.iscoroutinefunction(function) else plain
        declared.__name__, declared.__doc__ = name_of(function), doc_of(function)
        setattr(declared, _OPTIONS, options)
        return declared  # type: ignore[no-any-return]

    return declare if function is None else declare(function)


class Tool:
    """A function as an agent offers it. One without `@tool` is taken as a bare `@tool`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TurnlogError(f"A tool must be a function, not {function!r}.")
        self.function = function
        # A partial of a declared tool keeps its approval and its other options.
        declared = (getattr(layer, _OPTIONS, None) for layer in layers(function))
        self.options: Options = next(filter(None, declared), Options())
        inner = layers(function)[-1]
        self.name = self.options.name or name_of(function)
        if not _NAME.fullmatch(self.name):
            raise TurnlogError(
                f"The tool name {self.name!r} is not allowed: use 1 to 64 letters, digits, "
                "'_' or '-', with @tool(name=...)."
            )
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise TurnlogError(
                f"Tool {self.name} yields. Return a result, and use call.progress()."
            )
        signature = Signature(self.name, function)
        self.signature: Checker = signature
        description = self.options.description or signature.description
        self.spec = ToolSpec(self.name, description, signature.schema)
