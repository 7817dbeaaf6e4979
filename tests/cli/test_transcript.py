"""The renderer, fed with every version of the view of a real run."""

import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cli.process import untimed
from turnlog import Agent, ToolError, tool
from turnlog.replay import capture_records, replay
from turnlog.testing import Call, Cut, HttpError, Interleave, Reply, Sleep, Stall, Text, Thinking
from turnlog_services.cli.output import one_line, safe
from turnlog_services.cli.transcript import Transcript


@tool(read_only=True)
async def look(id: str) -> str:
    """Look something up."""
    if id == "bad":
        raise ToolError("No such\nthing.")
    return id


AGENTS = [Agent(format, f"{format}:m", tools=[look]) for format in ("openai", "anthropic")]
LOOK = Call("look", ['{"id": "INV-', '2291"}'])


class Tty(io.StringIO):
    def isatty(self):
        return True


def printed(views, out=None):
    out = out or io.StringIO()
    with Transcript(out, messages=False) as transcript:
        for view in views:
            transcript.update(view)
    return out.getvalue()


def on_screen(output):
    return re.sub(r"[^\n]*\r\x1b\[K", "", re.sub(r"\x1b\[\d+m", "", output))


@pytest.fixture
def play(shared_app, request):
    """Gives what a viewer saw live and what a later one sees. A terminal must agree with a pipe."""
    client, id = shared_app.user, re.sub(r"\W", "", request.node.name)

    async def play(*script, stop_at=None):
        shared_app.provider.script(*script)
        await client.send(id, "openai", "Go")
        async for view in client.follow(id):
            if view.answer == stop_at:
                await client.cancel(id)
        seqs = sorted({event.seq async for event in shared_app.operator.events(id)})
        views = [await client.view(id, at=seq) for seq in seqs]
        assert on_screen(printed(views, Tty())) == printed(views)
        return untimed(printed(views)), untimed(printed(views[-1:]))

    return play


CASES = {
    "open at once": (
        [
            Reply(
                Interleave(
                    Text(["Let me check the payment", Sleep(0.05), " status."]),
                    LOOK,
                    order=[0, 1, 0, 1],
                    close=[1, 0],
                )
            ),
            Reply("Paid."),
        ],
        "Let me check the payment status.\n  ▸ look · id: INV-2291 · Nms\nPaid.\n",
    ),
    "no preamble": ([Reply(LOOK), Reply("Paid.")], "  ▸ look · id: INV-2291 · Nms\nPaid.\n"),
    "no call": ([Reply("Let me look that up")], "Let me look that up\n"),
    "thinking": ([Reply(Thinking("One\nand two"), "So.")], "  ┊ One\n  ┊ and two\nSo.\n"),
    "failed tool": (
        [Reply(Call("look", {"id": "bad"})), Reply("Sorry.")],
        "  ▸ look · id: bad · Nms · failed (tool error) · No such\\nthing.\nSorry.\n",
    ),
    "truncated": (
        [Reply("It was", stop="length")],
        "It was\n  [truncated: the model reached its token limit]\n",
    ),
    "retry with nothing printed": ([HttpError(429, "Wait", retry_after=0), Reply("Hi.")], "Hi.\n"),
    "markup and controls": (
        [
            Reply(Text(["[red]a[/red]\x1b", "[2J\r\u202e"]), Call("look", {"id": "\n\x07"})),
            Reply("b"),
        ],
        "[red]a[/red]\\x1b[2J\\u202e\n  ▸ look · id: \\n\\x07 · Nms\nb\n",
    ),
}


@pytest.mark.parametrize("case", CASES)
async def test_live_and_later_viewers_read_the_same(play, case):
    script, expected = CASES[case]
    assert await play(*script) == (expected, expected)


async def test_a_retry_is_said_where_text_was_printed_and_leaves_one_answer(play):
    live, later = await play(Reply("It is", Sleep(0.05), Cut()), Reply("It is paid."))
    assert re.fullmatch(r"It is\n  \[retried, so disregard .*\]\nIt is paid.\n", live)
    assert later == "It is paid.\n"


async def test_a_text_that_grows_behind_another_ends_up_whole(play):
    both = Interleave(Thinking(["A", Sleep(0.05), "B"]), Text(["c", "d"]), order=[0, 1, 0, 1])
    live, later = await play(Reply(both))
    assert later == "  ┊ AB\ncd\n"
    assert live.endswith(f"here it is whole]\n{later}")


async def test_stopped_and_failed_runs_are_labelled(play):
    stopped = "So far\n  [stopped]\n"
    assert await play(Reply("So far", Stall()), stop_at="So far") == (stopped, stopped)
    live, later = await play(HttpError(401, "No"))
    assert live == later
    assert live.removeprefix(stopped).startswith("  [failed: ")


async def test_a_run_that_an_import_cut_short_blames_no_message(shared_app):
    shared_app.provider.script(Reply("So far", Stall()))
    await shared_app.user.send("caught", "openai", "Go")
    async for view in shared_app.user.follow("caught"):
        if view.answer == "So far":
            break
    await shared_app.operator.import_file(await shared_app.operator.export("caught"), id="copy")
    await shared_app.user.cancel("caught")
    assert printed([await shared_app.user.view("copy")]) == "So far\n  [interrupted]\n"


def test_text_after_a_settled_provider_call_streams_on():
    events = [
        '{"type":"message_start","message":{}}',
        '{"type":"content_block_start","index":0,"content_block":{"type":"server_tool_use",'
        '"id":"s","name":"web_search","input":{}}}',
        '{"type":"content_block_stop","index":0}',
        '{"type":"content_block_start","index":1,"content_block":{"type":"web_search_tool_result",'
        '"tool_use_id":"s","content":[]}}',
        '{"type":"content_block_start","index":2,"content_block":{"type":"text","text":"Found"}}',
    ]
    records = capture_records("\n".join(events).encode())
    views = [replay(records, at=record.seq) for record in records[:-1]]
    assert printed(views) == "  ▸ web_search\nFound\n"


@settings(derandomize=True, max_examples=200)
@given(st.text(st.characters(max_codepoint=0x2100) | st.characters(categories=["Cc", "Cs"])))
def test_no_text_can_drive_a_terminal(text):
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e]", safe(text))
    assert len(one_line(text).encode().decode().splitlines()) <= 1
