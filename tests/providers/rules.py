"""What providers demand of a request's history."""

import json
import re

NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
THINKING = ("thinking", "redacted_thinking")


def check_request(format, body):
    assert body["stream"] is True
    assert "turnlog_" not in json.dumps(body)
    {"anthropic": _anthropic, "openai": _responses, "openai-chat": _chat}[format](body)


def _anthropic(body):
    messages, ids, waiting, theirs = body["messages"], [], [], set()
    for position, message in enumerate(messages):
        assert message["role"] == ("assistant" if position % 2 else "user")
        content = message["content"]
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        assert parts and parts[-1]["type"] not in THINKING
        assert [part.get("tool_use_id") for part in parts[: len(waiting)]] == waiting
        assert sum(part["type"] == "tool_result" for part in parts) == len(waiting)
        waiting = [part["id"] for part in parts if part["type"] == "tool_use"]
        ids += waiting
        for part in parts:
            if part["type"] == "text":
                assert part["text"].strip()
                assert message["role"] == "assistant" or not theirs
            elif part["type"] == "thinking":
                assert part["signature"]
            elif part["type"] == "tool_use":
                assert NAME.fullmatch(part["id"]) and NAME.fullmatch(part["name"])
                assert isinstance(part["input"], dict)
            elif part["type"] == "tool_result":
                assert part["content"].strip()
            elif part["type"].endswith("tool_use"):
                theirs.add(part["id"])
            elif "tool_use_id" in part:
                theirs.remove(part["tool_use_id"])
    assert not waiting and len(set(ids)) == len(ids)
    if messages[-1]["role"] == "assistant":
        assert not parts[-1].get("text", "").endswith((" ", "\n"))


def _responses(body):
    items, ids, waiting = body["input"], [], []
    for item, following in zip(items, [*items[1:], {}], strict=True):
        type = item.get("type", "message")
        if type in ("function_call", "custom_tool_call"):
            assert NAME.fullmatch(item["name"]) and 0 < len(item["call_id"]) <= 64
            assert isinstance(json.loads(item.get("arguments", "{}")), dict)
            ids.append(item["call_id"])
            waiting.append(item["call_id"])
        elif type in ("function_call_output", "custom_tool_call_output"):
            waiting.remove(item["call_id"])
        elif type == "reasoning":
            assert item.get("encrypted_content") or item.get("content")
            assert following and following.get("role") != "user" and "summary" in item
        elif type == "message":
            assert item["content"] and (item["role"] == "assistant" or not waiting)
    assert not waiting and len(set(ids)) == len(ids)
    assert items[-1].get("role") == "user" or items[-1]["type"].endswith("call_output")
    item_ids = [item["id"] for item in items if item.get("id")]
    assert len(set(item_ids)) == len(item_ids)


def _chat(body):
    ids, waiting, before = [], [], None
    for message in body["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0) and message["content"].strip()
        else:
            assert not waiting and message["role"] != before
            assert message["content"].strip() or message["tool_calls"]
            for call in message.get("tool_calls", ()):
                assert call["id"] and NAME.fullmatch(call["function"]["name"])
                assert isinstance(json.loads(call["function"]["arguments"]), dict)
                waiting.append(call["id"])
            ids += waiting
        before = message["role"]
    assert not waiting and len(set(ids)) == len(ids) and before in ("user", "tool")
