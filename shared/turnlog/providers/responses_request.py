"""Builds a request for OpenAI Responses.

An item's id ties it to the reasoning before it, and the provider refuses either without the other.
So a turn goes back whole, with its ids and the provider's own calls, or else with neither.
"""

import re

from turnlog.core.events import File
from turnlog.core.history import Answered, Said
from turnlog.core.items import Block, Call
from turnlog.core.jsontext import dumps
from turnlog.core.request import Request
from turnlog.providers.attachments import for_responses
from turnlog.providers.prompt import (
    GO_ON,
    NO_OUTPUT,
    NO_TEXT,
    Prompt,
    has_text,
    text_or,
    tool_name,
)
from turnlog.providers.responses_items import OUTPUTS, join_text
from turnlog.providers.values import Json, mapping, string

_ENCRYPTED = "reasoning.encrypted_content"
# These models do not reason, and refuse a request that asks for encrypted reasoning.
_NO_REASONING = re.compile(r"(ft:|openai/)?(gpt-[34]|chatgpt-|gpt-5-chat)")
_MAX_CALL_ID = 64
_OUTPUT_ONLY = ("created_by",)


def build(prompt: Prompt) -> Request:
    encrypted = prompt.thinking and not _NO_REASONING.match(prompt.model)
    defaults = {
        "instructions": prompt.instructions if has_text(prompt.instructions) else None,
        "store": False,
        "include": [_ENCRYPTED] if encrypted else None,
    }
    # Left to itself, the provider makes a schema strict, and so every optional argument required.
    tools = [
        {"type": "function", "name": name, "description": text, "parameters": schema}
        | {"strict": False}
        for name, text, schema in prompt.tools
    ]
    fields = prompt.fields(defaults, tools)
    if encrypted and fields.get("include") and _ENCRYPTED not in fields["include"]:
        fields["include"] = [*fields["include"], _ENCRYPTED]
    return Request.of(fields, "input", _Input(prompt).all)


def _content(text: str, files: tuple[File, ...]) -> str | list[Json]:
    return [{"type": "input_text", "text": text}, *map(for_responses, files)] if files else text


def _user(text: str, files: tuple[File, ...] = ()) -> Json:
    return {"role": "user", "content": _content(text, files)}


class _Input:
    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self.all: list[Json] = []
        self._item_ids: set[str] = set()
        # The calls that the provider ran, of those that have been sent.
        self._sent: set[str] = set()
        ours_last = False
        for entry in prompt.history:
            if isinstance(entry, Said):
                self.all.append(_user(text_or(entry.text, NO_TEXT), entry.files))
                ours_last = True
            elif items := self._answer(entry):
                self.all += items if self.all else [_user(GO_ON), *items]
                ours_last = bool(entry.results)
        if not ours_last:
            self.all.append(_user(GO_ON))

    def _answer(self, entry: Answered) -> list[Json]:
        own = self.prompt.made(entry.turn)
        blocks = list(entry.blocks)
        while blocks and blocks[-1].kind == "thinking":
            blocks.pop()
        whole = own and all(self._can_return(block, entry) for block in blocks)
        if whole:
            ids = [id for block in blocks if (id := string(block.native.get("id")))]
            whole = self._item_ids.isdisjoint(ids) and len(set(ids)) == len(ids)
            self._item_ids.update(ids)
        items: list[Json] = []
        calls: dict[Block, Json] = {}
        for block in blocks:
            if isinstance(block, Call) and block.executor != "provider":
                calls[block] = self._call(block, own, whole)
                items.append(calls[block])
            elif item := self._whole(block) if whole else self._bare(block, own):
                items.append(item)
        while items and items[-1].get("type") == "reasoning":
            items.pop()
        for call, text, _, files in entry.results:
            asked = calls[call]
            output: Json = {"type": f"{asked['type']}_output", "call_id": asked["call_id"]}
            output["output"] = _content(text_or(text, NO_OUTPUT), files)
            items.append(output | {"caller": asked["caller"]} if "caller" in asked else output)
        return items

    def _can_return(self, block: Block, entry: Answered) -> bool:
        if not block.closed or block.native is None:
            return False
        if not isinstance(block.native.get("id"), str | None):
            return False
        if block.kind == "text":
            return has_text(block.text) and "content" in block.native
        if block.kind == "thinking":
            stored = self.prompt.thinking and self.prompt.settings.get("store") is True
            return stored or self._stands_alone(block)
        if isinstance(block, Call):
            # A program waits for the results of the calls that it made.
            waits = block.type == "program" and not block.settled and bool(entry.results)
            return block.executor != "provider" or waits or block.state in ("succeeded", "failed")
        # Nothing here answers a request for approval, and the provider insists on an answer.
        return block.type != "mcp_approval_request"

    def _stands_alone(self, reasoning: Block) -> bool:
        native = reasoning.native or {}
        held = native.get("encrypted_content") or (native.get("content") and reasoning.text)
        return self.prompt.thinking and reasoning.closed and bool(held)

    def _whole(self, block: Block) -> Json | None:
        if block.kind == "thinking":
            return _reasoning(block)
        if block.kind == "text":
            return {**join_text("message", block.text, block.native), "role": "assistant"}
        item = {k: v for k, v in block.native.items() if v is not None and k not in _OUTPUT_ONLY}
        call_id = string(item.get("call_id"))
        if block.kind == "call":
            self._sent.add(call_id)
        elif block.type in OUTPUTS and call_id not in self._sent:
            return None
        if block.type == "image_generation_call":
            return {key: item.get(key) for key in ("type", "id", "status", "result")}
        return item

    def _bare(self, block: Block, own: bool) -> Json | None:
        if block.kind == "text" and has_text(block.text):
            message = {"role": "assistant", "content": block.text}
            phase = own and mapping(block.native).get("phase")
            return message | {"phase": phase} if phase else message
        if own and block.kind == "thinking" and self._stands_alone(block):
            return {key: value for key, value in _reasoning(block).items() if key != "id"}
        if own and block.type == "compaction" and block.closed:
            return {
                "type": "compaction",
                "encrypted_content": block.native.get("encrypted_content"),
            }
        return None

    def _call(self, call: Call, own: bool, whole: bool) -> Json:
        id = self.prompt.call_id(call, len(call.provider_id) <= _MAX_CALL_ID)
        item: Json = {"type": "function_call", "call_id": id, "name": tool_name(call)}
        if own and call.type == "custom_tool_call":
            item |= {"type": call.type, "input": call.text}
        else:
            item["arguments"] = dumps(call.asked)
        native = call.native if own and call.native else {}
        for key in ("id", "namespace") if whole else ("namespace",):
            if native.get(key):
                item[key] = native[key]
        if (program := string(mapping(native.get("caller")).get("caller_id"))) in self._sent:
            item |= {"caller": native["caller"]} if program else {}
        return item


def _reasoning(block: Block) -> Json:
    item = {"summary": [], **join_text("reasoning", block.text, block.native)}
    return {key: value for key, value in item.items() if value is not None and key != "status"}
