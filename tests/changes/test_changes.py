import asyncio
import json
import sys

import msgspec
import pytest
from faststream.nats import NatsBroker

import turnlog
from tests.changes.stream import (
    ANSWER,
    ASKING,
    ROOT,
    TOOL_RUN,
    jetstream,
    kinds,
    lookup,
    model,
    plain,
    read,
    refund,
    validator,
)
from tests.proxy.program import Program, called, result, user
from tests.runs.talk import agents, eventually, every_format
from turnlog.changes import subscriber
from turnlog.errors import Invalid
from turnlog.testing import Call, Cut, Reply, Thinking


@turnlog.tool(timeout=0.05)
async def stubborn() -> str:
    """Outlasts its timeout."""
    await asyncio.sleep(60)


AGENTS = agents(lookup, refund, stubborn)
REFUND = 'refund {"id": "A", "amount": 5}'


@pytest.fixture
def talk(talk):
    talk.script(model)
    return talk


async def valid(talk):
    changes = await read(talk.app, talk.id)
    for change in changes:
        validator.validate(change)
    assert len({change["id"] for change in changes}) == len(changes)
    places = [(change["seq"], change["offset"]) for change in changes]
    assert places == sorted(places)
    return changes


@every_format
async def test_each_state_is_a_change_with_the_item_as_it_then_was(talk, format):
    await talk.ask("lookup")
    changes = await valid(talk)
    assert kinds(changes) == TOOL_RUN
    assert {(c["tenant"], c["user"], c["agent"]) for c in changes} == {("default", "user", format)}

    view = plain(await talk.operator.view(talk.id))
    cards = [change for change in changes if change["kind"].startswith("call.")]
    assert [card["item"]["result"] for card in cards] == [None, None, None, "xx"]
    for n, (card, step) in enumerate(zip(cards, view["blocks"][2]["history"], strict=True)):
        assert card["item"]["history"] == view["blocks"][2]["history"][: n + 1]
        assert [card[f] for f in ("seq", "offset", "at")] == [
            step["seq"],
            step["offset"],
            step["at"],
        ]
    last = {}
    for change in changes:
        item = change["item"]
        last[item.get("turn"), item.get("index")] = item
    assert all(item in last.values() for item in view["runs"] + view["turns"] + view["blocks"])
    assert msgspec.convert(changes[0], turnlog.Change).item["text"] == "lookup"

    events = {(event.seq, event.offset): event.type for event in await talk.events()}
    causes = {change["kind"]: events[change["seq"], change["offset"]] for change in changes}
    assert [causes[kind] for kind in ("run.queued", "run.running", "run.finished")] == [
        "message_received",
        "run_started",
        "run_ended",
    ]


async def test_an_approval_shows_in_the_call_and_the_run(talk):
    await talk.ask(REFUND)
    await talk.operator.approve(talk.id, "1.1", args={"id": "A", "amount": 3})
    await talk.ended()
    changes = await valid(talk)
    middle = ["call.awaiting_approval", "run.waiting", "call.queued", "run.running", "call.running"]
    assert kinds(changes) == [*ASKING, *middle, "call.succeeded", *ANSWER]
    waiting, _, queued = (change["item"] for change in changes[len(ASKING) :][:3])
    assert (waiting["args"]["amount"], waiting["approval"]["by"]) == (5, None)
    assert (queued["args"]["amount"], queued["approval"]["by"]) == (3, "operator")


async def test_a_broken_turn_and_thinking_are_announced(talk):
    talk.script(Reply("Half", Call("lookup"), Cut()), Reply(Thinking("Hm."), "Whole."))
    await talk.ask()
    assert kinds(await valid(talk))[4:] == [
        *("turn.streaming", "call.preparing", "block.text", "call.cancelled", "turn.superseded"),
        *("turn.streaming", "block.thinking", *ANSWER[1:]),
    ]


async def test_replaced_turns_are_superseded_without_their_blocks_again(talk):
    talk.script(Reply("First."), Reply("Second."))
    await talk.ask()
    await talk.wait((await talk.user.regenerate(talk.id)).run)
    changes = await valid(talk)
    texts = [change["item"]["text"] for change in changes if change["kind"] == "block.text"]
    assert texts.count("First.") == texts.count("Second.") == 1
    assert 1 in [c["item"]["turn"] for c in changes if c["kind"] == "turn.superseded"]


async def test_a_resolution_is_announced_and_feedback_is_not(talk):
    await talk.ask("stubborn")
    await talk.user.feedback(talk.id, "expanded", call="1.1")
    await talk.user.feedback(talk.id, "wrong", run=0)
    await talk.operator.resolve(talk.id, "1.1", ran=True)
    changes = await valid(talk)
    assert kinds(changes)[-6:] == ["call.cancelled", *ANSWER, "call.resolved"]
    assert changes[-1]["item"]["resolutions"][0]["by"] == "operator"


async def test_exception_details_stay_out(talk):
    await talk.ask('lookup {"size": -1}')
    assert "hunter2" in (await talk.operator.view(talk.id)).calls[0].detail
    changes = await valid(talk)
    assert "call.failed" in kinds(changes) and "hunter2" not in json.dumps(changes)


