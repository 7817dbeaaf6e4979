import json
from asyncio import gather

import aiohttp
import pytest

from tests.cli.process import Shell
from turnlog.replay import capture_records, replay
from turnlog.testing import Call, Reply, ScriptedProvider
from turnlog_services.cli.transcript import print_view
from turnlog_services.console.standalone import page

PATHS = {"anthropic": "messages", "openai": "responses", "openai-chat": "chat/completions"}
LOOKUP = "Let me check.", Call("get_invoice", {"id": "INV-2291"})
every_format = pytest.mark.parametrize("format", PATHS)


async def capture(format, reply):
    messages = [{"role": "user", "content": "Hi"}]
    body = {"model": "m", "stream": True, "input" if format == "openai" else "messages": messages}
    if format == "anthropic":
        body["max_tokens"] = 99
    headers = {"x-api-key": "any", "authorization": "Bearer any", "anthropic-version": "2023-06-01"}
    async with (
        ScriptedProvider(reply) as provider,
        aiohttp.request(
            "POST", f"{provider.url}/v1/{PATHS[format]}", json=body, headers=headers
        ) as response,
    ):
        assert response.ok, await response.text()
        return await response.read()


@every_format
async def test_a_whole_call_has_its_arguments_and_does_not_run(format):
    view = replay(capture_records(await capture(format, Reply(*LOOKUP))))
    text, call = view.blocks
    assert (text.text, call.args) == ("Let me check.", {"id": "INV-2291"})
    assert [step.state for step in call.history] == ["preparing", "queued"]
    assert view.turns[-1].status == "complete"


@every_format
async def test_a_call_that_was_cut_off_fails_as_truncated(format):
    view = replay(capture_records(await capture(format, Reply(*LOOKUP, stop="length"))))
    (call,) = view.calls
    assert (call.state, call.reason, call.args) == ("failed", "truncated", None)


@every_format
async def test_a_stream_without_its_end_is_a_failed_turn_that_keeps_its_text(format):
    data = await capture(format, Reply(*LOOKUP))
    for end in range(data.index(b"get_invoice"), data.index(b"INV-2291"), 7):
        view = replay(capture_records(data[:end]))
        assert (view.turns[-1].status, view.runs[0].status) == ("failed", "failed")
        assert view.transcript[0].text == "Let me check."
        assert all((call.state, call.args) == ("cancelled", None) for call in view.calls)


@every_format
async def test_a_capture_gives_the_same_however_it_was_saved(format):
    data = await capture(format, Reply(*LOOKUP))
    lines = [line[6:] for line in data.splitlines() if line.startswith(b"data: {")]
    for saved in (
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\r\ncontent-type: x\r\n\r\n" + data,
        b"\xef\xbb\xbf" + b"\r\n\r\n".join(lines),
        b"\n".join(lines),
        json.dumps([json.loads(line) for line in lines], indent=2).encode(),
    ):
        view = replay(capture_records(saved))
        assert (view.turns[-1].status, view.answer) == ("complete", "Let me check.")
        assert [call.args for call in view.calls] == [{"id": "INV-2291"}]


async def test_the_command_reads_a_file_or_standard_input(tmp_path):
    data, shell = await capture("anthropic", Reply(*LOOKUP)), Shell(tmp_path)
    (tmp_path / "saved.sse").write_bytes(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))
    whole, early, html, absent, junk = await gather(
        shell("replay", "saved.sse"),
        shell("replay", "-", "--at", "5", "--json", input=data),
        shell("replay", "saved.sse", "--html"),
        shell("replay", "absent.sse"),
        shell("replay", "-", input=b"hello"),
    )

    assert whole.ok == "Let me check.\n  ▸ get_invoice · id: INV-2291 · queued\n"
    assert (early.json["seq"], early.json["turns"][-1]["status"]) == (5, "streaming")
    assert "check." not in json.dumps(early.json)
    assert 'data-call="1.1"' in html.ok
    assert "Cannot read absent.sse" in absent.error
    assert "holds no event" in junk.error


@every_format
async def test_a_refusal_without_words_is_labelled_in_a_terminal_and_on_a_page(format, capsys):
    view = replay(capture_records(await capture(format, Reply(stop="refusal"))))
    print_view(view)
    assert "[refused by the model's provider]" in capsys.readouterr().out
    assert "Refused: the model declined" in page(view)


@pytest.mark.parametrize("reason", ["content_filter", "refusal", "safety", "sensitive"])
def test_every_stop_reason_that_is_read_as_a_refusal_is_shown_as_one(reason, capsys):
    chunk = {"choices": [{"delta": {"content": "Well"}, "finish_reason": reason}]}
    view = replay(capture_records(json.dumps(chunk).encode()))
    print_view(view)
    assert "[refused by the model's provider]" in capsys.readouterr().out
    assert "Refused: the model declined" in page(view)
