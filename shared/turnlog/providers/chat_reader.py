"""Reads Chat Completions, from OpenAI and from the servers that imitate it.

A turn has at most one text block and one thinking block, whose `type` is the field it came in.
Blocks are numbered by their first fragment. `[DONE]` or the connection's end closes the turn, as
usage, errors and even calls can follow a `finish_reason`.
"""

from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from turnlog.core import jsontext
from turnlog.core.assembly import Assembly, Ending
from turnlog.core.events import REFUSALS, Usage
from turnlog.core.items import Block, Call
from turnlog.providers.chat_reasoning import Details
from turnlog.providers.reader import FrameReader
from turnlog.providers.values import (
    Garbled,
    Json,
    argument_text,
    count,
    fragment,
    index_of,
    mapping,
    mappings,
    plain,
    string,
)

_Blank = Literal[""] | None


class _Function(Struct, gc=False):
    arguments: str
    name: _Blank = None


class _CallDelta(Struct, gc=False):
    index: int
    function: _Function
    id: _Blank = None
    extra_content: None = None


class _Delta(Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_CallDelta] | None = None
    reasoning_details: tuple[()] | None = None
    refusal: _Blank = None
    function_call: None = None


class _Choice(Struct, gc=False):
    delta: _Delta
    index: Literal[0] = 0
    finish_reason: _Blank = None
    error: None = None


class _Chunk(Struct, gc=False):
    choices: tuple[_Choice]
    usage: None = None
    error: None = None


class _Twin(NamedTuple):
    """A second announcement of `call`. Its arguments will show whether it is a call of its own."""

    call: Call
    arguments: bytearray


_decode = msgspec.json.Decoder(_Chunk).decode
_CUT_OFF = {"length", "model_length", "max_tokens", "max_output_tokens"}
_BROKEN = {"error", "abort", "network_error", "insufficient_system_resource"}
_COMPLETE = Ending(status="complete")


