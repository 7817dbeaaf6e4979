"""What a model was given at a turn, read from the requests as they were sent."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from turnlog.core.conversation import Conversation
from turnlog.core.items import Turn
from turnlog.core.request import last_request
from turnlog.errors import NotFound


def body(c: Conversation, turn: int) -> bytes:
    if not 0 <= turn < len(c.turns):
        raise NotFound(f"There is no turn {turn}. The last one is {len(c.turns) - 1}.")
    if c.turns[turn].request is None:
        raise NotFound(f"Turn {turn} has no request: only a model's turn has one.")
    return last_request(c.turns[: turn + 1]).body()


class Setup(NamedTuple):
    """A request without its history."""

    instructions: str = ""
    tools: list[dict[str, Any]] | None = None
    settings: dict[str, Any] | None = None


def setups(turns: Iterable[Turn]) -> Iterator[Setup]:
    """The setup in force at each turn. Only what a turn changed is parsed.

    A request may be another program's, or come from a file, so it can have any shape.
    """
    setup, opening = Setup(), ""
    fields: dict[str, Any] = {}
    for turn in turns:
        change = turn.request
        if change and (change.head or change.drop or not change.keep):
            if change.head:
                fields = _object(change.head + "]}")
            if change.drop or not change.keep:
                opening = "" if change.keep else _opening(change.add)
            given = _text(fields.get("system") or fields.get("instructions"))
            apart = ("system", "instructions", "tools", "messages", "input")
            settings = {name: value for name, value in fields.items() if name not in apart}
            setup = Setup(given or opening, _objects(fields.get("tools")), settings)
        yield setup


def _opening(messages: tuple[str, ...]) -> str:
    """Chat Completions has the instructions as its first message."""
    first = _object(messages[0]) if messages else {}
    return _text(first.get("content")) if first.get("role") in ("system", "developer") else ""


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(str(part.get("text", "")) for part in _objects(content))
    return str(content or "")


def _object(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError):
        return {}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
