"""Recorded streams, which live beside the repository and not in it."""

import json
import random
from pathlib import Path

import pytest

from tests.providers.driver import FORMATS, Talk, parsed
from tests.providers.rules import check_request
from turnlog.providers.capture import read_capture

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="no corpus at ../shared/corpus")
recordings = pytest.mark.parametrize(
    "path", sorted(CORPUS.glob("*/*.sse")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)


PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013", "''\"\"-") | {
    0x2014: "--",
    0x2026: "...",
}


def format_of(name):
    return next((each for each in ("anthropic", "openai-chat") if name.startswith(each)), "openai")


def described(block):
    if block.kind in ("text", "thinking"):
        return {"kind": block.kind, "text": block.text}
    if block.kind == "other" or block.executor == "provider":
        return {"kind": "other", "type": block.type}
    return {"kind": "call", "id": block.provider_id, "name": block.name, "args": parsed(block.text)}


@recordings
def test_recording_folds_to_its_expected_result_however_it_is_cut(path):
    format, data = format_of(path.parent.name), path.read_bytes()
    expected = json.loads(path.with_suffix(".expected.json").read_text())
    talk = Talk().turn(format, data)
    assert [described(block) for block in talk.blocks] == expected["blocks"]
    assert (talk.ending.status != "failed") == expected["complete"]
    assert talk.ending.stop_reason == expected["stop_reason"]
    raw = {call.provider_id: call.text for call in talk.calls}
    assert expected.get("raw_args", {}).items() <= raw.items()
    for pieces in (7, 2000):
        cuts = random.Random(pieces).choices(range(len(data)), k=pieces)
        assert Talk().turn(format, data, cuts=cuts).kept == talk.kept


@recordings
def test_recording_is_recognised_as_a_capture(path):
    format, data = read_capture(path.read_bytes())
    assert format == format_of(path.parent.name)
    assert Talk().turn(format, data).kept == Talk().turn(format, path.read_bytes()).kept


@recordings
def test_any_model_can_follow_a_recording_whole_or_stopped(path):
    source, data = format_of(path.parent.name), path.read_bytes()
    for size in (len(data), len(data) * 2 // 3, len(data) // 3):
        talk = Talk().turn(source, data[:size], status=None if size == len(data) else "cancelled")
        for _ in range(2):
            for format in FORMATS:
                check_request(format, talk.body(format))
            check_request(source, talk.body(source, thinking=False))
            talk.say("And now?")


def essence(value):
    """A message less what clients add or leave out at will."""
    optional = ("cache_control", "caller", "status", "annotations")
    if isinstance(value, list):
        return [essence(item) for item in value]
    if not isinstance(value, dict):
        # Some recorders made the requests' punctuation ASCII, and not the streams'.
        return value.translate(PUNCTUATION) if isinstance(value, str) else value
    if isinstance(value.get("arguments"), str):
        value = value | {"arguments": json.loads(value["arguments"])}
    return {k: essence(v) for k, v in value.items() if k not in optional and v not in (None, "")}


@pytest.mark.parametrize("folder", sorted(CORPUS.glob("roundtrips/*")), ids=lambda path: path.name)
def test_next_request_carries_what_the_provider_accepted(folder):
    format = format_of(folder.name)
    key = "input" if format == "openai" else "messages"
    first, second = (json.loads((folder / f"request{n}.json").read_text()) for n in (1, 2))
    accepted = second[key][len(first[key]) if isinstance(first[key], list) else 1 :]
    talk = Talk().turn(format, (folder / "turn1.sse").read_bytes())
    check_request(format, talk.body(format))
    ours = talk.messages(format)[2 if format == "openai-chat" else 1 :]
    if format != "openai":
        assert [message["role"] for message in ours] == [message["role"] for message in accepted]
        if "gemini" in folder.name:
            # That client sent only the encrypted one of the stream's two details.
            assert ours[0]["reasoning_details"].pop(0)["type"] == "reasoning.text"
        assert essence(ours[0]) == essence(accepted[0])
        return
    # That client left out the search's output, which the provider had stored.
    ours = [item for item in ours if item["type"] != "tool_search_output"]
    assert len(ours) == len(accepted)
    for item, theirs in zip(essence(ours), essence(accepted), strict=True):
        theirs.pop("output", None)
        if theirs["type"] == "tool_search_call":
            # That client renamed the stream's `paths`.
            theirs["arguments"] = {"paths": theirs["arguments"]["queries"]}
        if theirs.get("call_id", "").startswith(("fc_", "tsc_")):
            # Those clients sent the item's id in place of the call's.
            del theirs["call_id"]
        assert {name: item.get(name) for name in theirs} == theirs