class ChatReader(FrameReader):
    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly)
        self._text: Block | None = None
        self._thinking: Block | None = None
        # By the fragments' own index. None holds the latest, for fragments that have no index.
        self._slots: dict[int | None, Call | _Twin] = {}
        self._ids: dict[str, Call] = {}
        self._twins: list[_Twin] = []
        self._details = Details()

    def delta(self, data: bytes) -> tuple[Block, str] | None:
        delta = _decode(data).choices[0].delta
        thought, calls = delta.reasoning_content or delta.reasoning, delta.tool_calls
        if calls:
            call = self._slots.get(calls[0].index)
            alone = len(calls) == 1 and not (thought or delta.content)
            return (call, calls[0].function.arguments) if alone and type(call) is Call else None
        if thought:
            block = None if delta.content else self._thinking
            return None if block is None else (block, thought)
        return None if self._text is None else (self._text, delta.content or "")

    def handle(self, kind: str, event: Json) -> None:
        self.handle_late(kind, event)
        if kind == "error" or event.get("object") == "error":
            self.fail(event.get("error") or event)
            return
        for choice in mappings(event.get("choices")):
            if choice.get("index") not in (0, None):
                continue
            self._count(choice.get("usage"))
            # A server that cannot stream sends its whole message at once.
            whole = "delta" not in choice and not self.assembly.blocks
            self._apply(mapping(choice.get("message" if whole else "delta")))
            if reason := string(choice.get("finish_reason")):
                self._finish(reason, string(choice.get("native_finish_reason")))
            if choice.get("error") or reason in _BROKEN:
                self.fail(choice.get("error") or f"The finish reason is {reason}.")
                return

    def handle_late(self, kind: str, event: Json) -> None:
        self._count(event.get("usage") or mapping(event.get("x_groq")).get("usage"))

    def handle_done(self) -> None:
        if not self.over:
            self._finish(None, "")
            self.end(self.outcome)

    def close(self) -> None:
        super().close()
        if details := self._details.stored(self._thinking.read() if self._thinking else ""):
            self.assembly.turn.native = {"reasoning_details": details}

    def _count(self, value: Any) -> None:
        if usage := mapping(value):
            cache = mapping(usage.get("prompt_tokens_details"))
            self.usage = Usage(
                count(usage.get("prompt_tokens")),
                count(usage.get("completion_tokens")),
                count(cache.get("cached_tokens", usage.get("prompt_cache_hit_tokens"))),
                count(cache.get("cache_write_tokens")),
                count(mapping(usage.get("completion_tokens_details")).get("reasoning_tokens")),
            )

    def _finish(self, reason: str | None, native: str) -> None:
        self.stop_reason = reason or self.stop_reason
        self._settle_twins()
        self.finish_all()
        # OpenRouter calls a cut-off call `tool_calls`, and only its native reason tells.
        said = {reason, native.lower()}
        if said & _CUT_OFF:
            self.outcome = Ending(status="truncated")
        elif said & REFUSALS:
            self.outcome = Ending(status="complete", runnable=False)
        elif self.outcome.status == "failed":
            self.outcome = _COMPLETE
        for block in self.assembly.blocks.values():
            block.closed = self.outcome.status == "complete"

    def _apply(self, delta: Json) -> None:
        field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        thought = delta[field] if isinstance(delta.get(field), str) else ""
        self._think(field, thought)
        for detail in mappings(delta.get("reasoning_details")):
            self._details.add(detail)
            # Details repeat the reasoning, except from servers that send nothing else.
            text = detail.get("text") or detail.get("summary")
            alone = self._thinking is None or self._thinking.type == "reasoning_details"
            if alone and isinstance(text, str):
                self._think("reasoning_details", text)
        content = delta.get("content")
        for part in content if isinstance(content, list) else (content,):
            if not isinstance(part, dict):
                self._say(fragment(part))
            elif part.get("type") == "text":
                self._say(fragment(part.get("text")))
            elif part.get("type") == "thinking":
                inner = part.get("thinking")
                for piece in mappings(inner) if isinstance(inner, list) else [{"text": inner}]:
                    self._think("thinking", fragment(piece.get("text")))
        self._say(fragment(delta.get("refusal")))
        calls = delta.get("tool_calls") or []
        if not isinstance(calls, list) or len(mappings(calls)) != len(calls):
            raise Garbled("tool_calls is not a list of objects")
        if not calls and delta.get("function_call"):
            calls = [{"function": delta["function_call"]}]
        for call in calls:
            self._extend_call(call)

    def _say(self, text: str) -> None:
        if text:
            self._text = self._text or self.assembly.open(self.free_index(), "text", "text")
            self.add(self._text, text)

    def _think(self, field: str, text: str) -> None:
        if text:
            if self._thinking is None:
                self._thinking = self.assembly.open(self.free_index(), "thinking", field)
            self.add(self._thinking, text)

    def _extend_call(self, part: Json) -> None:
        function = mapping(part.get("function") or part.get("custom"))
        index = None if part.get("index") is None else index_of(part["index"])
        id, name = string(part.get("id")), string(function.get("name"))
        text = argument_text(function.get("arguments", function.get("input")))
        target = self._place(index, id, name, text)
        if target is None:
            return
        self._slots[index] = target
        if id or name:
            self._slots[None] = target
        if isinstance(target, _Twin):
            target.arguments.extend(text.encode(errors="surrogatepass"))
            return
        self.assembly.rename(target, target.name or name, target.provider_id or id)
        if id:
            self._ids.setdefault(id, target)
        if part.get("extra_content"):
            target.native = {"extra_content": plain(part["extra_content"])}
        self.add(target, text)

    def _place(self, index: int | None, id: str, name: str, text: str) -> Call | _Twin | None:
        """Where a fragment goes. Servers repeat, reuse and leave out both indexes and ids."""
        target, same_id = self._slots.get(index), self._ids.get(id)
        call = target.call if isinstance(target, _Twin) else target
        if index is None and same_id and same_id is not call:
            target = call = same_id
        if call is not None:
            other_id = id and call.provider_id not in ("", id)
            if not (name and call.name and (other_id or name != call.name)):
                if name and text[:1] in ("", "{") and _is_whole(target or call):
                    if not id or index is None or target is not call:
                        return self._twin(call)
                    self.expect_echo(call)
                return target
            if not other_id and not _is_whole(call) and call.growth.buffer:
                raise Garbled("a call changes its name in the middle of its arguments")
        if same_id and name in ("", same_id.name):
            return self._twin(same_id)
        if id or name or text:
            return self._open_call(name, id)
        return None

    def _open_call(self, name: str, id: str) -> Call:
        call = self.assembly.open_call(self.free_index(), "function", name, id, "dispatcher")
        assert isinstance(call, Call)
        return call

    def _twin(self, call: Call) -> _Twin:
        self._twins.append(_Twin(call, bytearray()))
        return self._twins[-1]

    def _settle_twins(self) -> None:
        settled: dict[int, Call] = {}
        for twin in self._twins:
            call, text = twin.call, string(twin.arguments.decode(errors="surrogatepass"))
            if text and call.growth.buffer and text != call.read():
                call = self._open_call(call.name, call.provider_id)
            self.replace(call, text)
            settled[id(twin)] = call
        if settled:
            self._slots = {key: settled.get(id(to), to) for key, to in self._slots.items()}
        self._twins.clear()


def _is_whole(target: Call | _Twin) -> bool:
    data = target.arguments if isinstance(target, _Twin) else target.growth.buffer
    if not data[-16:].rstrip().endswith(b"}"):
        return False
    try:
        jsontext.loads(bytes(data))
    except ValueError:
        return False
    return True
