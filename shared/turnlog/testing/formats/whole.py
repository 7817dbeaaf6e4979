"""A response in one piece, for a request that asks for no stream."""

import json

from turnlog.testing.formats.history import Json
from turnlog.testing.request import FormatName


def whole(format: FormatName, stream: bytes) -> Json:
    """What the frames of a scripted reply add up to."""
    lines = (line for line in stream.splitlines() if line.startswith(b"data: {"))
    events = [json.loads(line.removeprefix(b"data: ")) for line in lines]
    if format == "openai":
        return dict(events[-1]["response"])
    return _message(events) if format == "anthropic" else _completion(events)


def _message(events: list[Json]) -> Json:
    message: Json = events[0]["message"]
    blocks: dict[int, Json] = {}
    for event in events:
        if event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta":
            _extend(blocks[event["index"]], event["delta"])
        elif event["type"] == "message_delta":
            message |= event["delta"] | {"usage": event["usage"]}
    for block in blocks.values():
        if (text := block.pop("partial_json", None)) and message["stop_reason"] != "max_tokens":
            block["input"] = json.loads(text)
    return message | {"content": list(blocks.values())}


def _completion(chunks: list[Json]) -> Json:
    message: Json = {"role": "assistant", "content": None}
    lists: dict[str, dict[int, Json]] = {"tool_calls": {}, "reasoning_details": {}}
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    for delta in (choice["delta"] for choice in choices):
        for name, entries in lists.items():
            for entry in delta.pop(name, ()):
                _extend(entries.setdefault(entry["index"], {}), entry)
        _extend(message, {name: text for name, text in delta.items() if text and name != "role"})
    for call in lists["tool_calls"].values():
        del call["index"]
    message |= {name: list(entries.values()) for name, entries in lists.items() if entries}
    choice = {"index": 0, "message": message, "finish_reason": choices[-1]["finish_reason"]}
    return chunks[-1] | {"object": "chat.completion", "choices": [choice]}


def _extend(target: Json, delta: Json) -> None:
    for name, value in delta.items():
        if isinstance(value, dict):
            _extend(target.setdefault(name, {}), value)
        elif isinstance(value, str) and name != "type":
            target[name] = (target.get(name) or "") + value
        else:
            target.setdefault(name, value)
