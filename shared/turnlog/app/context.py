"""What a tool is told about its call."""

from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass, field
from typing import Any

from turnlog.core import view
from turnlog.core.events import User


class _Done:
    def __await__(self) -> Generator[None, None, None]:
        yield from ()


@dataclass(kw_only=True)
class CallContext:
    """A tool gets one by having a parameter of this type. The model never sees that parameter."""

    id: str
    conversation: str
    # The caller, as recorded with the message.
    user: User
    # The same on every attempt of this call, and on no other call.
    idempotency_key: str
    attempt: int = 1
    # What the agent's lifespan yielded.
    deps: Any = None
    # The decision that let the call run, if it needed one.
    approval: view.Approval | None = None
    # Becomes true when the call is stopped or times out. A plain `def` can check it and return.
    cancelled: bool = False
    on_progress: Callable[[Any], object] | None = field(default=None, repr=False)

    def progress(self, value: Any) -> Awaitable[None]:
        """Show `value` on the running card. It returns at once, and awaiting it is optional."""
        if self.on_progress:
            self.on_progress(value)
        return _Done()
