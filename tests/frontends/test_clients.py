"""The stock clients against the real server. `expect` compares each page with the view."""

import asyncio
import json

import pytest

from tests.frontends import shop
from tests.frontends.pages import check
from tests.frontends.shop import LOCATE, PNG, effects, released
from tests.runs.talk import every_format
from turnlog.testing import (
    Call,
    ErrorFrame,
    HttpError,
    Interleave,
    Reply,
    Stall,
    Text,
    Thinking,
    Wait,
)

AGENTS = shop.AGENTS
INVOICE = Call("get_invoice", {"id": "INV-2291"})


@pytest.fixture(autouse=True)
def no_effects_yet():
    effects.clear()


def shows(*item):
    return lambda screen: list(item) in [each[: len(item)] for each in screen.items]


def told(talk):
    return talk.requests[-1].raw.decode()


def only(*clients):
    return pytest.mark.parametrize("node", clients, indirect=True)


@every_format
async def test_the_invoice_conversation(page, talk, format):
    talk.script(
        Reply(Thinking("Look it up."), Text("Let me check.", pace=0.005), INVOICE),
        Reply(Text("It was paid.", pace=0.005)),
        Reply("You are welcome."),
    )
    screen = await page.expect("finished", "send", text="Has INV-2291 been paid?")
    assert [item[0] for item in screen.items] == ["user", "thinking", "text", "call", "text"]
    screen = await page.expect("finished", "send", text="Thanks.")
    assert screen.ran == []
    assert "MESSAGES_SNAPSHOT" not in str(getattr(screen, "events", ""))
    fresh = await page.node.open(talk)
    assert (await fresh.do("load")).items == screen.items


@pytest.mark.parametrize("format", ["anthropic", "openai"])
async def test_parallel_calls_and_texts_keep_their_order(page, talk, format):
    blocks = (
        Text(["", "One ", "two."], pace=0.01),
        Call("get_invoice", {"id": "A"}, pace=0.01),
        Text("Three four.", pace=0.01),
        Call("get_invoice", {"id": "none"}),
        Call("repeat", {"times": "2"}),
        Call("missing", '{"cut'),
    )
    talk.script(Reply(Interleave(*blocks, close=[5, 3])), Reply("Done."))
    screen = await page.expect("finished", "send", text="Go.")
    assert [card["state"] for card in screen.cards] == ["succeeded", "failed"] * 2


@pytest.mark.parametrize("approved", [True, False])
async def test_the_user_decides_their_own_call(page, talk, approved):
    talk.script(
        Reply(Thinking("Hm."), "Paying.", INVOICE, Call("pay", {"amount": 5})), Reply("So.")
    )
    assert (await page.expect("waiting", "send", text="Pay.")).asked == ["1.3"]
    screen = await page.expect("finished", "decide", call="1.3", approved=approved, comment="Why")
    assert (screen.asked, effects) == ([], [5] * approved)
    assert screen.cards[1]["approval"]["comment"] == "Why"
    if page.node.client == "ag-ui":
        calls = [(e["type"], e["toolCallId"]) for e in screen.events if "toolCallId" in e]
        assert calls == [("TOOL_CALL_RESULT", "1.3")]
    else:
        assert len(screen.messages) == 2


async def test_an_unanswered_question_is_asked_again(page, talk):
    talk.script(Reply(Call("pay", {"amount": 1}), Call("pay", {"amount": 2})), Reply("Done."))
    await talk.ask()
    assert (await page.expect("waiting", "load")).asked == ["1.0", "1.1"]
    if page.node.client == "ag-ui":
        # The client itself refuses to leave an interrupt out, so a new one is used.
        page = await page.node.open(talk)
    assert (await page.expect("waiting", "decide", call="1.1", approved=True)).asked == ["1.0"]
    await page.expect("finished", "decide", call="1.0", approved=True)
    assert effects == [2, 1]


async def test_edited_arguments_are_shown_and_a_late_answer_changes_nothing(page, talk):
    talk.script(Reply(Call("pay", {"amount": 5})), Reply("Done."))
    await page.expect("waiting", "send", text="Pay.")
    await talk.user.approve(talk.id, "1.0", args={"amount": 3})
    await talk.ended()
    await page.expect("finished", "decide", call="1.0", approved=False)
    assert effects == [3]


@only("ag-ui")
async def test_ag_ui_edits_arguments(page, talk):
    talk.script(Reply(Call("pay", {"amount": 5})), Reply("Done."))
    await page.expect("waiting", "send", text="Pay.")
    await page.expect("finished", "decide", call="1.0", approved=True, editedArgs={"amount": 2})
    assert effects == [2]


@pytest.mark.parametrize("decision", ["approve", "reject"])
async def test_anothers_approval_is_a_waiting_card(page, talk, decision):
    talk.script(Reply("Asking.", Call("refund", {"amount": 5})), Reply("Decided."))
    screen = await page.expect("waiting", "send", text="Refund.")
    assert (screen.asked, screen.cards[0]["approval"]["owner"]) == ([], "finance")
    patient = await page.node.open(talk, wait="true")
    following = patient.begin("load")
    await patient.until(lambda s: s.cards and s.streaming)
    await getattr(talk.operator, decision)(talk.id, "1.1")
    screen = await following
    assert screen.status == "finished"
    check(screen, await talk.ended())


