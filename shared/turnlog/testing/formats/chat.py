"""Chat Completions. Thinking is sent and signed in OpenRouter's way."""

import time

from turnlog.errors import Refusal
from turnlog.testing.formats.history import History, Json, arguments, objects, only, require, texts
from turnlog.testing.formats.wire import Wire, frame
from turnlog.testing.request import Request
from turnlog.testing.script import Call, ErrorFrame, Reply, Text, Thinking
from turnlog.testing.steps import Step, Streamed

_PARTS = {
    "text": "cache_control prompt_cache_breakpoint",
    **dict.fromkeys(["image_url", "input_audio", "file", "refusal", "thinking"]),
}
_ASSISTANT = (
    "content name refusal audio tool_calls reasoning reasoning_content reasoning_details"
    " extra_content"
)


class Chat(Wire):
    name = "openai-chat"
    path = "/v1/chat/completions"

    def __init__(self, request: Request, reply: Reply, steps: list[Step]) -> None:
        super().__init__(request, reply, steps)
        self.created = int(time.time())
        # Calls and thoughts are each numbered among their own kind.
        self.numbers: dict[int, int] = {}
        for kind in (Call, Thinking):
            blocks = [streamed for streamed in self.blocks if isinstance(streamed.block, kind)]
            self.numbers |= {streamed.index: number for number, streamed in enumerate(blocks)}

    @staticmethod
    def read(history: History, body: Json) -> None:
        require("body", body, messages=list)
        for where, tool in objects("tools", body.get("tools", [])):
            require(where, tool, function=dict)
            require(f"{where}.function", tool["function"], name=str)
            history.request.tools[tool["function"]["name"]] = tool["function"].get("parameters")
        for where, message in objects("messages", body["messages"]):
            _read_message(history, where, message)
        history.end("messages")

    def start(self) -> bytes:
        return self._choice({"role": "assistant", "content": ""})

    def open(self, streamed: Streamed) -> bytes:
        if not isinstance(call := streamed.block, Call):
            return b""
        announcement = {
            "index": self.numbers[streamed.index],
            "id": call.id or self.make_id("call", streamed),
            "type": "function",
            "function": {"name": call.name, "arguments": ""},
        }
        return self._choice({"tool_calls": [announcement]})

    def delta(self, streamed: Streamed, text: str) -> bytes:
        if isinstance(streamed.block, Text):
            return self._choice({"refusal" if self.stop == "refusal" else "content": text})
        index = self.numbers[streamed.index]
        if isinstance(streamed.block, Call):
            return self._choice({"tool_calls": [{"index": index, "function": {"arguments": text}}]})
        detail = {"type": "reasoning.text", "index": index, "text": text}
        return self._choice({"reasoning": text, "reasoning_details": [detail]})

    def close(self, streamed: Streamed) -> bytes:
        if not isinstance(streamed.block, Thinking):
            return b""
        detail: Json = {"index": self.numbers[streamed.index], "format": "unknown"}
        if streamed.block.redacted:
            detail |= {"type": "reasoning.encrypted", "data": self.signature(streamed)}
        else:
            detail |= {"type": "reasoning.text", "signature": self.signature(streamed)}
        return self._choice({"reasoning_details": [detail]})

    def finish(self) -> bytes:
        reason = "length" if self.stop == "length" else "tool_calls" if self.has_calls else "stop"
        if self.stop == "refusal":
            explained = any(isinstance(streamed.block, Text) for streamed in self.blocks)
            reason = "stop" if explained else "content_filter"
        frames = self._choice({}, reason)
        options = self.request.body.get("stream_options")
        if not self.request.streams or (isinstance(options, dict) and options.get("include_usage")):
            usage = {
                "prompt_tokens": self.input_tokens,
                "completion_tokens": self.output_tokens,
                "total_tokens": self.input_tokens + self.output_tokens,
            }
            frames += self._chunk({"choices": [], "usage": usage})
        return frames + b"data: [DONE]\n\n"

    def fail(self, error: ErrorFrame) -> bytes:
        return frame(self.error(error), named=False)

    def _choice(self, delta: Json, reason: str | None = None) -> bytes:
        return self._chunk({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

    def _chunk(self, fields: Json) -> bytes:
        head = {
            "id": f"chatcmpl-{self.id}",
            "object": "chat.completion.chunk",
            "created": self.created,
            "model": self.request.model,
        }
        return frame(head | fields, named=False)


def _read_message(history: History, where: str, message: Json) -> None:
    said = texts(f"{where}.content", message.get("content") or "", _PARTS)
    match role := message.get("role"):
        case "tool":
            only(where, message, "name", role=str, content=(str, list), tool_call_id=str)
            history.result(where, message["tool_call_id"], said)
            return
        case "system" | "developer":
            only(where, message, "name", role=str, content=(str, list))
            history.require_results(where)
            history.instruct(said)
        case "user":
            only(where, message, "name", role=str, content=(str, list))
            history.speak(where, "user")
            history.user(where, said)
        case "assistant":
            _read_assistant(history, where, message)
        case _:
            raise Refusal(f"{where}.role: {role!r} is not a role")
    if not any(message.get(name) for name in ("content", "tool_calls", "refusal")):
        raise Refusal(f"{where}: content must not be empty")


def _read_assistant(history: History, where: str, message: Json) -> None:
    only(where, message, _ASSISTANT, role=str)
    history.speak(where, "assistant")
    history.require_results(where)
    # Compatible servers use the same call ids again in later turns.
    history.ids.clear()
    if message.get("tool_calls") == []:
        raise Refusal(f"{where}.tool_calls: must not be empty")
    for at, call in objects(f"{where}.tool_calls", message.get("tool_calls") or []):
        only(at, call, "extra_content", id=str, type=str, function=dict)
        function = call["function"]
        only(f"{at}.function", function, "", name=str, arguments=str)
        args = arguments(f"{at}.function", function["arguments"])
        history.call(at, call["id"], function["name"], args)
    for at, detail in objects(f"{where}.reasoning_details", message.get("reasoning_details") or []):
        only(at, detail, "id index format text summary signature data")
        if detail.get("type") != "reasoning.summary":
            signature = detail.get("signature") or detail.get("data") or ""
            history.thoughts.append((at, str(detail.get("text") or ""), str(signature)))
