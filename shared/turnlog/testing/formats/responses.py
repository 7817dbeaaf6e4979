"""OpenAI Responses."""

import re
import time
from typing import Any

from turnlog.errors import Refusal
from turnlog.testing.formats.history import (
    History,
    Json,
    arguments,
    objects,
    only,
    opaque,
    require,
    texts,
)
from turnlog.testing.formats.wire import Wire, frame
from turnlog.testing.request import Request
from turnlog.testing.script import Call, ErrorFrame, Reply, Text, Thinking
from turnlog.testing.steps import Step, Streamed

_MAX_CALL_ID = 64
# Ends the id of an item that followed reasoning, so that the pair can be checked with no state.
_AFTER_REASONING = "_rs"
_OPAQUE = re.compile(r"\w+_(call|output)|mcp_\w+|compaction|item_reference")
_INPUT = {"input_text": "prompt_cache_breakpoint", "input_image": None, "input_file": None}
_OUTPUT = {"output_text": "annotations logprobs", "refusal": None}


class Responses(Wire):
    name = "openai"
    path = "/v1/responses"

    def __init__(self, request: Request, reply: Reply, steps: list[Step]) -> None:
        super().__init__(request, reply, steps)
        self.created_at = int(time.time())
        self.sequence = -1

    @staticmethod
    def read(history: History, body: Json) -> None:
        require("body", body, input=(str, list))
        history.instruct(texts("instructions", body.get("instructions") or "", _INPUT))
        for _, tool in objects("tools", body.get("tools", [])):
            history.request.tools[str(tool.get("name", tool.get("type")))] = tool.get("parameters")
        items = body["input"]
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        if body.get("previous_response_id"):
            # The provider would hold the calls that these results are for.
            history.speak("input", "user")
            for where, item in objects("input", items):
                if item.get("type") == "function_call_output":
                    history.call(where, str(item.get("call_id")), "unknown", {})
        reasoning = None
        for where, item in objects("input", items):
            from_model = _read_item(history, where, item)
            if reasoning and not from_model:
                break
            if str(item.get("id")).endswith(_AFTER_REASONING) and not reasoning:
                raise Refusal(f"{where}: {item['id']} was sent without its reasoning item")
            reasoning = where if item.get("type") == "reasoning" else None
        if reasoning:
            raise Refusal(f"{reasoning}: reasoning was sent without the item that followed it")
        history.end("input")

    def start(self) -> bytes:
        response = self._response("in_progress")
        return self._event("created", response=response) + self._event(
            "in_progress", response=response
        )

    def open(self, streamed: Streamed) -> bytes:
        item = self._item(streamed, done=False)
        added = self._event("output_item.added", output_index=streamed.index, item=item)
        return added + self._part_event(streamed, "added", "")

    def delta(self, streamed: Streamed, text: str) -> bytes:
        return self._text_event(streamed, "delta", text)

    def close(self, streamed: Streamed) -> bytes:
        item = self._item(streamed, done=True)
        return (
            self._text_event(streamed, "done", streamed.text)
            + self._part_event(streamed, "done", streamed.text)
            + self._event("output_item.done", output_index=streamed.index, item=item)
        )

    def finish(self) -> bytes:
        reason = "max_output_tokens" if self.stop == "length" else None
        if self.stop == "refusal" and not any(isinstance(s.block, Text) for s in self.blocks):
            reason = "content_filter"
        status = "incomplete" if reason else "completed"
        response = self._response(status) | {
            "incomplete_details": {"reason": reason} if reason else None,
            "output": [self._item(streamed, done=True) for streamed in self.blocks],
            "usage": {
                "input_tokens": self.input_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": self.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": self.input_tokens + self.output_tokens,
            },
        }
        return self._event(status, response=response)

    def fail(self, error: ErrorFrame) -> bytes:
        details = self.error(error)["error"]
        details["code"] = details["code"] or details["type"]
        self.sequence += 1
        first = frame({"type": "error", "sequence_number": self.sequence, "error": details})
        cause = {"code": details["code"], "message": error.message}
        return first + self._event("failed", response=self._response("failed") | {"error": cause})

    def _event(self, kind: str, **fields: Any) -> bytes:
        self.sequence += 1
        return frame({"type": f"response.{kind}", "sequence_number": self.sequence, **fields})

    def _response(self, status: str) -> Json:
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created_at,
            "model": self.request.model,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": [],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": self.request.body.get("tools", []),
            "usage": None,
        }

    def _item_id(self, streamed: Streamed) -> str:
        prefix = {Text: "msg", Thinking: "rs", Call: "fc"}[type(streamed.block)]
        follows = streamed.index and isinstance(self.blocks[streamed.index - 1].block, Thinking)
        return self.make_id(prefix, streamed) + (_AFTER_REASONING if follows else "")

    def _item(self, streamed: Streamed, done: bool) -> Json:
        status = "in_progress" if not done else "incomplete" if streamed.cut_off else "completed"
        parts = [self._part(streamed, streamed.text)] if done else []
        item: Json
        match streamed.block:
            case Text():
                item = {"type": "message", "role": "assistant", "status": status, "content": parts}
            case Thinking(redacted=redacted):
                # As with the real provider, only the finished item's value may be sent back.
                sealed = self.signature(streamed) if done else "unfinished"
                summary = [] if redacted else parts
                item = {"type": "reasoning", "summary": summary, "encrypted_content": sealed}
            case Call(name=name, id=id):
                item = {
                    "type": "function_call",
                    "status": status,
                    "call_id": id or self.make_id("call", streamed),
                    "name": name,
                    "arguments": streamed.text if done else "",
                }
        return {"id": self._item_id(streamed), **item}

    def _part(self, streamed: Streamed, text: str) -> Json:
        if isinstance(streamed.block, Thinking):
            return {"type": "summary_text", "text": text}
        if self.stop == "refusal":
            return {"type": "refusal", "refusal": text}
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}

    def _item_event(self, streamed: Streamed, kind: str, **fields: Any) -> bytes:
        id = self._item_id(streamed)
        return self._event(kind, item_id=id, output_index=streamed.index, **fields)

    def _part_event(self, streamed: Streamed, phase: str, text: str) -> bytes:
        match streamed.block:
            case Text():
                kind, place = "content_part", "content_index"
            case Thinking(redacted=False):
                kind, place = "reasoning_summary_part", "summary_index"
            case _:
                return b""
        part = self._part(streamed, text)
        return self._item_event(streamed, f"{kind}.{phase}", part=part, **{place: 0})

    def _text_event(self, streamed: Streamed, phase: str, text: str) -> bytes:
        fields: Json
        match streamed.block:
            case Text() if self.stop == "refusal":
                kind, key, fields = "refusal", "refusal", {"content_index": 0}
            case Text():
                kind, key, fields = "output_text", "text", {"content_index": 0, "logprobs": []}
            case Thinking(redacted=False):
                kind, key, fields = "reasoning_summary_text", "text", {"summary_index": 0}
            case Call():
                kind, key, fields = "function_call_arguments", "arguments", {}
            case _:
                return b""
        fields["delta" if phase == "delta" else key] = text
        return self._item_event(streamed, f"{kind}.{phase}", **fields)


