"""Reads Anthropic Messages. A block's `native` is its start event's block, less text and input."""

from collections import defaultdict
from typing import Literal

import msgspec
from msgspec import Struct

from turnlog.core.assembly import Assembly, Ending
from turnlog.core.events import Usage
from turnlog.core.items import Block, Call
from turnlog.providers.reader import FrameReader
from turnlog.providers.values import (
    Garbled,
    Json,
    argument_text,
    arguments,
    count,
    fragment,
    index_of,
    mapping,
    mappings,
    plain,
    string,
    without,
)


class _Text(Struct, tag="text_delta", gc=False):
    text: str


class _Thinking(Struct, tag="thinking_delta", gc=False, rename={"text": "thinking"}):
    text: str


class _Arguments(Struct, tag="input_json_delta", gc=False, rename={"text": "partial_json"}):
    text: str


class _Delta(Struct, gc=False):
    type: Literal["content_block_delta"]
    index: int
    delta: _Text | _Thinking | _Arguments


_decode = msgspec.json.Decoder(_Delta).decode
_KINDS = {_Text: "text", _Thinking: "thinking", _Arguments: "call"}
_FRAGMENTS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("call", "partial_json"),
}
_OPAQUE: dict[tuple[str | None, str], tuple[str, ...]] = {
    ("thinking", "signature_delta"): ("signature",),
    ("compaction", "compaction_delta"): ("content", "encrypted_content"),
}
_COMPLETE = Ending(status="complete")
_ENDINGS = {
    "max_tokens": Ending(status="truncated"),
    "model_context_window_exceeded": Ending(status="truncated"),
    "server_timeout": Ending(status="truncated"),
    "pause_turn": Ending(status="complete", paused=True),
    "compaction": Ending(status="complete", paused=True),
    "refusal": Ending(status="complete", runnable=False),
    "schema_enforcement_failed": Ending(status="complete", runnable=False, retryable=True),
}


