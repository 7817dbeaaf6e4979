"""What programs do with their history, and what the conversation makes of it."""

import asyncio
import base64
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.proxy.program import PNG, Program, assistant, called, result, shown, user
from tests.runs.talk import agents, every_format, states
from turnlog.core.items import Turn
from turnlog.core.request import Request, difference_from_all, last_request
from turnlog.errors import Conflict
from turnlog.testing import Call, Cut, ErrorFrame, HttpError, Reply, Stall, Text, Wait

AGENTS = agents()
LOOK = Reply(Call("look", id="a"))


def statuses(items):
    return [item.status for item in items]


@every_format
async def test_a_history_that_we_never_saw(talk, program, format):
    talk.script(Reply("Two."))
    start = [user("Hi."), assistant("Hello."), user("Look."), *called(format, "a", "b")]
    await program.ask(*start, result(format, "b", "B"), result(format, "a", "A"))
    view = await program.recorded(3)
    assert shown(view) == ["Hi.", "Hello.", "Look.", ("succeeded", "A"), ("succeeded", "B"), "Two."]
    assert statuses(view.runs) == ["finished", "finished"]
    steps = (await talk.operator.explain_call(talk.id, view.calls[0].id)).steps
    assert steps[0].event.type == "answer_recalled"
    await talk.operator.explain(talk.id)


def marked(history):
    last = [
        {"type": "text", "text": history[-1]["content"], "cache_control": {"type": "ephemeral"}}
    ]
    return [*history[:-1], user(last)]


CHANGES = {
    "resends": lambda history: history,
    "moves its cache mark": marked,
    "trims": lambda history: history[:1] + history[1:][-11:],
    "rewrites old messages": lambda h: [h[0], user(f"Summary {len(h)}."), *h[2:]] if h[2:] else h,
    "rewords answers": lambda history: [
        assistant(m["content"].upper()) if m["role"] == "assistant" else m for m in history
    ],
}


@pytest.mark.parametrize("format", ["openai-chat"])
@pytest.mark.parametrize("change", CHANGES)
async def test_history_is_stored_once(talk, program, format, change):
    talk.script(lambda request: Reply(f"Answer to {request.user_text[:12]}"))
    history, said = [{"role": "system", "content": "Be brief."}], []
    for n in range(12):
        said += [f"Question {n:02}. " + "x" * 500, f"Answer to Question {n:02}."]
        await program.ask(*CHANGES[change]([*history, user(said[-2])]))
        history += [user(said[-2]), assistant(said[-1])]
    assert shown(await program.recorded(12)) == said
    stored = (await talk.operator.export(talk.id)).count(b"x" * 500)
    # As the message and in its request; a cache mark makes a second form of the latter.
    assert stored <= 12 * (3 if "mark" in change else 2)
    for n, request in enumerate(talk.requests):
        assert await talk.operator.sent_request(talk.id, 2 * n + 1) == request.raw


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(
        st.lists(st.sampled_from(["a", "b,", "]é", {"c": [1, 2]}, []]), max_size=6), max_size=6
    ),
    st.sampled_from([None, 1]),
    st.booleans(),
)
def test_any_body_comes_back_exactly(lists, indent, instructed):
    turns = []
    for n, messages in enumerate(lists):
        body = json.dumps(
            {"a": messages[:1], "messages": messages or "x", "z": n % 2}, indent=indent
        )
        change = difference_from_all(turns, Request.cut(body.encode(), "messages"), instructed)
        times = {"started_at": 0, "started_seq": 0}
        turns.append(
            Turn(turn=n, run=0, role="assistant", status="complete", request=change, **times)
        )
        assert last_request(turns).body() == body.encode()


async def test_the_same_words_again_are_new_turns(talk, program):
    talk.script(lambda _: Reply("OK"))
    for n in range(4):
        await program.ask(*[user("go"), assistant("OK")] * n, user("go"))
    view = await program.recorded(4)
    assert shown(view) == ["go", "OK"] * 4


