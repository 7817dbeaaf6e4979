"""A model turn as the frames of each wire format, with the fields that real providers send.

A turn is rendered as steps: the opening, one step for each delta, and the ending.
"""

from collections.abc import Callable, Iterator
from itertools import count
from random import Random
from string import ascii_letters, digits
from typing import Any, Literal

import msgspec

from bench.workload import MODEL

# Stands in every id, until the provider swaps it for digits that are new for each response.
UNIQUE = "U" * 20
_SIGNATURE = "c2lnbmVk" * 40
_random = Random(0)


class Block(msgspec.Struct):
    kind: Literal["text", "thinking", "call"]
    fragments: list[str]
    name: str = ""


# A frame, and whether it is a delta.
Frames = Iterator[tuple[bytes, bool]]


def _named(kind: str, **fields: Any) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (
        kind.encode(),
        msgspec.json.encode({"type": kind} | fields),
    )


def _padding(fragment: str) -> str:
    """OpenAI pads each delta with random text, which does not compress."""
    return "".join(_random.choices(ascii_letters + digits, k=-len(fragment) % 16))


def call_id(prefix: str, index: int) -> str:
    return f"{prefix}_{UNIQUE}{index:04}"


def _anthropic(blocks: list[Block]) -> Frames:
    stop = {"stop_reason": None, "stop_sequence": None}
    message = {"id": f"msg_{UNIQUE}0000", "type": "message", "role": "assistant", "model": MODEL}
    usage = {"input_tokens": 377, "output_tokens": 1}
    yield _named("message_start", message={**message, "content": [], **stop, "usage": usage}), False
    for index, block in enumerate(blocks):
        call = {"type": "tool_use", "id": call_id("toolu", index), "name": block.name, "input": {}}
        start, kind, key = {
            "text": ({"type": "text", "text": ""}, "text_delta", "text"),
            "thinking": ({"type": "thinking", "thinking": ""}, "thinking_delta", "thinking"),
            "call": (call, "input_json_delta", "partial_json"),
        }[block.kind]
        yield _named("content_block_start", index=index, content_block=start), False
        for fragment in block.fragments:
            delta = {"type": kind, key: fragment}
            yield _named("content_block_delta", index=index, delta=delta), True
        if block.kind == "thinking":
            delta = {"type": "signature_delta", "signature": _SIGNATURE}
            yield _named("content_block_delta", index=index, delta=delta), False
        yield _named("content_block_stop", index=index), False
    reason = "tool_use" if blocks[-1].kind == "call" else "end_turn"
    usage = {"output_tokens": _tokens(blocks)}
    yield _named("message_delta", delta=stop | {"stop_reason": reason}, usage=usage), False
    yield _named("message_stop"), False


def _item(block: Block, index: int, text: str | None) -> dict[str, Any]:
    """An item of the Responses API. With no text, it is as announced."""
    status = "in_progress" if text is None else "completed"
    prefix = {"text": "msg", "thinking": "rs", "call": "fc"}[block.kind]
    item: dict[str, Any] = {"id": call_id(prefix, index) + "0f" * 13}
    parts = [] if text is None else [_part(block, text)]
    if block.kind == "text":
        return item | {"type": "message", "status": status, "content": parts, "role": "assistant"}
    if block.kind == "thinking":
        return item | {"type": "reasoning", "encrypted_content": _SIGNATURE, "summary": parts}
    call = {"arguments": text or "", "call_id": call_id("call", index), "name": block.name}
    return item | {"type": "function_call", "status": status} | call


def _part(block: Block, text: str) -> dict[str, Any]:
    if block.kind == "thinking":
        return {"type": "summary_text", "text": text}
    return {"type": "output_text", "annotations": [], "logprobs": [], "text": text}