@pytest.mark.parametrize("outcome", [{"output": "Oslo"}, {"error": "No signal."}])
async def test_a_front_end_tool(node, talk, outcome):
    talk.script(Reply(INVOICE, Call("locate", "")), Reply("I see."))
    page = await node.open(talk, tools=[LOCATE])
    screen = await page.expect("waiting", "send", text="Where am I?")
    assert screen.pending == screen.ran == ["1.1"]
    assert screen.cards[1]["waits_for"] == "user:user"
    screen = await page.expect("finished", "answer", call="1.1", **outcome)
    assert (screen.pending, screen.ran) == ([], ["1.1"])
    assert next(iter(outcome.values())) in told(talk)


async def test_a_reload_runs_nothing_and_can_answer_once(node, talk):
    talk.script(Reply(Call("locate")), Reply(Call("locate")), Reply("I see."))
    first, second = [await node.open(talk, tools=[LOCATE]) for _ in range(2)]
    await first.expect("waiting", "send", text="Where am I?")
    await first.expect("waiting", "answer", call="1.0", output="Oslo")
    screen = await second.expect("waiting", "load")
    assert (screen.ran, screen.pending) == ([], ["2.0"])
    await second.expect("finished", "answer", call="2.0", output="Bergen")
    await first.expect("finished", "answer", call="2.0", output="Paris")
    assert (await talk.ended()).calls[1].result == "Bergen"


async def test_a_declared_front_end_tool_is_pending_only_once_approved(node, talk):
    talk.script(Reply(Call("sign", {"text": "deal"})), Reply("Signed."))
    page = await node.open(talk, tools=[LOCATE | {"name": "sign"}])
    screen = await page.expect("waiting", "send", text="Sign.")
    assert (screen.asked, screen.pending) == (["1.0"], [])
    assert screen.ran == [] or node.client == "ag-ui"
    screen = await page.expect("waiting", "decide", call="1.0", approved=True)
    assert (screen.asked, screen.pending, screen.ran) == ([], ["1.0"], ["1.0"])
    await page.expect("finished", "answer", call="1.0", output="signature")


async def test_an_answer_to_a_stopped_run_is_posted_only_once(node, talk):
    talk.script(Reply(Call("locate")))
    page = await node.open(talk, tools=[LOCATE])
    await page.expect("waiting", "send", text="Where am I?")
    await talk.user.cancel(talk.id)
    screen = await page.expect("cancelled", "answer", call="1.0", output="Oslo")
    assert "may have taken effect" in screen.items[1][4][0]


async def test_a_stop_closes_every_open_call(page, talk):
    calls = [Call("get_invoice", ['{"id": "A"}'])]
    calls += [Call("get_invoice", ['{"id": ', '"B"}']) for _ in range(2)]
    talk.script(Reply(Thinking("Hm."), "Checking.", Interleave(*calls, order=[0, 1, 2, Stall()])))
    sending = page.begin("send", text="Go.")
    await page.until(lambda screen: len(screen.cards) == 3)
    await talk.user.cancel(talk.id)
    screen = await sending
    assert screen.status == "cancelled"
    check(screen, await talk.ended())


@pytest.mark.parametrize("reload", [False, True])
@pytest.mark.parametrize("during", ["text", "arguments", "tool"])
async def test_a_reconnect(page, talk, during, reload):
    gate = asyncio.Event()
    pause = {name: [Wait(gate)] if name == during else [] for name in ("text", "arguments")}
    text = Text(["Let me ", *pause["text"], "check."])
    call = Call("slow", ['{"key": ', *pause["arguments"], f'"{talk.id}"}}'])
    talk.script(Reply(Thinking("Hm."), text, call), Reply("Done."))
    state = {"arguments": "preparing", "tool": "running"}.get(during)

    def arrived(screen):
        if state:
            return [card["state"] for card in screen.cards] == [state]
        return shows("text", "Let me ")(screen)

    sending = asyncio.create_task(page.node.ask(page.name, "send", {"text": "Go."}))
    await page.until(arrived)
    await page.node.ask(page.name, "leave", {})
    await sending
    page = await page.node.open(talk) if reload else page
    following = page.begin("load" if reload else "reconnect")
    await page.until(lambda screen: screen.streaming and arrived(screen))
    gate.set()
    released.add(talk.id)
    screen = await following
    assert screen.status == "finished"
    check(screen, await talk.ended())