@every_format
async def test_a_retry_supersedes_the_broken_turn(talk, program, format):
    talk.script(HttpError(529), LOOK, Reply("Half", ErrorFrame()), Reply("Done."))
    await program.ask(user("Go."), status=529)
    failed = (await program.recorded(1)).runs[0]
    assert (failed.status, failed.error) == ("failed", "The model provider is overloaded.")
    await program.ask(user("Go."))
    for _ in range(2):
        await program.ask(user("Go."), *called(format, "a"), result(format, "a", "A"))
    view = await program.recorded(4)
    assert shown(view) == ["Go.", ("succeeded", "A"), "Done."]
    assert statuses(view.turns[1:]) == ["superseded", "complete", "superseded", "complete"]


async def test_a_message_without_an_answer_is_not_repeated(talk, program):
    talk.script(HttpError(500), Reply("Both."))
    await program.ask(user("One."), status=500)
    await program.ask(user("One."), user("Two."))
    assert shown(await program.recorded(2)) == ["One.", "Two.", "Both."]


async def test_words_to_go_on_from_are_no_turn(talk, program):
    talk.script(Reply("1}"), Reply("Yes."))
    await program.ask(user("JSON."), assistant('{"a":'))
    await program.ask(user("JSON."), assistant('{"a":1}'), user("Sure?"))
    assert shown(await program.recorded(2)) == ["JSON.", "1}", "Sure?", "Yes."]


@pytest.mark.parametrize("format", ["openai"])
async def test_the_provider_holds_the_history(talk, program, format):
    async def ask(input, previous):
        answer = await program.ask(input=input, previous_response_id=previous)
        return re.search(r"resp_\w+", answer.decode())[0]

    talk.script(LOOK, Reply("Found."), Reply("One."), Reply("Two."), Reply("Anew."))
    previous = await ask([result(format, "a", "A")], await ask("Look.", None))
    previous = await ask("More.", previous)
    await ask("More.", previous)
    await ask("More.", previous)
    seen = ["Look.", ("succeeded", "A"), "Found.", "More.", "One.", "More.", "Anew."]
    assert shown(await program.recorded(5)) == seen


async def test_two_requests_at_once(talk, program):
    go = asyncio.Event()
    talk.script(Reply(Text(["Slow ", Wait(go), "one."])), Reply("Fast one."))
    slow = asyncio.create_task(program.ask(user("First.")))
    await talk.app.provider.request(0)
    await program.ask(user("Second."))
    await program.until(lambda view: shown(view) == ["First.", "Slow "])
    go.set()
    await slow
    assert shown(await program.recorded(2)) == ["First.", "Slow one.", "Second.", "Fast one."]


async def test_a_result_after_another_request_is_a_resolution(talk, program):
    talk.script(LOOK, Reply("A title."), Reply("Done."))
    await program.ask(user("Go."))
    await program.ask(user("Name this chat."))
    await program.ask(user("Go."), *called("anthropic", "a"), result("anthropic", "a", "A"))
    view = await program.recorded(3)
    assert shown(view) == [
        "Go.",
        ("cancelled", "interrupted"),
        "Name this chat.",
        "A title.",
        "Done.",
    ]
    assert view.calls[0].may_have_run
    assert [each.result for each in view.calls[0].resolutions] == ["A"]


