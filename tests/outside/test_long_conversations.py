import json

import pytest

from tests.runs.talk import FORMATS, agents, every_format
from turnlog import Agent, Model, tool
from turnlog.testing import Call, ErrorFrame, HttpError, Reply, Text, Thinking

LIMIT = 6_000
TOO_LONG = {
    "anthropic": HttpError(400, "prompt is too long: 2100 tokens > 1500 maximum"),
    "openai": ErrorFrame(400, "Your input exceeds the context window of this model."),
    "openai-chat": HttpError(400, "This model's maximum context length is 1500 tokens."),
}


@tool(read_only=True)
def dump(lines: int) -> str:
    """Print the log."""
    return "\n".join(f"line {n}" for n in range(lines))


AGENTS = [
    *agents(dump),
    Agent("known", Model("anthropic:m", context_window=LIMIT // 4), tools=[dump]),
    Agent("backed", "anthropic:m", fallback="openai-chat:spare", tools=[dump]),
    Agent(
        "tuned",
        Model("anthropic:m", settings={"temperature": 0.2, "cache_control": None}),
    ),
]


def small_model(request):
    """It looks something up for each message, and then answers."""
    if len(request.raw) > LIMIT:
        refusal = TOO_LONG[request.format]
        return Reply(refusal) if isinstance(refusal, ErrorFrame) else refusal
    if request.results:
        return Reply(Text(["Done."]))
    lines = int(request.user_text.split()[-1])
    return Reply(Thinking(["Hm."]), Call("dump", {"lines": lines}))


async def go_on(talk, runs):
    view = await talk.ask("Message 0 wants 3")
    for n in range(1, runs):
        sent = await talk.send(f"Message {n} wants 3")
        await talk.user.wait(talk.id, sent.run, view=view)
    return view


@pytest.mark.parametrize(("format", "runs"), [*zip(FORMATS, (170, 25, 25), strict=True)])
async def test_it_goes_on_when_the_provider_says_that_it_is_too_long(talk, format, runs):
    talk.script(small_model)
    view = await go_on(talk, runs)
    assert ([run.status for run in view.runs], len(view.calls)) == (["finished"] * runs, runs)
    start = view.turns[view.turns[-1].context_from]
    assert start.role == "user"
    sent = talk.requests[-1].raw
    assert f"Message {start.run} ".encode() in sent
    assert f"Message {start.run - 1} ".encode() not in sent
    assert sum(len(request.raw) > LIMIT for request in talk.requests) < runs / 2


async def test_a_known_window_is_never_exceeded_and_requests_share_their_start(talk):
    talk.agent = "known"
    talk.script(small_model)
    view = await go_on(talk, 40)
    assert max(len(request.raw) for request in talk.requests) <= LIMIT
    assert 2 < len({turn.context_from for turn in view.turns}) < 20


@every_format
async def test_a_huge_result_is_cut_until_it_fits_and_stays_whole_in_the_record(talk, format):
    talk.script(small_model)
    await talk.ask("Message 0 wants 3")
    view = await talk.ask("Message 1 wants 50000")
    assert (view.answer, view.calls[1].result) == ("Done.", dump(50_000))
    assert max(len(request.raw) for request in talk.requests) < 130_000
    told = talk.requests[-1].results[0].content
    assert (told[:7], told[-10:], "left out" in told) == ("line 0\n", "line 49999", True)
    await talk.ask("Message 2 wants 100")
    assert talk.requests[-1].results[0].content == dump(100)


async def test_a_message_that_cannot_fit_fails_its_run_and_not_the_conversation(talk):
    talk.script(small_model)
    await talk.ask("Message 0 wants 3")
    run = (await talk.ask("word " * LIMIT + "3")).runs[1]
    assert (run.status, run.reason, "too long" in run.error) == ("failed", "provider_error", True)
    talk.requests.clear()
    await talk.wait((await talk.operator.retry(talk.id)).run)
    assert b"word word" in talk.requests[0].raw
    assert (await talk.ask("Message 3 wants 3")).answer == "Done."
    assert b"Message 0" in talk.requests[-1].raw


@pytest.mark.parametrize(
    ("trouble", "tries"),
    [(HttpError(529, retry_after=0), 3), (HttpError(429, retry_after=60), 1), (HttpError(404), 1)],
)
async def test_the_fallback_takes_over_for_the_rest_of_the_run(talk, trouble, tries):
    talk.agent = "backed"
    talk.script(lambda request: trouble if request.model == "m" else small_model(request))
    assert (await talk.ask("Message 0 wants 3")).answer == "Done."
    assert [request.model for request in talk.requests] == ["m"] * tries + ["spare"] * 2
    talk.script(small_model)
    await talk.ask("Message 1 wants 3")
    assert talk.requests[-1].model == "m"


async def test_a_run_fails_when_its_fallback_fails_too(talk):
    talk.agent = "backed"
    talk.script(lambda _: HttpError(404))
    assert ((await talk.ask()).runs[0].status, len(talk.requests)) == ("failed", 2)


async def test_anthropic_caches_by_default_and_settings_pass_through(talk):
    talk.script(lambda _: Reply("."))
    await talk.ask()
    await talk.another(agent="tuned").ask()
    usual, tuned = (json.loads(request.raw) for request in talk.requests)
    assert usual["cache_control"] == {"type": "ephemeral"}
    assert (tuned["temperature"], "cache_control" in tuned) == (0.2, False)
