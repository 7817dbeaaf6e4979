import asyncio
import contextlib
import dataclasses
import threading
from datetime import date
from decimal import Decimal

import pydantic
import pytest

from tests.runs.talk import PATIENCE, agents, eventually, every_format, states
from turnlog import Agent, Approval, CallContext, ToolError, tool
from turnlog.app import host
from turnlog.errors import Conflict
from turnlog.testing import Call, Reply

SETTINGS = {"lease_seconds": 0.5}
ran, go_on = [], threading.Event()


@pytest.fixture(autouse=True)
def _reset():
    ran.clear()
    go_on.clear()
    yield
    go_on.set()


def hold():
    ran.append("held")
    go_on.wait(PATIENCE * 2)
    return "released"


@tool
def block() -> str:
    return hold()


@tool
async def block_the_loop() -> str:
    return hold()


@tool(concurrency=2)
def limited() -> str:
    return hold()


@tool(timeout=0.1)
def pay_slowly() -> str:
    hold()
    return "paid 40"


@tool(timeout=0.1, read_only=True)
async def hang() -> None:
    await asyncio.Future()


@tool
async def quick(count: int = 1) -> int:
    ran.append(count)
    return count


ERRORS = {
    "told": ToolError("No such invoice."),
    "bug": KeyError("postgres://admin:hunter2@db"),
    "exit": SystemExit("hunter2"),
    "cancelled": asyncio.CancelledError("hunter2"),
    "stop": StopIteration("hunter2"),
    "network": ConnectionError("hunter2"),
}


@tool
def fail(how: str) -> None:
    ran.append(how)
    raise ERRORS[how]


@tool
async def fail_async(how: str) -> None:
    fail(how)


@tool(idempotent=True)
def flaky(failures: int, call: CallContext) -> str:
    ran.append((call.id, call.attempt, call.idempotency_key))
    if call.attempt <= failures:
        raise ConnectionError
    return "through"


class Total(pydantic.BaseModel):
    amount: Decimal


@dataclasses.dataclass
class Due:
    on: date


RESULTS = {
    "typed": (Total(amount="1.10"), Due(date(2026, 2, 14)), {1: float("nan")}),
    "nothing": None,
    "empty": "",
    "object": object(),
}


@tool
def give(what: str):
    return RESULTS[what]


@tool
def whoami(call: CallContext) -> list:
    who = [call.user.subject, call.user.tenant, call.user.roles, dict(call.user.context)]
    call.user.context.clear()
    return [*who, call.conversation, call.deps]


def ruled(name, **rules):
    return tool(name=name, approval=Approval(**rules))(quick)


def broken(*_):
    raise ValueError("hunter2")


@contextlib.asynccontextmanager
async def pool():
    yield {"loop": asyncio.get_running_loop()}


@tool
async def use_pool(call: CallContext) -> bool:
    return call.deps["loop"] is asyncio.get_running_loop()


async def greeting(user, conversation, deps):
    return f"{user.subject} in {conversation} with {list(deps)}"


AGENTS = [
    *agents(
        *(block, block_the_loop, limited, pay_slowly, hang, quick, fail, fail_async, flaky),
        *(give, whoami),
        ruled("bad_when", when=broken),
        ruled("bad_owner", owner=broken),
        ruled("bad_summary", summary=broken),
        ruled("odd_owner", owner=lambda *_: ""),
        ruled("hung_rule", when=lambda *_: hold()),
    ),
    Agent("pooled", "anthropic:m", tools=[use_pool], lifespan=pool, instructions=greeting),
    Agent("broken", "anthropic:m", instructions=broken),
    Agent("hung", "anthropic:m", instructions=lambda *_: hold()),
]


def by_name(request):
    """The message names the tools to call."""
    return Reply("Done.") if request.results else Reply(*map(Call, request.user_text.split()))


async def call(talk, name, **args):
    talk.script(Reply(Call(name, args)), lambda _: Reply("Done."))
    assert (await talk.ask()).answer == "Done."
    return (await talk.operator.view(talk.id)).calls[-1], talk.requests[-1].results[0]


async def test_arguments_are_repaired_once_for_the_card_the_tool_and_the_model(talk):
    card, result = await call(talk, "quick", count="5")
    assert card.args_text == '{"count": "5"}'
    assert (card.args, result.args, ran) == ({"count": 5}, {"count": 5}, [5])


