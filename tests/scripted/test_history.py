import json
from pathlib import Path

import aiohttp
import pytest

from tests.scripted.clients import QUESTION
from turnlog.testing import Call, Reply, ScriptedProvider, Thinking

ANSWER = {"role": "assistant", "content": "Yes."}
ROUND_TRIPS = Path(__file__).parents[3] / "shared/corpus/roundtrips"

FAULTS = {
    "no result at the end": (lambda c: [QUESTION, c.call("a", {})], "no result for a"),
    "no result before a message": (lambda c: [QUESTION, c.call("a", {}), QUESTION], "no result"),
    "a late result": (lambda c: [QUESTION, c.call("a", {}), QUESTION, c.result("a")], "first"),
    "a stray result": (lambda c: [QUESTION, ANSWER, c.result("a")], "stray result"),
    "two results": (
        lambda c: [QUESTION, c.call("a", {}), c.result("a"), c.result("a")],
        "duplicate result",
    ),
    "an empty id": (lambda c: [QUESTION, c.call("", {}), c.result("")], "id"),
    "cut arguments": (lambda c: [QUESTION, c.call("a", '{"id'), c.result("a")], "input|JSON"),
    "empty arguments": (lambda c: [QUESTION, c.call("a", ""), c.result("a")], "input|JSON"),
    "NaN": (lambda c: [QUESTION, c.call("a", '{"n": NaN}'), c.result("a")], "input|JSON"),
    "a list as arguments": (lambda c: [QUESTION, c.call("a", []), c.result("a")], "wrong type"),
    "empty content": (lambda c: [QUESTION, ANSWER | {"content": ""}, QUESTION], "empty"),
    "no blocks": (lambda c: [QUESTION | {"content": []}], "empty"),
    "the model first": (lambda c: [ANSWER, QUESTION], "first message"),
    "no messages": (lambda c: [], "at least one"),
    "display state": (lambda c: [QUESTION | {"state": "done"}], "state: unknown field"),
    "an unknown block": (lambda c: [QUESTION | {"content": [{"type": "call"}]}], "not allowed"),
}


async def assert_refused(provider, client, history, reason, model="m"):
    with pytest.raises(client.module.BadRequestError, match=reason) as caught:
        await client.frames(history, model)
    assert provider.requests[-1].refused in json.loads(caught.value.response.text)["error"].values()


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_malformed_history_is_refused_and_uses_no_reply(provider, client, fault):
    history, reason = FAULTS[fault]
    provider.script(Reply("Paid."))
    await assert_refused(provider, client, history(client), reason)
    assert (await client.ask()).text == "Paid."


@pytest.mark.parametrize(
    ("fields", "reason"), [({"text": ""}, "empty"), ({"history": []}, "history: unknown field")]
)
async def test_a_malformed_text_block_is_refused(provider, client, fields, reason):
    block = {"type": "input_text" if client.format == "openai" else "text", "text": "Hi"}
    await assert_refused(provider, client, [QUESTION | {"content": [block | fields]}], reason)


async def test_two_calls_with_one_id_are_refused(provider, client):
    provider.script(Reply(Call("get_invoice", id="call_A"), Call("get_invoice", id="call_B")))
    twins = json.loads(json.dumps((await client.ask()).items).replace("call_B", "call_A"))
    await assert_refused(provider, client, [QUESTION, *twins], "duplicate call id")


@pytest.mark.parametrize(
    ("client", "id"), [("anthropic", "1.1"), ("openai", "a" * 65)], indirect=["client"]
)
async def test_an_ill_formed_id_is_refused(provider, client, id):
    history = [QUESTION, client.call(id, {}), client.result(id)]
    await assert_refused(provider, client, history, "must match|longer than 64")


async def test_thinking_is_bound_to_its_text_and_its_model(provider, client):
    provider.script(Reply(Thinking("Hmm."), "Yes."))
    history = [QUESTION, *(await client.ask()).items, QUESTION]
    await assert_refused(provider, client, history, "invalid signature", model="other")
    altered = json.loads(json.dumps(history).replace("Hmm.", "Hm."))
    await assert_refused(provider, client, altered, "invalid signature")
    async with ScriptedProvider(Reply("Still yes.")) as restarted:
        second = type(client)(restarted)
        async with second.sdk:
            assert (await second.ask(history)).text == "Still yes."


@pytest.mark.parametrize("client", ["anthropic"], indirect=True)
async def test_reordered_or_unsigned_thinking_is_refused(provider, client):
    provider.script(Reply(Thinking("One."), Thinking(redacted=True), "Yes."))
    one, two, text = (await client.ask()).items[0]["content"]
    for blocks, reason in [([two, one, text], "order"), ([one | {"signature": ""}], "signature")]:
        await assert_refused(provider, client, [QUESTION, ANSWER | {"content": blocks}], reason)


@pytest.mark.parametrize("client", ["openai"], indirect=True)
async def test_reasoning_and_the_item_after_it_go_together(provider, client):
    provider.script(Reply(Thinking("Hmm."), Call("get_invoice", id="a")), Reply("Paid."))
    reasoning, call = (await client.ask()).items
    await assert_refused(provider, client, [QUESTION, reasoning], "item that followed")
    await assert_refused(provider, client, [QUESTION, reasoning, QUESTION], "item that followed")
    history = [QUESTION, call, client.result("a")]
    await assert_refused(provider, client, history, "without its reasoning")
    del call["id"]
    assert (await client.ask(history)).text == "Paid."


@pytest.mark.skipif(not ROUND_TRIPS.exists(), reason="needs recordings of real providers")
async def test_requests_that_real_providers_accepted_are_accepted():
    routes = {"anthropic": "messages", "openai-r": "responses", "openai-c": "chat/completions"}
    async with ScriptedProvider(lambda _: Reply("Yes."), check_signatures=False) as provider:
        for path in sorted(ROUND_TRIPS.glob("*/request[12].json")):
            (route,) = (routes[start] for start in routes if path.parent.name.startswith(start))
            url, headers = f"{provider.url}/v1/{route}", {"authorization": "Bearer key"}
            async with aiohttp.request("POST", url, data=path.read_bytes(), headers=headers) as got:
                assert got.status == 200, (path, await got.text())
    assert provider.requests
