"""Builds a request for Anthropic Messages."""

import re
from typing import Any

from turnlog.core.history import Answered, Said
from turnlog.core.items import Block, Call
from turnlog.core.request import Request
from turnlog.providers.attachments import for_anthropic
from turnlog.providers.prompt import (
    GO_ON,
    NO_OUTPUT,
    NO_TEXT,
    Prompt,
    has_text,
    text_or,
    tool_name,
)
from turnlog.providers.values import Json, count, mapping, string

MAX_TOKENS = 16384
_ROOM_AFTER_THINKING = 4096
_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")
_THINKING = ("thinking", "redacted_thinking")
_PAUSES = ("pause_turn", "compaction")


def build(prompt: Prompt) -> Request:
    messages = _Messages(prompt)
    thinking = mapping(prompt.settings.get("thinking"))
    budget = count(thinking.get("budget_tokens")) or 0
    defaults = {
        "max_tokens": max(MAX_TOKENS, budget + _ROOM_AFTER_THINKING),
        "system": prompt.instructions if has_text(prompt.instructions) else None,
        "container": messages.container,
        # The provider moves the mark to the last block, so the stored messages need not change.
        "cache_control": {"type": "ephemeral"},
    }
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
        for tool in prompt.tools
    ]
    fields = prompt.fields(defaults, tools)
    if thinking.get("type") == "enabled" and messages.opening not in (None, *_THINKING):
        # An answer that is under way must begin with thinking if thinking is on.
        del fields["thinking"]
    return Request.of(fields, "messages", messages.all)


class _Messages:
    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self.all: list[Json] = []
        self.container: str | None = None
        # The type of the first block after the user last spoke.
        self.opening: str | None = None
        # The provider's own calls that have been sent, and those whose results have not yet.
        self._sent: set[str] = set()
        self._open: set[str] = set()
        self._paused = self._ends_paused()
        self._kept = self._provider_calls_to_keep()
        for entry in prompt.history:
            if isinstance(entry, Said):
                self._add("user", [for_anthropic(file) for file in entry.files])
                self._say(text_or(entry.text, NO_TEXT))
            else:
                self._answer(entry)
        self._end()

    def _ends_paused(self) -> bool:
        last = self.prompt.history[-1] if self.prompt.history else None
        return (
            isinstance(last, Answered)
            and last.turn.status == "complete"
            and last.turn.stop_reason in _PAUSES
            and self.prompt.made(last.turn)
        )

    def _provider_calls_to_keep(self) -> set[Block]:
        """Those that have a result, and those that this very request lets the provider finish."""
        kept: set[Block] = set()
        waiting: dict[str, Call] = {}
        entry = None
        for entry in self.prompt.history:
            if isinstance(entry, Said) or not self.prompt.made(entry.turn):
                waiting.clear()
                continue
            for block in entry.blocks:
                if isinstance(block, Call):
                    if block.executor == "provider" and block.closed:
                        waiting[block.provider_id] = block
                elif block.hidden:
                    call = waiting.pop(block.native["tool_use_id"], None)
                    if call and block.closed and block.type:
                        kept.add(call)
        if isinstance(entry, Answered) and (self._paused or entry.results):
            kept.update(call for call in waiting.values() if not call.settled)
        return kept

    def _add(self, role: str, content: list[Json]) -> None:
        if content and self.all and self.all[-1]["role"] == role:
            last = self.all[-1]
            if isinstance(last["content"], str):
                last["content"] = [{"type": "text", "text": last["content"]}]
            last["content"] += content
        elif content:
            self.all.append({"role": role, "content": content})

    def _say(self, text: str) -> None:
        self.opening = None
        if self.all and self.all[-1]["role"] == "user":
            self._add("user", [{"type": "text", "text": text}])
        else:
            self.all.append({"role": "user", "content": text})

    def _answer(self, entry: Answered) -> None:
        own = self.prompt.made(entry.turn)
        ids = {
            call: self.prompt.call_id(call, _ID.fullmatch(call.provider_id))
            for call, *_ in entry.results
        }
        content = [part for block in entry.blocks if (part := self._part(block, own, ids))]
        # A message cannot end with thinking.
        while content and content[-1]["type"] in _THINKING:
            content.pop()
        if not content:
            return
        if not self.all:
            self._say(GO_ON)
        self.opening = self.opening or content[0]["type"]
        self._add("assistant", content)
        if own and entry.turn.native:
            self.container = entry.turn.native["container"]
        results = []
        for call, text, is_error, files in entry.results:
            result: Json = {"type": "tool_result", "tool_use_id": ids[call]}
            result["content"] = said = text_or(text, NO_OUTPUT)
            if files:
                result["content"] = [{"type": "text", "text": said}, *map(for_anthropic, files)]
            results.append(result | {"is_error": True} if is_error else result)
        self._add("user", results)

    def _part(self, block: Block, own: bool, ids: dict[Call, str]) -> Json | None:
        native: Json = block.native if own and block.native else {}
        if block.kind == "text":
            return {"type": "text", "text": block.text, **native} if has_text(block.text) else None
        if isinstance(block, Call):
            return self._call(block, native, ids.get(block))
        if not (native and block.closed) or (block.type in _THINKING and not self.prompt.thinking):
            return None
        if block.kind == "thinking":
            signed = native.get("signature")
            return {"type": "thinking", "thinking": block.text, **native} if signed else None
        if "tool_use_id" in native:
            id = string(native["tool_use_id"])
            if id not in self._open:
                return None
            self._open.remove(id)
        return native if block.type else None

    def _call(self, call: Call, native: Json, id: str | None) -> Json | None:
        caller: Any = mapping(native.get("caller")).get("tool_id")
        if caller and string(caller) not in self._sent:
            # The code that made this call is not in the request.
            native = {key: value for key, value in native.items() if key != "caller"}
        if id is not None:
            name = tool_name(call, 128)
            return {"type": "tool_use", "id": id, "name": name, "input": call.asked, **native}
        id = call.provider_id
        if call not in self._kept or id in self._sent:
            return None
        self._sent.add(id)
        self._open.add(id)
        return {"type": call.type, "id": id, "name": call.name, "input": call.asked, **native}

    def _end(self) -> None:
        if not self._open:
            # Containers expire, so one is named only while code waits in it.
            self.container = None
        if self.all and self.all[-1]["role"] == "user":
            return
        if not (self.all and self._paused):
            self._say(GO_ON)
        elif (last := self.all[-1]["content"][-1])["type"] == "text":
            # The model's last words cannot end with white space.
            last["text"] = last["text"].rstrip()