def _read_item(history: History, where: str, item: Json) -> bool:
    """Returns whether the item is one that a model wrote."""
    match item.get("type", "message"):
        case "message":
            return _read_message(history, where, item)
        case "function_call_output":
            only(where, item, "id status caller name namespace", call_id=str, output=(str, list))
            history.result(where, item["call_id"], texts(f"{where}.output", item["output"], _INPUT))
            return False
        case "function_call":
            optional = "id status caller namespace async"
            only(where, item, optional, call_id=str, name=str, arguments=str)
            if len(item["call_id"]) > _MAX_CALL_ID:
                raise Refusal(f"{where}.call_id: longer than {_MAX_CALL_ID} characters")
            history.call(where, item["call_id"], item["name"], arguments(where, item["arguments"]))
        case "reasoning":
            only(where, item, "id status content encrypted_content", summary=list)
            # Compatible servers return plain reasoning in `content`, and sign nothing.
            if item.get("encrypted_content") or not item.get("content"):
                require(where, item, encrypted_content=str)
                summary = objects(f"{where}.summary", item["summary"])
                text = "".join(str(part.get("text")) for _, part in summary)
                history.thoughts.append((where, text, item["encrypted_content"]))
        case str(kind) if _OPAQUE.fullmatch(kind):
            opaque(where, item)
        case kind:
            raise Refusal(f"{where}.type: {kind!r} is not a type of item")
    history.speak(where, "assistant")
    return True


def _read_message(history: History, where: str, item: Json) -> bool:
    only(where, item, "id status phase", role=str, content=(str, list))
    role: str = item["role"]
    if role not in ("system", "developer", "user", "assistant"):
        raise Refusal(f"{where}.role: {role!r} is not a role")
    if not item["content"]:
        raise Refusal(f"{where}: content must not be empty")
    said = texts(f"{where}.content", item["content"], _OUTPUT if role == "assistant" else _INPUT)
    if role in ("system", "developer"):
        history.instruct(said)
    else:
        history.speak(where, role)
    if role == "user":
        history.user(where, said)
    return role == "assistant"