def _responses(blocks: list[Block]) -> Frames:
    numbers = count()

    def event(kind: str, **fields: Any) -> bytes:
        return _named(f"response.{kind}", sequence_number=next(numbers), **fields)

    schema = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    tool = {"type": "function", "description": "Look up an invoice.", "name": "get_invoice"}
    response = {
        "id": f"resp_{UNIQUE}{'0f' * 15}",
        "object": "response",
        "created_at": 1790000000,
        "status": "in_progress",
        "background": False,
        "model": MODEL,
        "output": [],
        "parallel_tool_calls": True,
        "reasoning": {"effort": None, "summary": None},
        "service_tier": "default",
        "store": False,
        "temperature": 1.0,
        "text": {"format": {"type": "text"}, "verbosity": "medium"},
        "tool_choice": "auto",
        "tools": [tool | {"parameters": schema, "strict": False}],
        "top_p": 1.0,
        "truncation": "disabled",
        "metadata": {},
        **dict.fromkeys(["error", "incomplete_details", "instructions", "max_output_tokens"]),
        **dict.fromkeys(["previous_response_id", "prompt_cache_key", "usage", "user"]),
    }
    yield event("created", response=response) + event("in_progress", response=response), False
    output = []
    for index, block in enumerate(blocks):
        announced, text = _item(block, index, None), "".join(block.fragments)
        part, kind, key, place = {
            "text": ("content_part", "output_text", "text", {"content_index": 0}),
            "thinking": (
                "reasoning_summary_part",
                "reasoning_summary_text",
                "text",
                {"summary_index": 0},
            ),
            "call": (None, "function_call_arguments", "arguments", {}),
        }[block.kind]
        at = {"item_id": announced["id"], "output_index": index, **place}
        extra: dict[str, Any] = {"logprobs": []} if block.kind == "text" else {}
        yield event("output_item.added", output_index=index, item=announced), False
        if part:
            yield event(f"{part}.added", **at, part=_part(block, "")), False
        for each in block.fragments:
            yield (
                event(f"{kind}.delta", **at, delta=each, **extra, obfuscation=_padding(each)),
                True,
            )
        yield event(f"{kind}.done", **at, **{key: text}, **extra), False
        if part:
            yield event(f"{part}.done", **at, part=_part(block, text)), False
        output.append(_item(block, index, text))
        yield event("output_item.done", output_index=index, item=output[-1]), False
    usage = {
        "input_tokens": 377,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": _tokens(blocks),
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 377 + _tokens(blocks),
    }
    done = response | {"status": "completed", "output": output, "usage": usage}
    yield event("completed", response=done), False


def _chat(blocks: list[Block]) -> Frames:
    head = {
        "id": f"chatcmpl-{UNIQUE}000000000",
        "object": "chat.completion.chunk",
        "created": 1790000000,
        "model": MODEL,
        "service_tier": "default",
        "system_fingerprint": "fp_34a54ae93c",
    }

    def choice(delta: dict[str, Any], fragment: str = "", reason: str | None = None) -> bytes:
        choices = [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}]
        fields = {"choices": choices, "usage": None, "obfuscation": _padding(fragment)}
        return b"data: %b\n\n" % msgspec.json.encode(head | fields)

    yield choice({"role": "assistant", "content": "", "refusal": None}), False
    calls = count()
    for index, block in enumerate(blocks):
        if block.kind != "call":
            key = "content" if block.kind == "text" else "reasoning_content"
            for fragment in block.fragments:
                yield choice({key: fragment}, fragment), True
            continue
        at = {"index": next(calls)}
        call = {"id": call_id("call", index), "type": "function"}
        function = {"name": block.name, "arguments": ""}
        yield choice({"tool_calls": [at | call | {"function": function}]}), False
        for fragment in block.fragments:
            delta = {"tool_calls": [at | {"function": {"arguments": fragment}}]}
            yield choice(delta, fragment), True
    yield choice({}, reason="tool_calls" if blocks[-1].kind == "call" else "stop"), False
    tokens = _tokens(blocks)
    usage = {"prompt_tokens": 377, "completion_tokens": tokens, "total_tokens": 377 + tokens}
    last = msgspec.json.encode(head | {"choices": [], "usage": usage})
    yield b"data: %b\n\ndata: [DONE]\n\n" % last, False


def _tokens(blocks: list[Block]) -> int:
    return sum(len(block.fragments) for block in blocks)


_FORMATS: dict[str, Callable[[list[Block]], Frames]] = {
    "anthropic": _anthropic,
    "openai": _responses,
    "openai-chat": _chat,
}


def render(format: str, blocks: list[Block]) -> list[bytes]:
    """The steps of an HTTP response, with each frame in a chunk of its own."""
    head = (
        b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    )
    steps, gathered = [], head
    for frame, is_delta in _FORMATS[format](blocks):
        chunk = b"%x\r\n%b\r\n" % (len(frame), frame)
        if not is_delta:
            gathered += chunk
            continue
        steps += [gathered + chunk] if steps else [gathered, chunk]
        gathered = b""
    return [*steps, gathered + b"0\r\n\r\n"]