@pytest.mark.parametrize(
    ("again", "with_call"), [("Let me check it.", False), ("Let me", False), ("Let us see.", True)]
)
async def test_a_retried_turn_doubles_nothing(page, talk, again, with_call):
    gate = asyncio.Event()
    call = [Call("get_invoice", ['{"id"', Wait(gate), ErrorFrame()])] * with_call
    talk.script(
        Reply(Thinking("First idea."), "Let me check", *call, Wait(gate), ErrorFrame()),
        Reply(
            *[Thinking("First idea.")] * (again != "Let us see."), Text(again, pace=0.005), INVOICE
        ),
        Reply("Paid."),
    )
    sending = page.begin("send", text="Go.")
    await page.until(lambda s: shows("text", "Let me check")(s) and len(s.cards) == with_call)
    gate.set()
    screen = await sending
    assert screen.status == "finished"
    check(screen, await talk.ended())
    if page.node.client == "ai7" or (again == "Let me check it." and not with_call):
        assert getattr(screen, "marked", 0) == 0


@only("ai6", "ai7")
async def test_a_page_that_hides_nothing_reads_that_a_text_is_void(node, talk):
    gate, page = asyncio.Event(), await node.open(talk, sdk=6)
    talk.script(Reply("You owe 1", Wait(gate), ErrorFrame()), Reply("It is 120."))
    sending = page.begin("send", text="Go.")
    await page.until(shows("text", "You owe 1"))
    gate.set()
    parts = (await sending).messages[-1]["parts"]
    text = "".join(part.get("text", "") for part in parts)
    assert text == "You owe 1 … [broken off and discarded]\n\nIt is 120."


async def test_a_failed_run_is_an_error_and_the_chat_goes_on(page, talk):
    talk.script(HttpError(400), Reply("Hello."))
    await page.expect("error", "send", text="One.")
    await page.expect("finished", "send", text="Two.")


async def test_regenerating_and_editing_supersede(page, talk):
    talk.script(*(Reply(Thinking(f"Idea {n}."), f"Answer {n}.") for n in range(6)))
    await talk.ask("One.")
    await page.do("load")
    await page.expect("finished", "send", text="Two.")
    screen = await page.expect("finished", "regenerate", number=-1)
    assert screen.items[-3:] == [["user", "Two."], ["thinking", "Idea 2."], ["text", "Answer 2."]]
    await page.expect("finished", "edit", number=-1, text="Three.")
    await page.expect("finished", "regenerate", number=0)
    screen = await page.expect("finished", "edit", number=0, text="Zero.")
    assert screen.items == [["user", "Zero."], ["thinking", "Idea 5."], ["text", "Answer 5."]]
    assert len((await talk.ended()).turns) == 10


async def test_an_attachment_reaches_the_model_and_survives_an_edit(page, talk):
    talk.script(Reply("A dot."), Reply("Still a dot."))
    await page.expect("finished", "send", text="What is it?", image=PNG)
    assert PNG in told(talk)
    page = await page.node.open(talk)
    await page.do("load")
    await page.expect("finished", "edit", number=0, text="And now?")
    assert told(talk).count(PNG) == 1
    assert (await talk.ended()).transcript[1].file.name == "a.png"


async def test_a_message_queued_behind_a_running_one(page, talk):
    gate = asyncio.Event()
    talk.script(Reply(Text(["First ", Wait(gate), "answer."])), Reply("Second answer."))
    await talk.send("One.")
    sending = page.begin("send", text="Two.")
    await talk.until(lambda view: len(view.runs) == 2)
    gate.set()
    screen = await sending
    assert screen.status == "finished"
    assert screen.items[-2:] == [["user", "Two."], ["text", "Second answer."]]
    check(screen if page.node.client == "ag-ui" else await page.do("load"), await talk.ended())


async def test_a_message_queued_behind_a_waiting_one(page, talk):
    talk.script(Reply(Call("refund", {"amount": 5})), Reply("Refunded."), Reply("Second."))
    await page.expect("waiting", "send", text="One.")
    screen = await page.expect("queued", "send", text="Two.")
    assert screen.messages[-1]["role"] == "user"
    await talk.operator.approve(talk.id, "1.0")
    view = await talk.ended()
    check(await page.do("load"), view)


@pytest.mark.parametrize("format", ["discreet"])
async def test_private_tools_and_hidden_thinking_stay_hidden(page, talk, format):
    call = Call("score", {"key": "secret key"}, pace=0.005)
    asks = Call("consent", {"key": "to be seen"})
    talk.script(Reply(Thinking("secret idea"), call, asks), Reply("Done."))
    first = await page.expect("waiting", "send", text="Go.")
    assert (first.asked, first.items[-1][3]) == (["1.2"], {"key": "to be seen"})
    second = await page.expect("finished", "decide", call="1.2", approved=True)
    third = await (await page.node.open(talk)).do("load")
    assert "secret" not in json.dumps([vars(first), vars(second), vars(third)])


@only("ag-ui")
async def test_a_result_larger_than_a_frame(page, talk):
    talk.script(Reply(Call("repeat", {"times": 3_000_000})), Reply("Long."))
    for verb in ("send", "load"):
        screen = await page.do(verb, text="Go.")
        assert (screen.status, screen.items[-1]) == ("finished", ["text", "Long."])
        assert screen.items[1][4][0].endswith("the view has the rest]")
