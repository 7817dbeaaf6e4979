"""A request as the scripted provider received it."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

FormatName = Literal["anthropic", "openai", "openai-chat"]


@dataclass(frozen=True)
class Result:
    """A tool result with the call that it answers. Only Anthropic's format has `is_error`."""

    name: str
    args: Any
    content: str
    is_error: bool | None = None


@dataclass(eq=False)
class Request:
    format: FormatName
    raw: bytes = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: dict[str, Any] = field(default_factory=dict, repr=False)

    model: str = ""
    instructions: str = ""
    tools: dict[str, Any] = field(default_factory=dict)
    """Each tool's parameter schema, by name."""
    user_text: str = ""
    """The last text from the user."""
    results: list[Result] = field(default_factory=list)
    """The tool results since that text."""

    refused: str | None = None
    """Why the request was malformed, if it was."""
    closed: asyncio.Event = field(default_factory=asyncio.Event, repr=False)
    """Set if the client hangs up before the answer is over."""
    writes: list[bytes] = field(default_factory=list, repr=False)

    @property
    def streams(self) -> bool:
        return self.body.get("stream") is True

    @property
    def sent(self) -> bytes:
        """The body of the answer so far."""
        return b"".join(self.writes)
