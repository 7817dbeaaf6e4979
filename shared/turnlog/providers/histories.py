"""Reads the messages of a request, or of a file that a program saved, in each wire format."""

from typing import Any

from turnlog.core.events import Format
from turnlog.core.exchanges import BETWEEN, Answer, Content, Encoded, Exchange, Result
from turnlog.errors import Invalid
from turnlog.providers import open_reader
from turnlog.providers.values import Json, argument_text, mapping, mappings, string

_INSTRUCTING = ("system", "developer")
_TEXTS = ("text", "input_text", "output_text")
# Parts that show a message to be in another format than the one that it is read as.
_FOREIGN = {"anthropic": ("image_url",), "openai-chat": ("tool_use", "tool_result", "image")}


def key_of(format: Format) -> str:
    return "input" if format == "openai" else "messages"


def read_history(format: Format, messages: Any) -> list[Exchange]:
    """The last exchange has no answer, and may be empty. Raises Invalid, naming the message."""
    if format == "openai" and isinstance(messages, str | None):
        return [Exchange(said=Content(messages) if messages else None)]
    if not isinstance(messages, list):
        raise Invalid(f"`{key_of(format)}` is not a list of messages.")
    history = _History(format)
    read = {"anthropic": history.anthropic, "openai": history.item, "openai-chat": history.chat}
    for history.position, message in enumerate(messages):
        if not isinstance(message, dict):
            raise history.invalid("it is not an object")
        read[format](message)
    history.asking()
    return history.exchanges


class _History:
    def __init__(self, format: Format) -> None:
        self.format, self.position = format, 0
        self.exchanges = [Exchange()]

    @property
    def where(self) -> str:
        return f"Message {self.position + 1}"

    def invalid(self, cause: str) -> Invalid:
        return Invalid(f"{self.where}: {cause}.")

    def _unknown_role(self, role: Any) -> Invalid:
        if role is None:
            return self.invalid("it has no `role`")
        return self.invalid(f"the format {self.format} has no role {argument_text(role)[:40]!r}")

    def asking(self) -> Exchange:
        if self.exchanges[-1].answer:
            self.exchanges.append(Exchange())
        return self.exchanges[-1]

    def _answer(self, response: Json) -> Json:
        """The answer under way, which begins as `response`."""
        last = self.exchanges[-1]
        if last.answer is None:
            last.answer = Answer(self.where, self.position, self.format, response, open_reader)
        return last.answer.response

    def _say(self, parts: list[Json]) -> None:
        exchange, content = self.asking(), self._content(parts)
        if said := exchange.said:
            text = BETWEEN.join(filter(None, (said.text, content.text)))
            content = Content(text, said.encoded + content.encoded)
        exchange.said = content

    def _result(self, id: Any, value: Any, is_error: bool = False) -> None:
        if not isinstance(id, str):
            raise self.invalid("its tool result does not name its call")
        is_parts = isinstance(value, list) and all("type" in mapping(part) for part in value)
        content = self._content(value) if is_parts else Content(argument_text(value))
        self.asking().results.append(Result(self.where, id, content, is_error))

    def _parts(self, content: Any) -> list[Json]:
        if isinstance(content, str | None):
            return [{"type": "text", "text": content}] if content else []
        if not isinstance(content, list):
            raise self.invalid("its `content` is neither a text nor a list")
        parts = [{"type": "text", "text": p} if isinstance(p, str) else p for p in content]
        for part in parts:
            type = mapping(part).get("type")
            if not isinstance(type, str):
                raise self.invalid("a part of its `content` has no `type`")
            if type in _FOREIGN.get(self.format, ()):
                raise self.invalid(f"the format {self.format} has no part of the type {type!r}")
            if type in _TEXTS and not isinstance(part.get("text"), str):
                raise self.invalid("a text part of its `content` has no `text`")
        return parts

    def _content(self, parts: list[Json]) -> Content:
        texts, encoded = [], []
        for part in parts:
            type = string(part.get("type"))
            # Each format nests a file's fields in its own way.
            fields = part | mapping(part.get("source") or part.get(type))
            place = string(fields.get("url") or fields.get("image_url") or fields.get("file_data"))
            name = string(fields.get("filename") or fields.get("title")) or None
            if type in _TEXTS:
                texts.append(string(part.get("text")))
            elif fields.get("type") == "text":
                texts.append(string(fields.get("data")))
            elif fields.get("type") == "base64":
                encoded.append(Encoded(self.where, string(fields.get("data")), name))
            elif place.startswith("data:") or fields.get("file_data"):
                encoded.append(Encoded(self.where, place.rpartition(",")[2], name))
            else:
                # What lies elsewhere is never fetched.
                place = place or string(fields.get("file_url") or fields.get("file_id"))
                texts.append(f"[{type}: {place}]" if place else f"[{type}]")
        return Content(BETWEEN.join(filter(None, texts)), encoded)

    def anthropic(self, message: Json) -> None:
        role, parts = message.get("role"), self._parts(message.get("content"))
        if message.get("tool_calls"):
            raise self.invalid("the format anthropic has no `tool_calls`")
        if role == "assistant":
            self._answer({"type": "message", "content": []})["content"] += parts
        elif role == "user":
            results = [part for part in parts if part["type"] == "tool_result"]
            for part in results:
                failed = part.get("is_error") is True
                self._result(part.get("tool_use_id"), part.get("content"), failed)
            if len(results) < len(parts) or not parts:
                self._say([part for part in parts if part["type"] != "tool_result"])
        elif role not in _INSTRUCTING:
            raise self._unknown_role(role)

    def chat(self, message: Json) -> None:
        role = message.get("role")
        if role == "assistant":
            self._parts(message.get("content"))
            made = message.get("tool_calls") or []
            if not isinstance(made, list) or len(mappings(made)) != len(made):
                raise self.invalid("its `tool_calls` is not a list of objects")
            numbered = {"tool_calls": [call | {"index": n} for n, call in enumerate(made)]}
            self.asking()
            self._answer({"choices": [{"message": message | numbered, "finish_reason": "stop"}]})
        elif role == "user":
            self._say(self._parts(message.get("content")))
        elif role in ("tool", "function"):
            id = message.get("tool_call_id") if role == "tool" else ""
            self._result(id, message.get("content"))
        elif role not in _INSTRUCTING:
            raise self._unknown_role(role)

    def item(self, item: Json) -> None:
        type, role = string(item.get("type")) or "message", item.get("role")
        if type.endswith("_call_output"):
            self._result(item.get("call_id") or item.get("id"), item.get("output"))
        elif role == "user":
            self._say(self._parts(item.get("content")))
        elif role == "assistant" or type not in ("message", "item_reference"):
            whole = {"object": "response", "status": "completed", "output": []}
            self._answer(whole)["output"].append(item | {"type": type})