async def test_errors_images_and_broken_text(talk, program):
    talk.script(LOOK, Reply("Sorry."))
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(PNG).decode()}
    asked = user([{"type": "image", "source": source}, {"type": "text", "text": "What?"}])
    await program.ask(asked)
    failure = result("anthropic", "a", "No \0 such.")
    failure["content"][0]["is_error"] = True
    await program.ask(asked, *called("anthropic", "a"), failure)
    view = await program.recorded(2)
    assert shown(view) == ["What?", ("failed", "No \0 such."), "Sorry."]
    assert await talk.user.file(talk.id, view.blocks[1].file.id) == PNG
    await program.ask(user("Half \ud83d"), status=400)
    assert shown(await program.recorded(3))[-1] == "Half \ufffd"
    talk.requests.clear()


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply(Call("look", '{"a'), stop="length"), "truncated"),
        (Reply(Call("look", "[")), "invalid_arguments"),
    ],
)
async def test_a_call_that_cannot_run(talk, program, reply, reason):
    talk.script(reply)
    await program.ask(user("Go."))
    view = await program.recorded(1)
    assert (view.calls[0].reason, statuses(view.runs)) == (reason, ["finished"])


async def test_a_cut_stream_is_cut_for_the_program_too(talk, program):
    talk.script(Reply(Text(["Half", Cut()])))
    with pytest.raises(Exception, match="payload is not completed"):
        await program.ask(user("Go."))
    view = await program.recorded(1)
    assert (shown(view), statuses(view.runs)) == (["Go.", "Half"], ["failed"])


async def test_a_program_that_hangs_up_stops_the_provider(talk, program):
    talk.script(Reply(Text(["Half", Stall()])))
    async with program.open(program.body([user("Go.")])) as response:
        await response.content.readuntil(b"Half")
    await talk.requests[0].closed.wait()
    view = await program.recorded(1)
    assert (shown(view), statuses(view.runs)) == (["Go.", "Half"], ["cancelled"])


async def test_a_proxied_conversation_is_never_served(talk, program):
    talk.script(LOOK, HttpError(400))
    await program.ask(user("Go."))
    view = await program.recorded(1)
    assert (statuses(view.runs), states(view.calls[0])) == (["waiting"], ["preparing", "queued"])
    for client in (talk.user, talk.app.client("user", roles=[view.calls[0].waits_for])):
        assert [entry async for entry in client.work()] == []
        with pytest.raises(Conflict):
            await client.post_result(talk.id, "1.0", "forged")
    assert (await talk.user.cancel(talk.id)).status == "cancelled"
    await program.ask(user("Again."), status=400)
    await program.recorded(2)
    operator, id = talk.operator, talk.id
    for refused in (
        talk.send(),
        talk.user.regenerate(id),
        operator.retry(id),
        operator.fork(id, 1),
    ):
        with pytest.raises(Conflict, match="proxy"):
            await refused
    assert "turn_requested" not in {event.type for event in await talk.events()}
    log = talk.app.conversations.sources.log
    for partition in range(log.partitions):
        subject = f"turnlog.log.{partition}.default.{id}.facts"
        seq = 1
        while message := await log.get(partition, seq=seq, next_by_subj=subject):
            assert message.data.partition(b"\n")[0].endswith(b" -")
            seq = message.seq + 1
    assert len(talk.requests) == 2


async def test_only_its_own_user_records_and_only_if_it_is_not_served(talk, program):
    talk.script(lambda _: Reply("Hello."))
    served = talk.another()
    before = await served.ask("Served.")
    await program.ask(user("Mine."))
    await Program.of(talk.app, talk.id, subject="mallory").ask(user("Theirs."))
    await Program.of(talk.app, served.id).ask(user("Proxied."))
    await program.ask(user("Mine too."))
    assert shown(await program.recorded(2)) == ["Mine.", "Hello.", "Mine too.", "Hello."]
    assert await talk.user.view(served.id) == before


async def test_an_export_of_it_stays_proxied(talk, program):
    talk.script(LOOK)
    await program.ask(user("Hi."), assistant("Hello."), user("Go."))
    await program.recorded(2)
    copy = talk.another()
    await talk.operator.import_file(await talk.operator.export(talk.id), id=copy.id)
    assert shown(await talk.user.view(copy.id))[1:] == [
        "Hello.",
        "Go.",
        ("cancelled", "interrupted"),
    ]
    with pytest.raises(Conflict, match="proxy"):
        await copy.send()
