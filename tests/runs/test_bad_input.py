"""Whatever a caller sends, the answer names the cause, and nothing is recorded or lost."""

import json
import math
from decimal import Decimal

import aiohttp
import pytest
from yarl import URL

from tests.runs.talk import agents, forget
from turnlog import Agent, Approval, Model, Price, TurnlogError, tool
from turnlog.testing import Call, Reply
from turnlog_services.gateway.http import MAX_BODY_BYTES, MAX_UPLOAD_BYTES


@tool(approval=Approval())
def pay(amount: float, note: str = "") -> str:
    return note


AGENTS = agents(pay)
MESSAGE = {"agent": "anthropic", "text": "Hi."}
HUGE = 10**30


@pytest.fixture
async def http(talk):
    """Makes a request about a conversation that waits, as its user, who is an operator too."""
    talk.script(Reply(Call("pay", {"amount": 1})), lambda _: Reply("Done."))
    await talk.ask()
    bearer = {"authorization": f"Bearer {talk.app.token('user', roles=['operator'])}"}
    async with aiohttp.ClientSession(headers=bearer) as session:

        async def request(path, body=None, **headers):
            path = path.replace("C", f"conversations/{talk.id}", 1) if path[0] == "C" else path
            url = URL(f"{talk.app.url}/v1/{path}", encoded=True)
            data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
            method = "GET" if body is None else "POST"
            async with session.request(method, url, data=data, headers=headers) as response:
                answer = await response.json(content_type=None)
                if response.status >= 400:
                    assert response.content_type == "application/problem+json"
                    assert answer["status"] == response.status
                return response.status, answer

        yield request


async def check_refusals(talk, http, cases):
    before, wrong = await talk.user.view(talk.id), []
    for path, body, status, cause in cases:
        got, answer = await http(path, body)
        if got != status or cause not in answer["detail"]:
            wrong.append((path[:80], repr(body)[:80], got, str(answer)[:200]))
    assert not wrong, "\n".join(map(str, wrong))
    assert await talk.user.view(talk.id) == before


async def test_a_body_that_is_no_json_object_is_refused_on_every_route(talk, http):
    tails = "messages cancel feedback forks calls/1.0/decision calls/1.0/resolution"
    bodies = {
        b'{"text": "cut': "JSON",
        b"text=Hi": "JSON",
        b'{"text": "\xff"}': "JSON",
        b'{"run": NaN}': "JSON",
        b'{"text": "\\ud83d", "run": NaN}': "JSON",
        b"[" * 100_000: "nested",
        b"[1]": "object",
        b'"text"': "object",
        b'{"misspelt": 1}': "misspelt",
    }
    cases = [(f"C/{tail}", b, 422, cause) for tail in tails.split() for b, cause in bodies.items()]
    cases += [
        (f"C/{t}", b, 422, "") for t in tails.split() if t != "cancel" for b in (b"", b"null")
    ]
    await check_refusals(talk, http, cases)


async def test_a_wrong_field_is_named(talk, http):
    decision = "C/calls/1.0/decision"
    cases = [
        ("C/messages", {"agent": "anthropic"}, 422, "text"),
        ("C/messages", MESSAGE | {"text": 5}, 422, "text"),
        ("C/messages", MESSAGE | {"text": " \n"}, 422, "text"),
        ("C/messages", MESSAGE | {"agent": "nobody"}, 422, "nobody"),
        ("C/messages", MESSAGE | {"model": "openai:dear"}, 422, "openai:dear"),
        ("C/messages", MESSAGE | {"when_busy": "later"}, 422, "when_busy"),
        ("C/messages", MESSAGE | {"id": ""}, 422, "id"),
        ("C/messages", MESSAGE | {"text": "x" * (MAX_BODY_BYTES + 1)}, 422, "text"),
        ("C/messages", MESSAGE | {"text": "x" * MAX_UPLOAD_BYTES}, 413, str(MAX_UPLOAD_BYTES)),
        ("C/feedback", {"kind": "x" * MAX_BODY_BYTES}, 413, str(MAX_BODY_BYTES)),
        ("C/cancel", {"run": "first"}, 422, "run"),
        ("C/cancel", {"run": False}, 422, "run"),
        ("C/cancel", {"run": -1}, 404, "no run"),
        ("C/cancel", {"run": HUGE}, 404, "no run"),
        ("C/feedback", {"kind": "nice"}, 422, "kind"),
        ("C/feedback", {"kind": "expanded"}, 422, "call"),
        ("C/feedback", {"kind": "wrong", "run": 7}, 404, "no run"),
        ("C/feedback", {"kind": "wrong", "call": "1.0", "run": 7}, 404, "no run"),
        (decision, {"decision": "yes"}, 422, "decision"),
        (decision, {"decision": "edit"}, 422, "args"),
        (decision, {"decision": "edit", "args": [1]}, 422, "args"),
        (decision, {"decision": "edit", "args": {"amount": "nan"}}, 422, "amount"),
        (decision, b'{"decision": "edit", "args": {"amount": 1e999}}', 422, ""),
        (decision, {"decision": "approve", "args": {"amount": 2}}, 422, "args"),
        (decision, {"decision": "approve", "comment": "x" * 10_001}, 422, "comment"),
        ("C/calls/1.0/resolution", {"ran": "maybe"}, 422, "ran"),
    ]
    await check_refusals(talk, http, cases)


