"""Anthropic Messages."""

import re

from turnlog.errors import Refusal
from turnlog.testing.formats.history import History, Json, objects, only, opaque, require, texts
from turnlog.testing.formats.wire import Wire, frame
from turnlog.testing.script import Call, ErrorFrame, HttpError, Text, Thinking
from turnlog.testing.steps import Streamed

_TOOL_ID = re.compile(r"[A-Za-z0-9_-]+")
_OPAQUE = re.compile(
    r"\w+_tool_(use|result)|image|document|search_result|container_upload|compaction|fallback"
)
_PARTS = {
    "text": "cache_control citations",
    **dict.fromkeys(["image", "document", "search_result", "tool_reference"]),
}
_STOPS = {"length": "max_tokens", "refusal": "refusal", "pause": "pause_turn"}
_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Messages(Wire):
    name = "anthropic"
    path = "/v1/messages"
    ping = frame({"type": "ping"})
    can_pause = True

    @staticmethod
    def read(history: History, body: Json) -> None:
        require("body", body, messages=list, max_tokens=int)
        history.instruct(texts("system", body.get("system", ""), _PARTS))
        for where, tool in objects("tools", body.get("tools", [])):
            history.request.tools[str(tool.get("name", where))] = tool.get("input_schema")
        previous = None
        for where, message in objects("messages", body["messages"]):
            only(where, message, "", role=str, content=(str, list))
            role, content = message["role"], message["content"]
            if role not in ("user", "assistant"):
                raise Refusal(f"{where}.role: must be user or assistant")
            history.speak(where, role)
            if not content:
                raise Refusal(f"{where}: content must not be empty")
            # Neighbouring messages of one role count as one.
            if role == "assistant" and previous == "user":
                history.require_results(where)
            previous = role
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            for at, block in objects(f"{where}.content", blocks):
                _read_block(history, at, role, block)
        history.end("messages")

    @staticmethod
    def error(error: HttpError | ErrorFrame) -> Json:
        usual = "api_error" if error.status >= 500 else "invalid_request_error"
        kind = _ERRORS.get(error.status, usual)
        return {"type": "error", "error": {"type": kind, "message": error.message}}

    def start(self) -> bytes:
        message: Json = {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self.request.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": self.input_tokens, "output_tokens": 1},
        }
        return frame({"type": "message_start", "message": message})

    def open(self, streamed: Streamed) -> bytes:
        block: Json
        match streamed.block:
            case Text():
                block = {"type": "text", "text": ""}
            case Thinking(redacted=True):
                block = {"type": "redacted_thinking", "data": self.signature(streamed)}
            case Thinking():
                block = {"type": "thinking", "thinking": "", "signature": ""}
            case Call(name=name, id=id):
                id = id or self.make_id("toolu", streamed)
                block = {"type": "tool_use", "id": id, "name": name, "input": {}}
        return _block_event("start", streamed, content_block=block)

    def delta(self, streamed: Streamed, text: str) -> bytes:
        match streamed.block:
            case Text():
                delta = {"type": "text_delta", "text": text}
            case Thinking():
                delta = {"type": "thinking_delta", "thinking": text}
            case Call():
                delta = {"type": "input_json_delta", "partial_json": text}
        return _block_event("delta", streamed, delta=delta)

    def close(self, streamed: Streamed) -> bytes:
        stop = _block_event("stop", streamed)
        match streamed.block:
            case Call() if streamed.cut_off:
                return b""
            case Thinking(redacted=False):
                delta = {"type": "signature_delta", "signature": self.signature(streamed)}
                return _block_event("delta", streamed, delta=delta) + stop
        return stop

    def finish(self) -> bytes:
        reason = _STOPS.get(self.stop, "tool_use" if self.has_calls else "end_turn")
        delta = {
            "type": "message_delta",
            "delta": {"stop_reason": reason, "stop_sequence": None},
            "usage": {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens},
        }
        return frame(delta) + frame({"type": "message_stop"})

    def fail(self, error: ErrorFrame) -> bytes:
        return frame(self.error(error))


def _block_event(kind: str, streamed: Streamed, **fields: Json) -> bytes:
    return frame({"type": f"content_block_{kind}", "index": streamed.index, **fields})


def _read_block(history: History, where: str, role: str, block: Json) -> None:
    require(where, block, type=str)
    said = []
    match role, block["type"]:
        case "user", "tool_result":
            only(where, block, "content is_error cache_control toolset_name", tool_use_id=str)
            content = texts(f"{where}.content", block.get("content", ""), _PARTS)
            history.result(where, block["tool_use_id"], content, bool(block.get("is_error")))
            return
        case _, "text":
            only(where, block, "cache_control citations", text=str)
            if not block["text"].strip():
                raise Refusal(f"{where}: text must not be empty or only white space")
            said.append(block["text"])
        case "assistant", "tool_use":
            only(where, block, "cache_control caller toolset_name", id=str, name=str, input=dict)
            if not _TOOL_ID.fullmatch(block["id"]):
                raise Refusal(f"{where}.id: must match {_TOOL_ID.pattern}")
            history.call(where, block["id"], block["name"], block["input"])
        case "assistant", "thinking":
            only(where, block, "", thinking=str, signature=str)
            history.thoughts.append((where, block["thinking"], block["signature"]))
        case "assistant", "redacted_thinking":
            only(where, block, "", data=str)
            history.thoughts.append((where, "", block["data"]))
        case _, kind if _OPAQUE.fullmatch(kind):
            opaque(where, block)
        case _, kind:
            raise Refusal(f"{where}.type: {kind!r} is not allowed in a message of the {role}")
    if role == "user":
        history.user(where, said)
