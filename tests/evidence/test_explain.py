import json
import threading

import pytest

from turnlog import Agent, Approval, ToolError, tool
from turnlog.errors import Forbidden, NotFound
from turnlog.evidence.diff import Diff
from turnlog.testing import Call, Cut, Raw, Reply, Thinking

FORMATS = ["anthropic", "openai", "openai-chat"]
policy = {"text": ""}
release = threading.Event()


@tool(read_only=True)
async def look(id: str, limit: int = 10) -> dict:
    """Look up an invoice."""
    if id == "INV-404":
        raise ToolError(f"No invoice {id}. The last one is INV-2291.")
    return {"error": f"{id} is void"} if id == "INV-410" else {"sum": 1840.5, "currency": "EUR"}


@tool(approval=Approval(owner="finance"))
def refund(amount: float) -> str:
    """Refund an invoice."""
    return "done"


@tool(timeout=0.05)
def wire() -> str:
    """Send money."""
    release.wait(30)
    return "sent as TXN-5501"


AGENTS = [
    Agent(name, f"{name}:m", instructions=lambda *_: policy["text"], tools=[look, refund, wire])
    for name in FORMATS
]


@pytest.fixture
def chat(shared_app, request):
    class Chat:
        id = "".join(filter(str.isalnum, request.node.name))[-100:]
        path = f"/v1/conversations/{id}"
        app = shared_app

        async def say(self, text, *replies, agent=None, id=id):
            shared_app.provider.script(*replies)
            return await shared_app.ask(text, id, agent)

        async def get(self, path, kind):
            return await shared_app.operator.request("GET", self.path + path, kind)

        async def explained(self):
            told = await shared_app.operator.explain(self.id)
            return [(e.text, e.source) for e in told.evidence], [f.kind for f in told.findings]

    policy["text"] = ""
    return Chat()


async def test_a_result_need_not_repeat_the_id_that_it_was_asked_for(chat):
    lookup = Reply("Checking INV-2291.", Call("look", {"id": "INV-2291", "limit": 100}))
    await chat.say("Is invoice 2291, INV-2291, paid?", lookup, Reply("INV-2291: €1,840.50."))
    await chat.say("How much was INV-2291?", Reply("1840.50 EUR"))
    assert await chat.explained() == (
        [("INV-2291", "user"), ("INV-2291", "user"), ("€1,840.50", "1.1"), ("1840.50 EUR", "1.1")],
        [],
    )


async def test_the_models_own_words_and_later_news_back_nothing(chat):
    first = Reply(Thinking("PO-77"), "It is 1,840.50, PO-77.", Call("look", {"id": "PO-77"}))
    await chat.say("Hello", first, Reply("PO-77 is 1,840.50."))
    await chat.say("PO-77?", Reply("Yes."))
    evidence, _ = await chat.explained()
    assert evidence == [("1,840.50", None), ("PO-77", None), ("PO-77", None), ("1,840.50", "1.2")]


async def test_an_error_backs_what_it_adds_but_not_what_it_echoes(chat):
    calls = Reply(Call("look", {"id": "INV-404"}), Call("look", {"id": "INV-410"}))
    await chat.say("Hello", calls, Reply("INV-404, INV-410 or INV-2291."))
    evidence, _ = await chat.explained()
    assert evidence == [("INV-404", None), ("INV-410", None), ("INV-2291", "1.0")]


@pytest.mark.parametrize("format", FORMATS)
async def test_instructions_count_as_they_were_at_that_turn(chat, format):
    for text in ("The fee is $25.", "The fee is $25.", "The fee is $30.", ""):
        policy["text"] = text
        await chat.say("Fee?", Reply("$25 or $30"), agent=format)
    evidence, _ = await chat.explained()
    told = "instructions"
    assert [source for _, source in evidence] == [told, None, told, None, None, told, None, None]


async def test_an_answer_with_nothing_to_match_still_shows_that_nothing_was_looked_up(chat):
    await chat.say("Hello", Reply("Hello! 1. Ask me. 2. Wait."))
    assert await chat.explained() == ([], [])
    await chat.say("Is INV-2291 paid?", Reply("Yes, it is."))
    assert await chat.explained() == ([], ["no_lookup"])


async def test_the_right_number_in_another_currency_is_flagged(chat):
    await chat.say("INV-7?", Reply(Call("look", {"id": "INV-7"})), Reply("It is $1,840.50."))
    assert await chat.explained() == ([("$1,840.50", "1.0")], ["other_currency"])


async def test_a_lookup_that_the_model_got_right_at_last_is_no_missing_effect(chat):
    tries = [Call("look", {}), Call("lok", {}), Call("look", {"id": "INV-7"})]
    await chat.say("INV-7?", *map(Reply, tries), Reply("Found."))
    assert await chat.explained() == ([], [])


async def test_retried_and_cut_off_text_raises_no_alarm(chat):
    await chat.say("Hello", Reply("PO-11 is", Cut()), Reply("See INV-22", stop="length"))
    assert await chat.explained() == ([], [])


