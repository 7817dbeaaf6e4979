"""What a request is made from, and the rules that hold in every format."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2s
from typing import Any

from turnlog.core.events import Format
from turnlog.core.history import Entry, ToolSpec
from turnlog.core.items import Call, Turn
from turnlog.providers.values import Json

# Providers refuse empty messages, and most refuse a request that ends with the model's own words.
NO_TEXT = "(empty message)"
NO_OUTPUT = "(no output)"
GO_ON = "Continue."

_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")


def has_text(text: str) -> bool:
    return bool(text) and not text.isspace()


def text_or(text: str, stand_in: str) -> str:
    return text if has_text(text) else stand_in


def tool_name(call: Call, limit: int = 64) -> str:
    """The call's name as providers allow it, whatever the model invented."""
    return _NOT_IN_NAME.sub("_", call.name)[:limit]


@dataclass(slots=True)
class Prompt:
    format: Format
    model: str
    instructions: str
    tools: Sequence[ToolSpec]
    history: list[Entry]
    settings: Mapping[str, Any]
    thinking: bool
    _ids: set[str] = field(default_factory=set)

    def made(self, turn: Turn) -> bool:
        """Whether this model made the turn. No other is given its signed or opaque parts."""
        return turn.model == self.model and turn.format == self.format

    def call_id(self, call: Call, usable: object) -> str:
        """An id that is unique in the request. It depends only on the calls before it."""
        id = call.provider_id if usable else ""
        while not id or id in self._ids:
            # Nine letters or digits suit every provider, Mistral included.
            id = blake2s(f"{call.id} {id}".encode()).hexdigest()[:9]
        self._ids.add(id)
        return id

    def fields(self, defaults: Json, tools: list[Json]) -> Json:
        """The body without its messages. A setting of None removes a default."""
        fields = {"model": self.model, **defaults, **self.settings}
        fields |= {"model": self.model, "stream": True}
        fields["tools"] = [*tools, *(self.settings.get("tools") or ())] or None
        if not fields["tools"]:
            fields["tool_choice"] = fields["parallel_tool_calls"] = None
        # The messages must come last.
        fields["messages"] = fields["input"] = None
        return {name: value for name, value in fields.items() if value is not None}
