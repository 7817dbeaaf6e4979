"""The rules for a history that all formats have in common."""

import json
from collections.abc import Iterator
from typing import Any, NoReturn

from turnlog.errors import Refusal
from turnlog.testing.request import Request, Result

Json = dict[str, Any]

_DISPLAY_STATE = {"state", "history", "args_text", "executor", "provider_id", "approval"}


class History:
    """Reads one request's history in order, fills in the request, and raises Refusal."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.started = False
        self.ids: set[str] = set()
        self.unanswered: dict[str, tuple[str, Any]] = {}
        self.thoughts: list[tuple[str, str, str]] = []

    def instruct(self, texts: list[str]) -> None:
        self.request.instructions = "\n".join(filter(None, [self.request.instructions, *texts]))

    def speak(self, where: str, role: str) -> None:
        if not self.started and role != "user":
            raise Refusal(f"{where}: the first message must be the user's")
        self.started = True

    def user(self, where: str, texts: list[str]) -> None:
        self.require_results(where)
        if texts:
            self.request.user_text = texts[-1]
            self.request.results = []

    def call(self, where: str, id: str, name: str, args: Any) -> None:
        if not id or not name:
            raise Refusal(f"{where}: a call needs an id and a name")
        if id in self.ids:
            raise Refusal(f"{where}: duplicate call id {id!r}")
        self.ids.add(id)
        self.unanswered[id] = (name, args)

    def result(self, where: str, id: str, texts: list[str], is_error: bool | None = None) -> None:
        if id not in self.unanswered:
            kind = "duplicate" if id in self.ids else "stray"
            raise Refusal(f"{where}: {kind} result: no call {id!r} is waiting for one")
        self.request.results.append(Result(*self.unanswered.pop(id), "\n".join(texts), is_error))

    def require_results(self, where: str) -> None:
        if self.unanswered:
            ids = ", ".join(self.unanswered)
            raise Refusal(f"{where}: results must come first, and there is no result for {ids}")

    def end(self, where: str) -> None:
        if not self.started:
            raise Refusal(f"{where}: at least one message from the user is required")
        self.require_results(where)


def objects(where: str, value: Any) -> Iterator[tuple[str, Json]]:
    """The objects of a list, each with its path."""
    if not isinstance(value, list):
        raise Refusal(f"{where}: must be a list")
    for position, item in enumerate(value):
        if not isinstance(item, dict):
            raise Refusal(f"{where}.{position}: must be an object")
        yield f"{where}.{position}", item


def require(where: str, item: Json, /, **kinds: type | tuple[type, ...]) -> None:
    for name, kind in kinds.items():
        if name not in item:
            raise Refusal(f"{where}.{name}: field required")
        if not isinstance(item[name], kind):
            raise Refusal(f"{where}.{name}: wrong type {type(item[name]).__name__}")


def only(where: str, item: Json, optional: str, /, **kinds: type | tuple[type, ...]) -> None:
    """Require the fields in `kinds`, and allow no others but `type` and those in `optional`."""
    _refuse_fields(where, item.keys() - {"type", *optional.split(), *kinds})
    require(where, item, **kinds)


def opaque(where: str, item: Json) -> None:
    """Media and the provider's own tools have too many shapes to list."""
    _refuse_fields(where, item.keys() & _DISPLAY_STATE)


def _refuse_fields(where: str, names: set[str]) -> None:
    if names:
        raise Refusal(f"{where}.{min(names)}: unknown field")


def texts(where: str, content: Any, kinds: dict[str, str | None]) -> list[str]:
    """The texts of a string or of a list of parts.

    `kinds` gives each allowed type of text part its optional fields, and other types None.
    """
    if isinstance(content, str):
        return [content] if content else []
    found = []
    for at, part in objects(where, content):
        require(at, part, type=str)
        if part["type"] not in kinds:
            raise Refusal(f"{at}.type: {part['type']!r} is not allowed here")
        if (optional := kinds[part["type"]]) is None:
            opaque(at, part)
            continue
        only(at, part, optional, text=str)
        if not part["text"]:
            raise Refusal(f"{at}: text must not be empty")
        found.append(part["text"])
    return found


def arguments(where: str, text: str) -> Any:
    try:
        return json.loads(text, parse_constant=_not_json)
    except ValueError as error:
        raise Refusal(f"{where}.arguments: must hold valid JSON: {error}") from None


def _not_json(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")
