"""Reads OpenAI Responses. A block's `native` is its done item, less its text or arguments."""

from collections import Counter, defaultdict
from typing import Any, Literal

import msgspec
from msgspec import Struct

from turnlog.core.assembly import Assembly, Ending
from turnlog.core.events import Usage
from turnlog.core.items import Block, Call, Kind
from turnlog.providers import responses_items as items
from turnlog.providers.reader import FrameReader
from turnlog.providers.values import (
    Garbled,
    Json,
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


class _Delta(Struct, gc=False):
    type: str
    delta: str
    output_index: int | None = None
    item_id: str | None = None
    error: None = None


_decode = msgspec.json.Decoder(_Delta).decode
# Each stream of fragments: its kind of block, and the field of its `done` event.
_STREAMS: dict[str, tuple[Kind, str]] = {
    "response.output_text": ("text", "text"),
    "response.refusal": ("text", "refusal"),
    "response.reasoning_summary_text": ("thinking", "text"),
    "response.reasoning_text": ("thinking", "text"),
    "response.reasoning": ("thinking", "text"),
    "response.function_call_arguments": ("call", "arguments"),
    "response.custom_tool_call_input": ("call", "input"),
    "response.mcp_call_arguments": ("call", "arguments"),
}
_DELTAS = {f"{name}.delta": kind for name, (kind, _) in _STREAMS.items()}
_TERMINAL = ("completed", "incomplete", "failed", "cancelled", "done")
_WORKING = ("in_progress", "searching", "interpreting", "generating")


class ResponsesReader(FrameReader):
    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly)
        # By output index, and by item id for servers that send no index.
        self._slots: dict[int | str | None, Block] = {}
        self._calls: dict[tuple[str, str, str], Block] = {}
        # What a progress event said of a provider's call. Its result comes with the done item.
        self._verdicts: dict[Call, str] = {}
        self._cut_call = False

    def delta(self, data: bytes) -> tuple[Block, str] | None:
        event = _decode(data)
        block = self._slots.get(event.item_id if event.output_index is None else event.output_index)
        if block is not None and block.kind == _DELTAS.get(event.type) and not block.closed:
            return block, event.delta
        return None

    def handle(self, kind: str, event: Json) -> None:
        stream, _, step = kind.rpartition(".")
        if stream == "response.output_item" and step in ("added", "done"):
            self._item(self._index(event), mapping(event.get("item")), done=step == "done")
        elif stream in _STREAMS and step in ("delta", "done"):
            self._extend(event, *_STREAMS[stream], done=step == "done")
        elif kind == "error" or kind == "response.error":
            self.fail(event.get("error") or event)
        elif event.get("object") == "response":
            self._count(event)
            self._conclude("completed", event)
        elif stream == "response":
            response = mapping(event.get("response"))
            self._count(response)
            if step in _TERMINAL:
                self._conclude(step, response)
        elif stream.endswith("_call"):
            call = self._find(event)
            if isinstance(call, Call) and call.executor == "provider":
                if step in _WORKING:
                    self.assembly.report(call, "running")
                elif step in ("completed", "failed"):
                    self._verdicts[call] = step

    def handle_late(self, kind: str, event: Json) -> None:
        # This follows an `error` event.
        if kind == "response.failed" and self.outcome.status == "failed":
            self.stop_reason = "failed"
            self._count(mapping(event.get("response")))

    def _index(self, event: Json) -> int | None:
        index = event.get("output_index")
        return None if index is None else index_of(index)

    def _find(self, event: Json) -> Block | None:
        index = self._index(event)
        return self._slots.get(string(event.get("item_id")) if index is None else index)

    def _extend(self, event: Json, kind: Kind, field: str, done: bool) -> None:
        text = fragment(event.get(field if done else "delta"))
        if not text:
            return
        block = self._find(event) or self._unannounced(event, kind)
        if block is None or block.kind != kind:
            if done or (block and block.kind == "other"):
                return
            raise Garbled(f"a delta has no {kind} item to go to")
        if block.closed:
            return
        if done and kind == "call":
            self.replace(block, text)
        elif not (done and block.growth.buffer):
            self.add(block, text)

    def _unannounced(self, event: Json, kind: Kind) -> Block | None:
        index, id = self._index(event), string(event.get("item_id"))
        if index is None:
            blocks = self.assembly.blocks.values()
            fitting = [block for block in blocks if block.kind == kind and not block.closed]
            if fitting:
                return fitting[0] if len(fitting) == 1 else None
        if kind == "call":
            return None
        # A resumed stream starts in the middle of an item.
        item = {"type": "message" if kind == "text" else "reasoning", "id": id}
        return self._item(index, item, done=False)

    def _item(self, index: int | None, item: Json, done: bool) -> Block:
        type = string(item.get("type"))
        if not type:
            raise Garbled("an output item has no type")
        block = self._announced(index, type, item, done)
        if block is None:
            block = self._open(index, type, item)
        for key in (index, string(item.get("id")), string(item.get("call_id"))):
            if key is not None and key != "":
                self._slots[key] = block
        if block.closed:
            return block
        if isinstance(block, Call):
            self._name(block, type, item)
        if done:
            self._complete(block, type, item)
        else:
            self.expect_echo(block)
            if type in items.STREAMED and (text := items.arguments_of(type, item)) != "{}":
                self.add(block, text)
                self.expect_echo(block)
            elif block.kind == "text":
                block.native = {"phase": string(item["phase"])} if item.get("phase") else None
        return block

    def _announced(self, index: int | None, type: str, item: Json, done: bool) -> Block | None:
        """The block that an earlier event opened for this item, if any."""
        id, call_id = string(item.get("id")), string(item.get("call_id"))
        block = self._slots.get(index) if index is not None else self._slots.get(call_id or id)
        if block is None or block.type != type:
            block = self._calls.get((type, call_id, string(item.get("name"))))
        if block is None and index is None and done:
            unfinished = (b for b in self.assembly.blocks.values() if not b.closed)
            block = next((b for b in unfinished if b.type == type and not call_id), None)
        if isinstance(block, Call):
            # Only a tool search changes its id on the way.
            renamed = done and not block.closed
            if call_id and block.provider_id not in ("", call_id) and not renamed:
                return self._calls.get((type, call_id, string(item.get("name"))))
            elsewhere = done and block.closed and index not in (None, block.index)
            if elsewhere and string(items.arguments_of(type, item)) not in ("", block.read()):
                return None
        elif block and block.closed and not done and id and self._slots.get(id) is not block:
            return None
        return block

    def _open(self, index: int | None, type: str, item: Json) -> Block:
        index, kind = self.free_index(index), items.kind_of(type)
        if kind == "call":
            return self.assembly.open_call(index, type, "", "", items.executor_of(type, item))
        block = self.assembly.open(index, kind, type)
        block.hidden = self._caller(type, item) is not None
        return block

    def _name(self, call: Call, type: str, item: Json) -> None:
        name, call_id = string(item.get("name")), string(item.get("call_id"))
        shown = name or call.name or ("" if type in items.STREAMED else type)
        self.assembly.rename(call, shown, call_id or call.provider_id or string(item.get("id")))
        if call_id:
            self._calls[type, call_id, name] = call

    def _caller(self, type: str, item: Json) -> Call | None:
        """The provider's call whose result this item is."""
        if type not in items.OUTPUTS:
            return None
        if call_id := string(item.get("call_id")):
            return self.assembly.find_provider_call(call_id)
        for call in self.assembly.blocks.values():
            fits = call.type == items.OUTPUTS[type]
            if fits and isinstance(call, Call) and call.executor == "provider" and not call.settled:
                return call
        return None

    def _complete(self, block: Block, type: str, item: Json) -> None:
        block.closed = item.get("status") != "incomplete"
        if isinstance(block, Call):
            self.replace(block, items.arguments_of(type, item))
            if block.executor == "provider":
                block.native = plain(item)
                self.assembly.set_args(block, arguments(block.read()))
                if type not in items.OUTPUTS.values() or item.get("status") == "failed":
                    self._settle(block, item)
            else:
                self._cut_call |= not block.closed
                known = ("type", "name", "call_id", "status", "arguments", "input")
                block.native = without(item, *known) if type in items.STREAMED else None
        elif block.kind == "other":
            block.native = plain(item)
            if call := self._caller(type, item):
                self._settle(call, {"status": "completed", **item})
        else:
            text, native = items.split_text(type, item)
            self.replace(block, text)
            if text != block.read():
                # The item left out what was streamed, so its parts describe nothing.
                native = without(native, "summary", "content")
            block.native = native

    def _settle(self, call: Call, item: Json) -> None:
        said, result = (item.get("status"), self._verdicts.pop(call, None)), items.result_of(item)
        if item.get("error") or "failed" in said or "incomplete" in said:
            cause: Any = plain(item.get("error")) or result
            self.assembly.report(call, "failed", cause, "The provider's tool failed.")
        elif "completed" in said or result is not None:
            self.assembly.report(call, "succeeded", result)

    def _count(self, response: Json) -> None:
        if usage := mapping(response.get("usage")):
            cache = mapping(usage.get("input_tokens_details"))
            self.usage = Usage(
                count(usage.get("input_tokens")),
                count(usage.get("output_tokens")),
                count(cache.get("cached_tokens")),
                count(cache.get("cache_write_tokens")),
                count(mapping(usage.get("output_tokens_details")).get("reasoning_tokens")),
            )

    def _conclude(self, step: str, response: Json) -> None:
        status = string(response.get("status")) or step
        reason = string(mapping(response.get("incomplete_details")).get("reason"))
        self.stop_reason = reason or status
        if {step, status} & {"failed", "cancelled"} or response.get("error"):
            self.fail(response.get("error") or f"The response's status is {status}.")
            return
        self._catch_up(mappings(response.get("output")))
        for call in list(self._verdicts):
            self._settle(call, {})
        outcome: Literal["complete", "truncated"] = "complete"
        if reason != "content_filter" and ("incomplete" in (step, status) or self._cut_call):
            outcome = "truncated"
        self.end(Ending(status=outcome, runnable=reason != "content_filter"))

    def _catch_up(self, output: list[Json]) -> None:
        """Take from the final snapshot the items that were never announced or never done."""
        by_type: defaultdict[str | None, list[Block]] = defaultdict(list)
        for index in sorted(self.assembly.blocks):
            by_type[self.assembly.blocks[index].type].append(self.assembly.blocks[index])
        seen = Counter[str]()
        for index, item in enumerate(output):
            if not (type := string(item.get("type"))):
                continue
            block = self._calls.get((type, string(item.get("call_id")), string(item.get("name"))))
            block = block or self._slots.get(string(item.get("id")))
            if block is None or block.type != type:
                # Some servers change ids between events, and positions too.
                alike = by_type[type]
                block = alike[seen[type]] if seen[type] < len(alike) else None
            seen[type] += 1
            block = block or self._open(index, type, item)
            if not block.closed:
                if isinstance(block, Call):
                    self._name(block, type, item)
                self._complete(block, type, item)
