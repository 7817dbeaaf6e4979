"""Well-formed inputs for the fuzzer to start from."""

import base64
import json
from pathlib import Path

from tests.console.test_markdown import BITS, SHAPES
from tests.evidence.test_matching import SAME
from tests.providers.driver import FORMATS, sse
from tests.providers.streams import Chat, Messages, Responses, sample
from tests.proxy.program import PNG, assistant, called, result, user
from turnlog import export
from turnlog.core import events as e
from turnlog.core.address import Address
from turnlog.log import codec
from turnlog.replay import capture_records

_PNG = base64.b64encode(PNG).decode()
_DATA_URL = f"data:image/png;base64,{_PNG}"
_FIXTURES = Path(__file__).parents[1] / "formats"

WAITING = (
    e.TurnStarted(1, 1, "w", "anthropic", "m", e.RequestChange()),
    e.TurnEnded(1, "complete", 0, "tool_use"),
    e.CallProposed("1.0", "refund", "a", {}),
    e.ApprovalRequested("1.0", "user:u", 2**44),
    e.CallProposed("1.1", "pick", "b", {}, e.Policy(runner="user:u")),
    e.CallQueued("1.1"),
)


def _json(*values):
    return [json.dumps(value).encode() for value in values]


def framings():
    return [b"data: a\n\nevent: b\ndata: c\n\n".replace(b"\n", x) for x in (b"\n", b"\r\n", b"\r")]


def streams(format):
    m, r, c = Messages, Responses, Chat
    theirs = {
        "anthropic": [
            m.start(0, "redacted_thinking", data="x"),
            m.call(1, "srvtoolu_1", "web_search", "server_tool_use", input={"q": 1}),
            m.stop(1),
            m.start(2, "web_search_tool_result", tool_use_id="srvtoolu_1", content=[]),
            m.start(3, "text", text="A"),
            m.delta(3, citation={"url": "u"}),
            *m.end("pause_turn"),
        ],
        "openai": [
            r.item("added", 0, "web_search_call", id="ws_1", status="in_progress"),
            r.item("done", 0, "web_search_call", id="ws_1", status="completed", action={}),
            r.item("done", 1, "mcp_call", id="m", name="n", arguments="{}", output="o"),
            r.item("done", 2, "custom_tool_call", call_id="c", name="n", input="i"),
            r.delta(3, "No.", "refusal"),
            r.end("incomplete", incomplete_details={"reason": "max_output_tokens"}),
        ],
        "openai-chat": [
            c.delta(reasoning_content="Hm"),
            c.delta(content="<think>a</think>b", refusal="No."),
            c.delta(content=[{"type": "text", "text": "c"}]),
            c.call(None, "{}", "a", "n", extra_content={"google": {"thought_signature": "s"}}),
            c.delta(function_call={"name": "n", "arguments": "{}"}),
            c.end("length"),
        ],
    }
    error = {"type": "error", "error": {"type": "overloaded_error", "code": 502, "message": "x"}}
    return [sse(*sample(format)), sse(*theirs[format]), sse(*sample(format)[:3], error)]


def captures():
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
    return [
        each
        for format in FORMATS
        for each in (
            head + sse(*sample(format)),
            b"\n".join(_json(*sample(format))),
            *_json(sample(format)),
            *streams(format)[1:],
        )
    ]


def _conversations():
    kept = [export.read(path.read_bytes()) for path in sorted(_FIXTURES.glob("*/*.export.jsonl"))]
    captured = [(capture_records(sse(*sample(format))), {}) for format in FORMATS]
    return captured + [(each.records, each.contents) for each in kept]


def records():
    return [codec.pack(*codec.encode(r)) for each, _ in _conversations() for r in each]


def exports():
    """Without checksums, as after an edit."""
    files = (export.write(Address("t", "c"), *each) for each in _conversations())
    return [
        b"\n".join(_json(*({**json.loads(line), "check": None} for line in file))).replace(
            b', "check": null', b""
        )
        for file in files
    ]


def histories():
    images = {
        "anthropic": {"type": "image", "source": {"type": "base64", "data": _PNG}},
        "openai": {"type": "input_image", "image_url": _DATA_URL},
        "openai-chat": {"type": "image_url", "image_url": {"url": _DATA_URL}},
    }
    found = []
    for format in FORMATS:
        messages = [user([{"type": "text", "text": "Hi"}, images[format]])]
        messages += [*called(format, "a", "b"), *(result(format, id, "ok") for id in "ab")]
        messages += [assistant([{"type": "thinking", "thinking": "t", "signature": "s"}, "Done."])]
        found += [*_json({"model": "m", "messages": messages}), b"\n".join(_json(*messages))]
    return found


def nats_messages():
    return [b"a\r\nMSG a 7 1\r\n\xff\xff\r\nA: b\r\n\r\n\xfePONG\r\n\xffHMSG"]


def json_texts():
    return [
        *_json({"a": [1, -2.5e9, None, True, "😀\ud83d\0"], "\udc00": {}}),
        b"[" * 99 + b"]" * 99,
    ]


def markdown():
    shapes = [start + unit * 60 for start, unit in SHAPES.values()]
    links = (
        '[a](https://a/b "c") <https://a> [r]\n\n[r]: mailto:a\n\n# h\n~~s~~ `c` &lt;\n|a|\n|-:|\n'
    )
    return [text.encode() for text in (*BITS, *shapes, links)]


def mentions():
    return [f"{text} {json.dumps(value)}".encode() for text, value in SAME] + _json(
        *(value for _, value in SAME)
    )


def posts():
    tools = [{"name": "pick", "description": "d", "parameters": {"type": "object"}}]
    image = {"type": "image", "source": {"type": "data", "value": _PNG}, "metadata": {}}
    said = {"id": "turnlog-message-0", "role": "user"}
    verdict = {"approved": True, "editedArgs": {"a": 1}, "comment": "c"}
    ag_ui = {
        "threadId": "c",
        "runId": "r",
        "tools": tools,
        "resume": [{"interruptId": "1.0", "status": "resolved", "payload": verdict}],
        "forwardedProps": {"regenerate": False, "replaces": said["id"]},
        "messages": [
            {"role": "tool", "toolCallId": "1.1", "content": [image], "error": None},
            said | {"content": [{"type": "text", "text": "Hi"}, image]},
        ],
    }
    approval = {"state": "approval-responded", "approval": {"approved": True, "reason": "r"}}
    answers = [
        {"type": "tool-refund", "toolCallId": "1.0", **approval},
        {"type": "tool-pick", "toolCallId": "1.1", "state": "output-available", "output": 1},
        {"type": "text", "text": "a", "providerMetadata": {"turnlog": {"block": "1.2"}}},
    ]
    parts = [{"type": "text", "text": "Hi"}, {"type": "file", "url": _DATA_URL, "filename": "a"}]
    messages = [said | {"parts": parts}, {"id": "turnlog-run-0", "role": "assistant"}]
    messages[1]["parts"] = answers
    chat = {"id": "c", "messages": messages, "tools": {"pick": tools[0]}}
    return _json(
        ag_ui,
        chat,
        chat | {"messages": messages[:1], "messageId": said["id"]},
        chat | {"trigger": "regenerate-message"},
    )