async def test_an_id_that_is_not_allowed_is_refused_wherever_it_stands(talk, http):
    ids = ["a.b", "*", "%3E", "a%20b", "a%0D%0Ab", "a%0A", "%00", "%C3%A9", "%FF", "x" * 129]
    places = [
        "conversations/{}",
        "conversations/{}/updates",
        "conversations/{}/events",
        "C/diff/{}",
    ]
    cases = [(place.format(id), None, 422, "not allowed") for id in ids for place in places]
    cases += [(f"conversations/{id}/messages", MESSAGE, 422, "not allowed") for id in ids]
    for call in ["1", "0.0", "1.9", "-1.0", "01.0", "1.0.0", "%D9%A1.0", "%00", "9" * 5000 + ".0"]:
        cases.append((f"C/calls/{call}", None, 404, "no call"))
        cases.append((f"C/calls/{call}/decision", {"decision": "approve"}, 404, "no call"))
    await check_refusals(talk, http, cases)


async def test_a_wrong_query_is_named(talk, http):
    numbers = ["C?at", "C/updates?after", "C/events?after", "C/events?limit", "calls?limit"]
    cases = [
        (f"{place}={value}", None, 422, place.partition("?")[2])
        for place in numbers
        for value in ("-1", "x", "1.5", HUGE)
    ]
    for name in ("conversations", "approvals", "calls"):
        cases += [(f"{name}?after={value}", None, 422, "after") for value in ("x", "%00", "W10")]
    cases += [(f"conversations?{q}=x", None, 422, q) for q in ("status", "state", "since")]
    await check_refusals(talk, http, cases)
    for value in ("x", "-1", str(HUGE)):
        assert (await http("C/updates", **{"last-event-id": value}))[0] == 422


async def test_an_odd_filter_matches_nothing(http):
    filters = {"conversations": "user agent tool trace", "calls": "conversation tool"}
    for name, keys in filters.items():
        for key in keys.split():
            for value in ("%00", "%25", "%27", "%ED%A0%80"):
                status, answer = await http(f"{name}?{key}={value}")
                assert status == 422 or answer.get(name) == [], (name, key, value, answer)
    for moment in (
        "0001-01-01T00:00:00%2B14:00",
        "9999-12-31T23:59:59-14:00",
        "2020-01-01T00:00:00",
    ):
        for name in ("conversations", "stats", "audit"):
            assert (await http(f"{name}?since={moment}"))[0] in (200, 422), (name, moment)


async def test_odd_text_that_is_valid_is_kept(talk, http):
    odd, kept = "a\0\ud83d 😀\r\n", "a\0\ufffd 😀\r\n"
    edit = {"decision": "edit", "args": {"amount": 2, "note": odd}, "comment": odd}
    assert (await http("C/calls/1.0/decision", edit))[0] == 200
    body = b"\xef\xbb\xbf" + json.dumps(MESSAGE | {"text": odd, "id": odd}, indent=1).encode()
    assert await http("C/messages", body) == await http("C/messages", body)
    await talk.ended()
    listed = [entry async for entry in talk.operator.conversations() if entry.id == talk.id]
    assert [(entry.status, entry.set_aside) for entry in listed] == [("finished", None)]
    await forget(talk.app)
    view = await talk.user.view(talk.id)
    assert (view.calls[0].result, view.calls[0].approval.comment) == (kept, kept)
    assert (view.runs[1].message_id, talk.requests[-1].user_text) == (kept, kept)


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: Model("openai:m", price={"input": 1, "output": 2}), "price"),
        (lambda: Model("openai:m", price=Price("3", 15)), "price"),
        (lambda: Model("openai:m", price=Price(Decimal(3), 15)), "price"),
        (lambda: Model("openai:m", price=Price(3, None)), "price"),
        (lambda: Model("openai:m", price=Price(3, math.nan)), "price"),
        (lambda: Model("openai:m", price=Price(3, 15, cache_read=-1)), "price"),
        (lambda: Model("openai:m", price=Price(3, 15, above=2e5)), "price"),
        (lambda: Model("openai:m", idle_seconds=-1), "idle_seconds"),
        (lambda: Model("openai:m", settings={"stop": object()}), "settings"),
        (lambda: Agent("a", None), "model"),
        (lambda: Agent("a", "openai:m", models="openai:n"), "models"),
        (lambda: Agent("a", "openai:m", max_turns=math.inf), "max_turns"),
        (lambda: Agent("a", "openai:m", max_turns="5"), "max_turns"),
        (lambda: Agent("a", "openai:m", show_thinking="false"), "show_thinking"),
        (lambda: Approval(allow_self="no"), "allow_self"),
        (lambda: Approval(summary=5), "summary"),
        (lambda: Approval(expires=True), "expires"),
        (lambda: tool(idempotent="no")(pay), "idempotent"),
        (lambda: tool(read_only=1)(pay), "read_only"),
        (lambda: tool(retry_on=[OSError])(pay), "retry_on"),
        (lambda: Agent("a", "openai:m", tools=pay), "tools"),
        (lambda: tool(approval=True)(pay), "approval"),
        (lambda: tool(concurrency=1.5)(pay), "concurrency"),
    ],
)
def test_a_declaration_that_the_log_could_not_hold_is_refused_at_once(declare, cause):
    with pytest.raises(TurnlogError, match=cause):
        declare()


async def test_an_id_that_is_empty_or_holds_a_slash_reaches_no_other_route(talk, http):
    cases = [
        ("conversations/a%2Fb", None),
        ("conversations/a%2fb/messages", MESSAGE),
        ("conversations//messages", MESSAGE),
        (f"conversations/%2F{talk.id}/messages", MESSAGE),
        ("ai-sdk/anthropic/a%2Fb/stream", None),
        ("C%2Fevents", None),
        ("C%2Fcancel", {}),
        ("C%2Fcalls%2F1.0/decision", {"decision": "approve"}),
    ]
    await check_refusals(talk, http, [(*case, 422, "is not allowed") for case in cases])
    assert (await http("C/nothing"))[0] == 404
    assert (await http("conversations/"))[0] == 200