class AnthropicReader(FrameReader):
    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly)
        # By the provider's index, which a fallback can use twice.
        self._slots: dict[int, Block] = {}
        self._calls: dict[tuple[str, str], Block] = {}
        self._inputs: dict[Block, str] = {}
        # Fields of `native` that arrive in pieces.
        self._pieces: defaultdict[tuple[Block, str], list[str]] = defaultdict(list)
        self._tokens: dict[str, int] = {}
        self._message_id = ""

    def delta(self, data: bytes) -> tuple[Block, str] | None:
        event = _decode(data)
        block, delta = self._slots.get(event.index), event.delta
        if block is not None and block.kind == _KINDS[type(delta)]:
            return block, delta.text
        return None

    def handle(self, kind: str, event: Json) -> None:
        match kind:
            case "content_block_start":
                self._start(index_of(event.get("index")), mapping(event.get("content_block")))
            case "content_block_delta":
                self._extend(index_of(event.get("index")), mapping(event.get("delta")))
            case "content_block_stop":
                if block := self._slots.get(index_of(event.get("index"))):
                    self._stop(block, void=event.get("incomplete") is True)
            case "message_start":
                self._start_message(mapping(event.get("message")))
            case "message_delta":
                self._note(mapping(event.get("delta")), mapping(event.get("usage")))
            case "message_stop":
                self._stop_message()
            case "message":
                self._start_message(event)
                self._stop_message()
            case "error":
                self.fail(event.get("error") or event)

    def close(self) -> None:
        super().close()
        for (block, field), pieces in self._pieces.items():
            block.native = {**(block.native or {}), field: string("".join(pieces))}

    def _start_message(self, message: Json) -> None:
        id = string(message.get("id"))
        if self._slots and id != self._message_id:
            raise Garbled("a second message starts inside the first")
        self._message_id = id
        self._note(message, mapping(message.get("usage")))
        for index, content in enumerate(mappings(message.get("content"))):
            self._stop(self._start(index, content))

    def _stop_message(self) -> None:
        outcome = _ENDINGS.get(self.stop_reason or "", _COMPLETE)
        if outcome.status == "complete":
            for block in self._slots.values():
                if not (block.closed or block.void):
                    self._stop(block)
        self.end(outcome)

    def _note(self, message: Json, usage: Json) -> None:
        self.stop_reason = string(message.get("stop_reason")) or self.stop_reason
        if container := string(mapping(message.get("container")).get("id")):
            self.assembly.turn.native = {"container": container}
        tokens = self._tokens
        for name, value in (usage | mapping(usage.get("output_tokens_details"))).items():
            if count(value) is not None:
                tokens[name] = value
        if tokens:
            fresh = tokens.get("input_tokens")
            read = tokens.get("cache_read_input_tokens")
            written = tokens.get("cache_creation_input_tokens")
            total = None if fresh is None else fresh + (read or 0) + (written or 0)
            output, thinking = tokens.get("output_tokens"), tokens.get("thinking_tokens")
            self.usage = Usage(total, output, read, written, thinking)

    def _start(self, index: int, content: Json) -> Block:
        type, id = string(content.get("type")), string(content.get("id"))
        name = string(content.get("name"))
        block = self._announced(index, type, id, name, content)
        if block is None:
            block = self._open(self.free_index(index), type, id, name, content)
        else:
            self.expect_echo(block)
            if block.closed:
                self._pieces.pop((block, "signature"), None)
        self._slots[index] = block
        if isinstance(block, Call):
            self.assembly.rename(block, block.name or name, block.provider_id or id)
            if content.get("input") or block not in self._inputs:
                self._inputs[block] = argument_text(content.get("input"))
        elif block.kind != "other":
            self.add(block, fragment(content.get(type)))
        return block

    def _announced(self, index: int, type: str, id: str, name: str, content: Json) -> Block | None:
        """The block that this announcement repeats, if any."""
        block = self._calls.get((id, name))
        if block is None:
            block = self._slots.get(index)
            if isinstance(block, Call):
                other = block.closed if not id else block.provider_id not in ("", id)
                if other or (name and block.name not in ("", name)):
                    return None
            elif block and block.kind == "other" and block.native != plain(content):
                return None
        return block if block and block.type == type and not block.void else None

    def _open(self, index: int, type: str, id: str, name: str, content: Json) -> Block:
        assembly = self.assembly
        if type == "text" or type == "thinking":
            block = assembly.open(index, "text" if type == "text" else "thinking", type)
            block.native = {k: v for k, v in without(content, "type", type).items() if v} or None
        elif type.endswith("tool_use"):
            ours = type == "tool_use"
            block = assembly.open_call(index, type, name, id, "dispatcher" if ours else "provider")
            block.native = without(content, "type", "id", "name", "input") or None
            if id:
                self._calls[id, name] = block
        else:
            block = assembly.open(index, "other", type)
            block.native = plain(content)
            self._report(block, block.native)
            if type == "fallback":
                # The model that made these calls gave up, and its successor does not expect them.
                for call in self._inputs:
                    call.void = call.void or call.type == "tool_use"
        return block

    def _report(self, block: Block, result: Json) -> None:
        id = string(result.get("tool_use_id"))
        call = self.assembly.find_provider_call(id) if id else None
        if call is None:
            return
        block.hidden = True
        content = result.get("content")
        if isinstance(content, list):
            # Search results carry whole pages that only the provider can decrypt.
            content = [without(item, "encrypted_content") for item in mappings(content)]
        if result.get("is_error") is True or string(mapping(content).get("type")).endswith("error"):
            self.assembly.report(call, "failed", content, "The provider's tool failed.")
        else:
            self.assembly.report(call, "succeeded", content)

    def _extend(self, index: int, delta: Json) -> None:
        type, block = string(delta.get("type")), self._slots.get(index)
        if type in _FRAGMENTS:
            kind, field = _FRAGMENTS[type]
            text = fragment(delta.get(field))
            if block and block.kind == kind:
                self.add(block, text)
            elif block and block.kind == "other":
                # Its fragments are not kept, so it could not be sent back as it was made.
                block.void = True
            elif text:
                raise Garbled(f"a {type} has no {kind} block at index {index}")
        elif not type:
            raise Garbled("a delta has no type")
        elif block and block.kind == "text" and type == "citations_delta":
            native = block.native = block.native or {}
            if not isinstance(native.get("citations"), list):
                native["citations"] = []
            native["citations"].append(plain(delta.get("citation")))
        elif block:
            for field in _OPAQUE.get((block.type, type), ()):
                if piece := fragment(delta.get(field)):
                    self._pieces[block, field].append(piece)

    def _stop(self, block: Block, void: bool = False) -> None:
        self.finish(block)
        if void:
            block.void = True
            return
        block.closed = True
        if isinstance(block, Call):
            if not block.growth.buffer:
                self.replace(block, self._inputs[block])
            if block.executor == "provider":
                self.assembly.set_args(block, arguments(block.read()))