async def test_copies_are_silent_until_an_import_goes_on(talk):
    await talk.ask("lookup")
    fork, copy = talk.another("fork"), talk.another("copy")
    await talk.operator.fork(talk.id, 1, id=fork.id)
    await talk.operator.wait(fork.id)
    await talk.operator.import_file(await talk.operator.export(talk.id), id=copy.id)
    assert await valid(fork) == await valid(copy) == []
    await copy.ask("lookup")
    changes = await valid(copy)
    assert kinds(changes) == TOOL_RUN and changes[0]["item"]["run"] == 1


async def test_a_large_result_is_abridged_and_the_subscriber_gets_it_whole(talk):
    await talk.ask('lookup {"size": 4000000}')
    changes = await valid(talk)
    assert kinds(changes) == TOOL_RUN
    (large,) = [change for change in changes if "object" in change]
    assert large["item"]["state"] == "succeeded" and "result" not in large["item"]
    async with jetstream(talk.app.settings.nats_url) as js:
        objects = await js.object_store("TURNLOG_LARGE_CHANGES")
        whole = json.loads((await objects.get(large["object"])).data)
    assert whole["item"] == large["item"] | {"result": "x" * 4_000_000}

    broker, got = NatsBroker(talk.app.settings.nats_url, logger=None), []

    @subscriber(broker, "large", "call.succeeded", tool="lookup")
    async def note(change):
        got.append(change)

    async with broker:
        await broker.start()
        await eventually(lambda: any(change.id == large["id"] for change in got))
    assert plain(got[-1]) == whole


async def test_a_call_that_a_caller_made_up_is_not_taken_for_the_apps_tool(talk):
    program, got = Program.of(talk.app, f"{talk.id}-proxied"), {True: [], False: []}
    (asked,) = called("anthropic", "a")
    asked["content"][0]["name"] = "refund"
    await program.ask(user("Hi."), asked, result("anthropic", "a", "refunded 1000000"))
    await program.recorded(2)
    assert "call.succeeded" in kinds(await read(talk.app, program.id))
    await talk.ask(REFUND)
    await talk.operator.approve(talk.id, "1.1")

    broker = NatsBroker(talk.app.settings.nats_url, logger=None)
    for external, seen in got.items():

        @subscriber(broker, f"made-{external}", "call.succeeded", tool="refund", external=external)
        async def note(change, seen=seen):
            seen.append(change.conversation)

    async with broker:
        await broker.start()
        await eventually(lambda: all(talk.id in seen for seen in got.values()))
    assert program.id in got[True] and program.id not in got[False]


async def test_a_subscriber_keeps_its_place_and_its_order_through_errors(talk):
    user, got, failed = talk.app.client("ann", tenant="acme"), [], set()

    async def listen(count):
        broker = NatsBroker(talk.app.settings.nats_url, logger=None)

        @subscriber(broker, "acme", "*.*", tenant="acme", retry_after=0.01, timeout=2)
        async def note(change):
            if change.kind.startswith("call.") and change.id not in failed:
                failed.add(change.id)
                raise RuntimeError
            got.append(change.kind)

        async with broker:
            await broker.start()
            await eventually(lambda: len(got) >= count)

    for runs in (1, 2):
        await talk.ask("lookup")
        await user.ask(talk.id, talk.agent, "lookup")
        await listen(runs * len(TOOL_RUN))
    assert got == TOOL_RUN * 2


@pytest.mark.parametrize(
    "given",
    [{"kind": "call.done"}, {"kind": "run.*", "tool": "x"}, {"kind": "*.*", "tenant": "a.b"}],
)
def test_a_subscriber_that_could_never_hear_anything_is_refused(given):
    with pytest.raises(Invalid):
        subscriber(NatsBroker(), "name", **given)


async def test_the_examples(talk):
    rejected = talk.another()
    for each in (talk, rejected):
        await each.ask('refund {"id": "EX", "amount": 7}')
    await talk.operator.reject(rejected.id, "1.1")
    await talk.operator.approve(talk.id, "1.1")

    async def printed(name, wanted, count):
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            ROOT / "examples" / name,
            env={"TURNLOG_NATS_URL": talk.app.settings.nats_url},
            stdout=asyncio.subprocess.PIPE,
        )
        lines = []
        try:
            async for line in process.stdout:
                lines += [line.decode()] if wanted in line.decode() and b" - " not in line else []
                if len(lines) == count:
                    return lines
        finally:
            process.kill()
            await process.wait()

    (booked,), notes = await asyncio.gather(
        printed("billing_consumer.py", "'EX'", 1), printed("notifier.py", f" in {talk.id}", 4)
    )
    assert booked.endswith(" {'id': 'EX', 'amount': 7} refunded 7.0 operator\n")
    notes = [json.loads(note) for note in notes]
    assert {note["to"] for note in notes} == {"default/finance"}
    for id, outcome in ((talk.id, "approve"), (rejected.id, "reject")):
        asked, told = (note["text"] for note in notes if f" in {id} " in note["text"])
        assert "waits until" in asked and told.endswith(f"{outcome} by operator")


def test_the_page_shows_the_example_that_is_run():
    example = (ROOT / "examples/billing_consumer.py").read_text()
    assert example in (ROOT / "docs/changes.md").read_text()
