"""What holds for the reader of every format."""

import json
import subprocess
import sys

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.providers.driver import FORMATS, Talk, read, sse
from tests.providers.rules import check_request
from tests.providers.streams import ARGS, sample
from turnlog.core import jsontext
from turnlog.core.events import Usage

formats = pytest.mark.parametrize("format", FORMATS)
SHAPE = [("thinking", "Hmm."), ("text", "Let me check."), ("get_invoice", ARGS)]


def test_importing_the_package_imports_no_sdk():
    code = (
        "import sys, turnlog.providers.transport; print({'anthropic', 'openai'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@formats
def test_turn_gives_its_blocks_and_usage(format):
    talk = read(format, *sample(format))
    assert (talk.shape, talk.ending.status) == (SHAPE, "complete")
    assert talk.ending.usage == Usage(10, 5, 3)
    assert "Hmm" not in json.dumps([talk.c.turns[-1].native, [b.native for b in talk.blocks]])


@formats
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"data: ", b"data:"),
        lambda data: data.replace(b"data: ", b"event: message\nid: 4\ndata: "),
        lambda data: data.replace(b"data: ", b': data: {"error": "no"}\n\n: note\ndata: '),
        lambda data: data.replace(b', "', b',\ndata: "'),
        lambda data: data.replace(b"\n\n", b"   \n\n\n"),
        lambda data: b'data: {"type": "news"}\n\nevent: ping\ndata: hi\n\ndata:\n\n' + data,
        lambda data: data.rstrip(),
    ],
    ids=[
        "crlf",
        "cr",
        "bom",
        "no-space",
        "fields",
        "comments",
        "multi-line",
        "padding",
        "unknown",
        "no-last-blank",
    ],
)
def test_framing_does_not_change_the_result(format, change):
    data = sse(*sample(format))
    assert read(format, change(data)).kept == read(format, data).kept


@formats
def test_stream_without_its_end_fails_and_can_be_retried(format):
    data = sse(*sample(format))
    for size in range(0, data.rindex(b"2291"), 23):
        ending = Talk().turn(format, data[:size]).ending
        assert (ending.status, ending.retryable) == ("failed", True)
        assert "cut" in ending.error


@formats
def test_undecodable_frame_fails_the_turn(format):
    talk = read(format, sse(*sample(format)).replace(b'"Let me "', b'"Let me '))
    assert (talk.ending.status, talk.ending.retryable) == ("failed", True)
    assert not talk.calls


@formats
def test_frames_after_the_end_change_nothing(format):
    events = sample(format)
    late = [*sample(format, ["More."], "call_2"), "{broken"]
    assert read(format, *events, *late).kept == read(format, *events).kept


@formats
@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["a\x00b", "😀"], "a\x00b😀"),
        (["a\ud83d", "", "\ude00b"], "a😀b"),
        (["a\ud83d", "b", "\ude00"], "a\ufffdb\ufffd"),
        (["a\ud83d"], "a\ufffd"),
    ],
)
def test_nul_is_kept_pairs_are_joined_and_halves_replaced(format, texts, expected):
    assert read(format, *sample(format, texts)).blocks[1].text == expected


@formats
def test_invalid_utf8_is_replaced(format):
    talk = read(format, sse(*sample(format)).replace(b"check", b"ch\xffck"))
    assert talk.blocks[1].text == "Let me ch\ufffdck."


@formats
@pytest.mark.parametrize(
    ("error", "retryable", "words"),
    [
        ({"type": "overloaded_error"}, True, "overloaded"),
        ({"code": "rate_limit_exceeded"}, True, "rate limit"),
        ({"code": 502}, True, "had an error"),
        ({"type": "invalid_request_error"}, False, "refused"),
        ({"code": "insufficient_quota"}, False, "quota"),
        ({"code": "context_length_exceeded"}, False, "too long"),
    ],
)
def test_error_frame_is_classified_in_our_words(format, error, retryable, words):
    frame = {"type": "error", "error": error | {"message": "Their words"}}
    ending = read(format, *sample(format)[:3], frame, *sample(format)[3:]).ending
    assert (ending.status, ending.retryable) == ("failed", retryable)
    assert words in ending.error and "Their" not in ending.error and "Their words" in ending.detail


def nested(depth):
    return [nested(depth - 1)] if depth else []


ODD = [None, True, -1, 0, 1, 2**31 - 1, 2**31, 10**30, float("nan"), "", "\ud83d", "\x00", "{"]
ODD += [[], {}, [None], [{}], {"\udc00": "\ud800"}, nested(150), "tool_use", "server_tool_use"]
ODD += ["reasoning", "message", "mcp_call", "shell_call_output", "incomplete", "call_1"]


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            if not any(value[key] is odd for odd in ODD):
                yield from places(value[key])


@formats
@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(random=st.randoms(use_true_random=True))
def test_mutated_stream_never_raises_and_leaves_what_can_be_stored_and_sent(format, random):
    events = sample(format) + sample(format) * random.randrange(2)
    for _ in range(random.randrange(1, 6)):
        holder, key = random.choice(list(places(events)))
        match random.randrange(4):
            case 0:
                del holder[key]
            case 1:
                events.insert(random.randrange(len(events)), random.choice(sample(format)))
            case _:
                holder[key] = random.choice(ODD)
    data = bytearray(sse(*(json.dumps(e) if e != "[DONE]" else e for e in events)))
    if random.random() < 0.2:
        data[random.randrange(len(data))] = random.randrange(256)
    data = bytes(data)
    status = "cancelled" if Talk().turn(format, data).ending.status == "failed" else None
    talk = Talk().turn(format, data, status=status)
    cuts = random.choices(range(len(data)), k=30)
    assert Talk().turn(format, data, cuts=cuts, status=status).kept == talk.kept
    stored = talk.kept[1:]
    assert jsontext.loads(msgspec.json.encode(stored)) == stored
    assert all(0 <= block.index < 2**31 for block in talk.blocks)
    for target in FORMATS:
        check_request(target, talk.body(target))