@every_format
async def test_a_call_that_cannot_run_tells_the_model_how_to_correct_it(talk, format):
    bad = Call("quick", {"count": "many"}), Call("quick", "[1"), Call("qu ick!")
    talk.script(Reply(*bad), Reply(Call("quick")), Reply("Done."))
    view = await talk.ask()
    reasons = ["invalid_arguments", "invalid_arguments", "unknown_tool", None]
    assert ([card.reason for card in view.calls], ran) == (reasons, [1])
    assert states(view.calls[0]) == ["preparing", "failed"]
    wrong, unparsed, unknown = (result.content for result in talk.requests[1].results)
    assert "count" in wrong and "integer" in wrong
    assert "not valid JSON" in unparsed and "quick" in unknown


async def test_a_tool_errors_message_is_for_the_model_and_the_run_goes_on(talk):
    card, result = await call(talk, "fail", how="told")
    assert (card.state, card.reason, card.error) == ("failed", "tool_error", "No such invoice.")
    assert (result.content, result.is_error) == ("No such invoice.", True)


@pytest.mark.parametrize("name", ["fail", "fail_async"])
@pytest.mark.parametrize("how", ["bug", "exit", "cancelled", "stop", "network"])
async def test_an_unexpected_exception_goes_to_operators_alone_and_is_not_retried(talk, name, how):
    card, _ = await call(talk, name, how=how)
    assert (card.state, card.reason, ran) == ("failed", "tool_error", [how])
    assert "hunter2" in card.detail
    assert "hunter2" not in repr(await talk.user.view(talk.id)) + talk.requests[1].raw.decode()


async def test_an_idempotent_tool_is_tried_three_times_with_one_key_for_each_call(talk):
    talk.script(Reply(*(Call("flaky", {"failures": n}) for n in (1, 9))), Reply("Done."))
    recovered, lost = (await talk.ask()).calls
    assert states(recovered)[1:] == ["queued", "running", "queued", "running", "succeeded"]
    assert (lost.state, lost.reason) == ("failed", "tool_error")
    assert [attempt for id, attempt, _ in ran if id == lost.id] == [1, 2, 3]
    assert len({(id, key) for id, _, key in ran}) == len({key for *_, key in ran}) == 2


@pytest.mark.parametrize(
    ("what", "result"),
    [
        ("typed", [{"amount": "1.10"}, {"on": "2026-02-14"}, {"1": "NaN"}]),
        ("nothing", None),
        ("empty", ""),
    ],
)
async def test_a_result_is_stored_as_json(talk, what, result):
    card, _ = await call(talk, "give", what=what)
    assert (card.state, card.result) == ("succeeded", result)


async def test_a_result_with_no_json_form_is_not_taken_for_a_tool_that_did_not_run(talk):
    card, result = await call(talk, "give", what="object")
    assert card.state == "failed" and "ran to its end" in result.content


async def test_a_timeout_cancels_the_call_and_the_run_goes_on(talk):
    card, result = await call(talk, "hang")
    assert (card.state, card.reason, card.may_have_run) == ("cancelled", "timeout", False)
    assert (result.content, card.ms >= 90) == ("The tool timed out.", True)
    with pytest.raises(Conflict, match="no doubt"):
        await talk.operator.resolve(talk.id, card.id, ran=True)


async def unresolved(talk):
    return [each.id async for each in talk.operator.calls(conversation=talk.id, unresolved=True)]


async def test_a_plain_def_that_pays_after_its_timeout_is_never_said_not_to_have_run(talk):
    card, told = await call(talk, "pay_slowly")
    assert (card.state, card.reason, card.may_have_run) == ("cancelled", "timeout", True)
    assert "may have taken effect" in told.content and "did not run" not in told.content
    go_on.set()
    (card,) = (await talk.until(lambda view: view.calls[0].resolutions)).calls
    assert (card.state, card.resolutions[0].result) == ("cancelled", "paid 40")
    assert await unresolved(talk) == []
    await talk.ask("Well?")
    assert b"paid 40" in talk.requests[-1].raw
    assert told.content.encode() in talk.requests[-1].raw