async def test_a_finished_run_whose_effect_did_not_happen_is_pointed_out(chat, cli):
    await chat.say("Refund $50.", Reply("Refunded!", Call("refund", {"amount": 50})), Reply("Bye."))
    assert await chat.explained() == ([], [])
    await chat.app.operator.reject(chat.id, "1.1")
    await chat.app.user.wait(chat.id)
    assert await chat.explained() == ([], ["no_effect"])
    assert b"cancelled (rejected)" in await cli(chat.app, "explain", chat.id, "1.1")


async def test_each_step_of_a_call_cites_its_event_and_writer(chat):
    await chat.say("Refund me.", Reply(Call("refund", {"amount": 500})), Reply("$45, not $500."))
    await chat.app.operator.approve(chat.id, "1.0", args={"amount": 45})
    await chat.app.user.wait(chat.id)

    steps = (await chat.app.operator.explain_call(chat.id, "1.0")).steps
    assert [(step.state, step.event.type, step.writer) for step in steps] == [
        ("preparing", "frame", "ingest"),
        ("awaiting_approval", "approval_requested", "ingest"),
        ("queued", "call_decided", "approvals"),
        ("running", "call_started", "dispatcher"),
        ("succeeded", "call_succeeded", "dispatcher"),
    ]
    assert "tool_use" in steps[0].event.data and steps[0].after_ms is None
    total = (steps[-1].at - steps[0].at).total_seconds()
    assert sum(step.after_ms for step in steps[1:]) == round(total * 1000)
    assert await chat.explained() == (
        [("$45", "1.0"), ("$500", None)],
        ["unknown_argument", "not_found"],
    )


async def test_a_late_result_backs_only_later_answers(chat):
    view = await chat.say("Pay.", Reply(Call("wire")), Reply("It is TXN-5501."))
    release.set()
    async for update in chat.app.user.updates(chat.id, after=view.seq):
        if update.blocks:
            break
    await chat.say("And?", Reply("It is TXN-5501."))
    evidence, kinds = await chat.explained()
    assert (evidence, kinds) == (
        [("TXN-5501", None), ("TXN-5501", "1.0")],
        ["not_found", "no_effect"],
    )
    steps = (await chat.app.operator.explain_call(chat.id, "1.0")).steps
    assert (steps[-1].state, steps[-1].event.type) == ("resolved", "call_resolved")


async def test_the_providers_frames_can_be_read_with_fields_that_turnlog_does_not_know(chat):
    odd = b'event: novelty\ndata: {"type": "novelty",  "x": 1}\n\n'
    await chat.say("Hello", Reply("One", Raw(odd), "two"))
    frames = [e.data.strip() async for e in chat.app.operator.events(chat.id) if e.type == "frame"]
    assert "\n\n".join(frames) == chat.app.provider.requests[-1].sent.decode().strip()
    assert odd.decode().strip() in frames


async def test_a_diff_has_what_differs_and_not_times_or_ids(chat, cli):
    same = Reply(Call("look", {"id": "A"})), Reply("Paid.")
    await chat.say("Hello", *same)
    await chat.say("Hello", *same, id="twin")
    assert await chat.app.operator.diff(chat.id, "twin") == Diff(chat.id, "twin", 3, [], [])

    policy["text"] = "Be brief."
    other = Reply(Call("look", {"id": "B"})), Reply("Paid."), Reply("Bye\x1b[2J")
    await chat.say("Hello", *other, id="other")
    await chat.app.ask("Thanks", "other")
    diff = await chat.app.operator.diff(chat.id, "other")
    assert [(c.role, c.a and c.a.args, c.b.kind, c.fields) for c in diff.changes] == [
        ("assistant", {"id": "A"}, "call", ["args"]),
        ("user", None, "text", []),
        ("assistant", None, "text", []),
    ]
    assert (diff.same, [(s.name, s.b) for s in diff.settings]) == (
        2,
        [("instructions", "Be brief.")],
    )
    printed = await cli(chat.app, "diff", chat.id, "other")
    assert b'+ args: {"id":"B"}' in printed and b"\x1b" not in printed


async def test_only_an_operator_of_the_tenant_may_ask(chat):
    await chat.say("Hello", Reply(Call("look", {"id": "A"})), Reply("Paid."))
    app = chat.app
    stranger = app.client("operator", tenant="other", roles=["operator"])
    everywhere = app.client("root", tenant="*", roles=["operator"])
    for rest in ("explanation", "calls/1.0/explanation", "turns/1/request", f"diff/{chat.id}"):
        path = f"{chat.path}/{rest}"
        for client, error in (
            (app.user, Forbidden),
            (stranger, NotFound),
            (app.client("x"), NotFound),
        ):
            with pytest.raises(error):
                await client.request("GET", path, dict)
        assert await everywhere.request("GET", path, dict)
    for rest in ("calls/0.0/explanation", "turns/0/request", "turns/3/request", "diff/nothing"):
        with pytest.raises(NotFound):
            await chat.get(f"/{rest}", dict)
    assert json.dumps(await chat.get("/explanation", dict)).count("no model call") == 1
