"""What turns and runs used and cost."""

import json

import genai_prices
import pytest

from tests.runs.talk import FORMATS, every_format
from turnlog import Agent, Model, Price, clock, tool
from turnlog.app import prices
from turnlog.core import usage
from turnlog.core.events import Usage
from turnlog.testing import Call, Cut, HttpError, Raw, Reply, Stall, Text


@tool
def look() -> str:
    return "found"


PRICE = Price(input=2, output=10, cache_read=0.5, cache_write=4)
LISTED = "anthropic:claude-sonnet-4-5"
AGENTS = [
    Agent(f, Model(f"{f}:m", price=PRICE), tools=[look], models=[f"{f}:unlisted", LISTED])
    for f in FORMATS
]


def counts(item):
    used = item.usage
    return used and (used.input_tokens, used.output_tokens, used.partial)


def hello(**counts):
    return Reply("Hello.", **{"input_tokens": 100, "output_tokens": 10} | counts)


async def stopped(talk):
    await talk.send()
    await talk.until(lambda view: view.answer == "One.")
    await talk.user.cancel(talk.id)
    return await talk.operator.view(talk.id)


@every_format
async def test_a_run_adds_up_its_turns_for_operators_and_in_sql(talk, format):
    first = Reply(Call("look"), input_tokens=1000, output_tokens=50)
    talk.script(first, hello(), hello())
    await talk.ask()
    own = await talk.ask()
    assert {(item.usage, item.cost) for item in own.runs + own.turns} == {(None, None)}

    view = await talk.operator.view(talk.id)
    assert [(counts(turn), turn.cost) for turn in view.turns[:3]] == [
        (None, None),
        ((1000, 50, False), 0.0025),
        ((100, 10, False), 0.0003),
    ]
    totals = [((1100, 60, False), 0.0028), ((100, 10, False), 0.0003)]
    assert [(counts(run), run.cost) for run in view.runs] == totals
    await anext(talk.operator.conversations())  # A list waits for the projector.
    rows = await talk.app.conversations.sources.database.fetch(
        "select input_tokens, output_tokens, usage_partial, cost::float from turnlog.runs"
        " where conversation = $1 order by run",
        talk.id,
    )
    assert [(tuple(row)[:3], row[3]) for row in rows] == totals


async def test_a_stopped_run_counts_what_was_reported_as_partial(talk):
    talk.script(Reply(Text(["One.", Stall()]), input_tokens=70))
    view = await stopped(talk)
    (run,) = view.runs
    assert (run.usage.input_tokens, run.usage.partial) == (70, True)
    assert (run.usage, run.cost) == (view.turns[1].usage, view.turns[1].cost)
    assert run.cost >= 0.00014


@pytest.mark.parametrize("format", ["openai", "openai-chat"])
async def test_usage_that_was_never_reported_is_unknown_and_not_zero(talk, format):
    half = Reply(Text(["One.", Stall()]))
    talk.script(half, Reply(Call("look"), input_tokens=100, output_tokens=10), half)
    view = await stopped(talk)
    assert {(item.usage, item.cost) for item in view.runs + view.turns} == {(None, None)}
    run = (await stopped(talk)).runs[1]
    assert (counts(run), run.cost) == ((100, 10, True), 0.0003)


@every_format
async def test_a_broken_attempt_makes_a_run_partial_and_a_refused_one_does_not(talk, format):
    cut = Reply("Half", Cut(), input_tokens=100)
    talk.script(HttpError(429, retry_after=0), hello(), cut, hello())
    await talk.ask()
    await talk.ask()
    refused, broken = (await talk.operator.view(talk.id)).runs
    assert counts(refused) == (100, 10, False)
    # Only Anthropic reports the input before the answer is over.
    assert counts(broken)[::2] == (200 if format == "anthropic" else 100, True)


@pytest.mark.parametrize("format", ["openai-chat"])
async def test_cached_and_reasoning_tokens_are_counted_and_priced_once(talk, format):
    used = {
        "prompt_tokens": 1000,
        "completion_tokens": 100,
        "prompt_tokens_details": {"cached_tokens": 800},
        "completion_tokens_details": {"reasoning_tokens": 60},
    }
    choice = {"index": 0, "delta": {"content": "Hi."}, "finish_reason": "stop"}
    chunk = json.dumps({"choices": [choice], "usage": used})
    talk.script(Reply(Raw(f"data: {chunk}\n\ndata: [DONE]\n\n".encode())))
    await talk.ask()
    (run,) = (await talk.operator.view(talk.id)).runs
    assert run.usage == Usage(1000, 100, cache_read_tokens=800, reasoning_tokens=60)
    assert run.cost == (200 * 2 + 800 * 0.5 + 100 * 10) / 1e6


async def test_a_model_without_a_price_of_its_own_has_the_list_price_or_none(talk):
    talk.script(lambda _: hello())
    await talk.ask(model="anthropic:unlisted")
    await talk.ask(model=LISTED)
    unlisted, listed = (await talk.operator.view(talk.id)).runs
    assert (counts(unlisted), unlisted.cost) == ((100, 10, False), None)
    assert listed.cost == pytest.approx(library_cost(LISTED, input_tokens=100, output_tokens=10))


def library_cost(id, **used):
    provider, _, model = id.partition(":")
    priced = genai_prices.calc_price(genai_prices.Usage(**used), model, provider_id=provider)
    return float(priced.total_price)


@pytest.mark.parametrize("id", [LISTED, "anthropic:claude-haiku-4-5", "openai:gpt-5"])
@pytest.mark.parametrize("given", [1000, 200_000, 200_001])
def test_list_prices_give_the_librarys_cost_in_every_tier(id, given):
    format, _, model = id.partition(":")
    used = {"input_tokens": given, "output_tokens": 70, "cache_read_tokens": 300}
    used["cache_write_tokens"] = 200 * (format == "anthropic")
    listed = prices.listed(format, f"https://api.{format}.com/v1", model, clock.now())
    assert usage.cost(Usage(**used), listed) == pytest.approx(library_cost(id, **used))


def test_cached_tokens_without_a_price_cost_what_input_does():
    assert usage.cost(Usage(1000, 0, 300, 200), [Price(2, 10)]) == 0.002
    assert usage.cost(Usage(), [PRICE]) is None