async def test_an_operator_finds_and_resolves_a_call_that_may_have_run(talk):
    await call(talk, "pay_slowly")
    assert await unresolved(talk) == ["1.0"]
    for _ in range(2):
        card = await talk.operator.resolve(talk.id, "1.0", ran=False, comment="Not at the bank.")
    assert [(each.ran, each.by) for each in card.resolutions] == [(False, "operator")]
    assert (card.state, await unresolved(talk)) == ("cancelled", [])
    await talk.ask("Well?")
    assert b"did not take effect" in talk.requests[-1].raw


async def test_a_tool_that_runs_for_several_leases_is_not_handed_out_again(talk, shared_harness):
    talk.script(by_name)
    await talk.send("block")
    await talk.until_state("running")
    async with shared_harness.serve(AGENTS, only=["dispatcher"], **SETTINGS):
        await asyncio.sleep(4 * SETTINGS["lease_seconds"])
        go_on.set()
        (card,) = (await talk.wait()).calls
    assert (states(card), ran) == (["preparing", "queued", "running", "succeeded"], ["held"])


async def test_calls_past_a_tools_limit_stay_queued_and_hold_up_no_other_tool(talk):
    talk.script(by_name)
    await talk.send("limited limited limited quick")
    await talk.until_state("running", "running", "queued", "succeeded")
    await eventually(lambda: ran.count("held") == 2)
    go_on.set()
    assert {card.state for card in (await talk.wait()).calls} == {"succeeded"}


@pytest.mark.parametrize("blocking", [["block"] * 50, ["block_the_loop"]], ids=["plain", "async"])
async def test_a_blocking_tool_stalls_no_other_conversation(talk, blocking):
    talk.script(by_name)
    await talk.send(" ".join(blocking))
    await eventually(lambda: len(ran) == len(blocking))
    assert (await talk.another().ask("quick whoami")).answer == "Done."
    go_on.set()
    assert {card.result for card in (await talk.wait()).calls} == {"released"}
    await talk.ask("quick")
    assert ran.count(1) == 2


async def test_a_tool_that_needs_its_lifespan_waits_for_the_lifespans_loop(talk):
    talk.script(by_name)
    await talk.send("block_the_loop")
    await eventually(lambda: ran)
    pooled = talk.another(agent="pooled")
    await pooled.send("use_pool")
    await talk.another("c").ask("quick")
    go_on.set()
    assert (await pooled.wait()).calls[0].result is True
    asked = next(each for each in talk.requests if each.user_text == "use_pool")
    assert asked.instructions == f"user in {pooled.id} with ['loop']"


@pytest.mark.parametrize("name", ["bad_when", "bad_owner", "bad_summary", "odd_owner", "hung_rule"])
async def test_a_rule_that_raises_or_hangs_fails_the_call_unstarted(talk, monkeypatch, name):
    if name == "hung_rule":
        monkeypatch.setattr(host, "RULE_SECONDS", 0.1)
    card, told = await call(talk, name)
    assert (states(card), 1 in ran, bool(card.detail)) == (["preparing", "failed"], False, True)
    assert "did not run" in told.content and "hunter2" not in told.content


@pytest.mark.parametrize(("agent", "cause"), [("broken", "hunter2"), ("hung", "no answer")])
async def test_instructions_that_raise_or_hang_fail_the_run(talk, monkeypatch, agent, cause):
    if agent == "hung":
        monkeypatch.setattr(host, "RULE_SECONDS", 0.1)
    talk.agent = agent
    (run,) = (await talk.ask()).runs
    assert (run.status, run.reason, run.detail, talk.requests) == (
        "failed",
        "agent_error",
        None,
        [],
    )
    assert cause in (await talk.operator.view(talk.id)).runs[0].detail


async def test_a_run_can_be_stopped_while_a_rule_hangs(talk):
    talk.script(by_name)
    await talk.send("hung_rule")
    await eventually(lambda: ran)
    await talk.user.cancel(talk.id)
    view = await talk.ask("whoami")
    assert [card.state for card in view.calls] == ["cancelled", "succeeded"]


async def test_a_tool_sees_the_caller_as_recorded_and_cannot_change_the_record(talk):
    talk.user = talk.app.client("ann", tenant="acme", roles=["staff"], context={"plan": "pro"})
    talk.script(Reply(Call("whoami")), Reply(Call("whoami")), Reply("Done."))
    seen = ["ann", "acme", ["staff"], {"plan": "pro"}, talk.id, None]
    assert [card.result for card in (await talk.ask()).calls] == [seen, seen]
