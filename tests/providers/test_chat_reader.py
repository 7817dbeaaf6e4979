import pytest

from tests.providers.driver import read
from tests.providers.streams import ARGS
from tests.providers.streams import Chat as c

A, B, C = '{"n": 1}', '{"n": 2}', '{"n": 3}'
NESTED = ['{"a":', '{"a":', "{}", "}}"]
CALLS = {
    "interleaved": (
        [c.call(0, "", "a", "f"), c.call(1, B[:3], "b", "f"), c.call(0, A), c.call(1, B[3:])],
        [A, B],
    ),
    "id and name in every fragment": (
        [c.call(0, text, "a", "f") for text in NESTED],
        ["".join(NESTED)],
    ),
    "empty id and name later": ([c.call(0, A[:3], "a", "f"), c.call(0, A[3:], "", "")], [A]),
    "name comes late": ([c.call(0, A[:3], "a"), c.call(0, A[3:], None, "f")], [A]),
    "a new id in every fragment": ([c.call(0, A[:3], "a", "f"), c.call(0, A[3:], "b")], [A]),
    "no index": (
        [c.call(None, A, "a", "f"), c.call(None, B[:3], "b", "f"), c.call(None, B[3:])],
        [A, B],
    ),
    "one index for all": ([c.call(0, A, "a", "f"), c.call(0, B, "b", "f")], [A, B]),
    "one index and no ids": ([c.call(0, text, "", "f") for text in (A, B, C)], [A, B, C]),
    "one id for all": ([c.call(0, A, "0", "f"), c.call(1, B, "0", "f")], [A, B]),
    "same arguments, two ids": ([c.call(0, A, "a", "f"), c.call(1, A, "b", "f")], [A, A]),
    "repeated whole": ([c.call(0, A, "a", "f"), c.call(0, A, "a", "f")], [A]),
    "repeated under another index": ([c.call(0, A, "a", "f"), c.call(1, A, "a", "f")], [A]),
    "continued under another index": (
        [c.call(0, "", "a", "f"), c.call(1, "", "a", "f"), c.call(1, A)],
        [A],
    ),
    "arguments as an object": ([c.call(0, {"n": 1}, "a", "f")], ['{"n":1}']),
    "function_call": ([c.delta(function_call={"name": "f", "arguments": A})], [A]),
}


@pytest.mark.parametrize(("events", "expected"), CALLS.values(), ids=CALLS)
def test_fragments_reach_their_own_call(events, expected):
    talk = read("openai-chat", *events, c.end("tool_calls"))
    assert talk.shape == [("f", text) for text in expected]


def test_call_without_a_preamble_has_no_text_block():
    events = [c.delta(role="assistant", content=""), c.call(0, ARGS, "a", "f"), c.end()]
    assert read("openai-chat", *events).shape == [("f", ARGS)]


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": "Hmm"},
        {"reasoning_content": "Hmm", "reasoning": "Hmm"},
        {"reasoning": "Hmm", "reasoning_details": [{"text": "Hmm"}]},
        {"reasoning_details": [{"text": "Hmm"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hmm"}]}]},
    ],
)
def test_thinking_counts_once_in_whichever_field(fields):
    events = [c.delta(**fields), c.delta(**fields), c.delta(content="Hi"), c.end()]
    assert read("openai-chat", *events).shape == [("thinking", "HmmHmm"), ("text", "Hi")]


@pytest.mark.parametrize(
    ("events", "status"),
    [
        (["[DONE]"], "complete"),
        ([c.end("stop")], "complete"),
        ([c.end("")], "failed"),
        ([c.end("error"), "[DONE]"], "failed"),
        ([c.end("stop"), {"error": {"code": 400}}, "[DONE]"], "failed"),
        ([c.end("length"), c.end("stop"), "[DONE]"], "truncated"),
        ([c.end("tool_calls", native_finish_reason="length")], "truncated"),
    ],
)
def test_how_a_turn_ends(events, status):
    assert read("openai-chat", c.delta(content="Hi"), *events).ending.status == status


def test_other_choices_are_ignored():
    other = {"choices": [{"index": 1, "delta": {"content": "No"}}]}
    assert read("openai-chat", c.delta(content="Hi"), other, c.end()).shape == [("text", "Hi")]
