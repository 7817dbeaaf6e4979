"""Who may do what, on every route."""

import json
import re

import aiohttp
import pytest

from tests.runs.talk import agents, every_format
from turnlog import Approval, CallContext, ToolError, tool
from turnlog.testing import Call, HttpError, Reply, Thinking


@tool(approval=Approval(owner="finance"))
def refund(id: str) -> str:
    return "refunded"


@tool(private=True, approval=Approval(owner="finance", summary="secret summary"))
def score(who: str, call: CallContext) -> str:
    call.progress("secret progress")
    if who == "secret nobody":
        raise ToolError("secret error")
    return "secret result"


@tool(private=True, approval=Approval())
def mine(who: str) -> str:
    return "secret result"


@tool
def broken() -> str:
    raise ValueError("secret exception")


AGENTS = agents(refund, score, mine, broken, show_thinking=False)

PEOPLE = {
    "user": ("user", {}),
    "owner": ("fay", {"roles": ["finance"]}),
    "operator": ("olu", {"roles": ["operator"]}),
    "operator of all": ("ola", {"roles": ["operator"], "tenant": "*"}),
    "other user": ("sam", {"roles": ["sales"]}),
    "namesake elsewhere": ("user", {"tenant": "other"}),
    "operator elsewhere": ("olu", {"roles": ["operator", "finance"], "tenant": "other"}),
}
# What the user, the owner of call 1.0 and an operator get. tests/identity has everyone else.
TABLE = [
    ("GET", "", None, 200, 404, 200),
    ("GET", "?at=1", None, 200, 404, 200),
    ("GET", "/updates", None, 200, 404, 200),
    ("GET", "/events", None, 403, 404, 200),
    ("GET", "/export", None, 403, 404, 200),
    ("GET", "/explanation", None, 403, 404, 200),
    ("GET", "/turns/1/request", None, 403, 404, 200),
    ("GET", "/diff/{id}", None, 403, 404, 200),
    ("GET", "/calls/1.0", None, 200, 200, 200),
    ("GET", "/calls/1.1", None, 200, 404, 200),
    ("GET", "/calls/1.0/explanation", None, 403, 404, 200),
    ("POST", "/calls/1.0/decision", {"decision": "approve"}, 403, 200, 403),
    ("POST", "/calls/1.1/decision", {"decision": "approve"}, 409, 404, 409),
    ("POST", "/calls/1.0/result", {"result": 1}, 409, 409, 409),
    ("POST", "/calls/1.0/resolution", {"ran": True}, 403, 404, 409),
    ("POST", "/messages", {"agent": "anthropic", "text": "Hi."}, 202, 404, 403),
    ("POST", "/feedback", {"kind": "wrong"}, 200, 404, 403),
    ("POST", "/cancel", {}, 200, 404, 200),
    ("POST", "/retry", None, 403, 404, 409),
    ("POST", "/regenerate", {}, 202, 404, 403),
    ("GET", "/files/none", None, 404, 404, 404),
    ("POST", "/forks", {"turn": 1}, 403, 404, 201),
]


@pytest.fixture
async def http(shared_app):
    """Makes a request as one of `PEOPLE`. Of a stream it gives the first event."""
    async with aiohttp.ClientSession(shared_app.url) as session:

        async def request(who, method, path, body=None, **options):
            subject, claims = PEOPLE[who]
            headers = {"authorization": f"Bearer {shared_app.token(subject, **claims)}"}
            async with session.request(method, path, json=body, headers=headers, **options) as r:
                stream = r.content_type == "text/event-stream"
                return r.status, await (r.content.readuntil(b"\n\n") if stream else r.read())

        yield request


async def waiting(talk):
    talk.script(Reply(Call("refund", {"id": "A"}), Call("broken")), lambda _: Reply("Done."))
    return await talk.ask()


@pytest.mark.parametrize("row", TABLE, ids=lambda row: f"{row[0]} C{row[1]}")
async def test_each_person_gets_what_the_table_says(talk, http, row):
    method, tail, body, user, owner, operator = row
    before = await waiting(talk)
    path = f"/v1/conversations/{talk.id}{tail.format(id=talk.id)}"
    wanted = {"user": user, "owner": owner, "operator": operator, "operator of all": operator}
    for who, status in sorted(wanted.items(), key=lambda each: -each[1]):
        assert (await http(who, method, path, body))[0] == status, who
        if status >= 400:
            assert await talk.user.view(talk.id) == before


@pytest.mark.parametrize(
    ("path", "shown", "refused"),
    [
        ("conversations", {"user", "operator", "operator of all"}, False),
        ("conversations?user=user", {"user", "operator", "operator of all"}, False),
        ("approvals", {"owner"}, False),
        ("calls", {"operator", "operator of all"}, True),
        ("audit", {"operator", "operator of all"}, True),
    ],
)
async def test_a_list_holds_only_what_its_caller_may_see(talk, http, path, shown, refused):
    await waiting(talk)
    for who in PEOPLE:
        status, body = await http(who, "GET", f"/v1/{path}")
        assert status == (403 if refused and "operator" not in who else 200), who
        assert (f'"{talk.id}"'.encode() in body) == (who in shown), who
        if "elsewhere" in who:
            assert (await http(who, "GET", f"/v1/{path}", params={"tenant": "default"}))[0] > 400


@pytest.mark.parametrize("who", ["user", "owner"])
async def test_statistics_and_imports_are_for_operators(http, who):
    assert (await http(who, "GET", "/v1/stats"))[0] == 403
    assert (await http(who, "POST", "/v1/imports"))[0] == 403


async def test_one_id_in_two_tenants_is_two_conversations(talk, http):
    await waiting(talk)
    namesake = talk.app.client("user", tenant="other")
    view = await namesake.ask(talk.id, talk.agent, "Elsewhere.")
    assert ([block.text for block in view.blocks], view.calls) == (["Elsewhere.", "Done."], [])
    path = f"/v1/conversations/{talk.id}"
    assert (await http("operator of all", "GET", path))[0] == 422
    assert b"Elsewhere" in (await http("operator of all", "GET", f"{path}?tenant=other"))[1]


@every_format
async def test_no_route_shows_a_user_what_is_not_for_them(talk, http, format):
    private = [
        Call("score", ['{"who": "sec', f'ret {who}"}}'], pace=0.01) for who in ("a", "nobody")
    ]
    thought = Thinking("A secret thought, secret throughout.", pace=0.01)
    talk.script(Reply(thought, *private, Call("broken")), HttpError(400, "secret of the provider"))
    message = json.dumps({"agent": format, "text": "Go."})
    path = f"/v1/conversations/{talk.id}"
    headers = {"authorization": f"Bearer {talk.app.token('user')}", "accept": "text/event-stream"}
    async with (
        aiohttp.ClientSession(talk.app.url, headers=headers) as session,
        session.post(f"{path}/messages", data=message) as response,
    ):
        seen = [await response.read()]
    first, second, _ = (await talk.wait()).calls
    assert b"secret a" in (await http("owner", "GET", f"{path}/calls/{first.id}"))[1]
    await talk.operator.approve(talk.id, first.id, args={"who": "secret b"}, comment="secret why")
    await talk.operator.approve(talk.id, second.id)
    view = await talk.ended()
    assert [(card.name, card.state) for card in view.calls] == [
        ("score", "succeeded"),
        ("score", "failed"),
        ("broken", "failed"),
    ]
    assert view.calls[0].ms is not None and view.runs[0].status == "failed"

    moments = sorted({event.seq for event in await talk.events()})
    tails = ["", "/updates", *(f"?at={seq}" for seq in moments)]
    for tail in [*tails, *(f"/calls/{card.id}" for card in view.calls)]:
        seen.append((await http("user", "GET", path + tail))[1])
    for tail in ("conversations", "approvals"):
        seen.append((await http("user", "GET", f"/v1/{tail}"))[1])
    assert not re.search(rb"sec|ret |_tokens", b"".join(seen).replace(b"seconds", b""))
    whole = (await http("operator", "GET", path))[1]
    for what in ("thought", "result", "error", "exception", "summary", "why", "of the provider"):
        assert f"secret {what}".encode() in whole


async def test_deciding_ones_own_private_call_shows_its_arguments_and_not_its_result(talk):
    talk.script(Reply(Call("mine", {"who": "me"})), Reply("Done."))
    await talk.ask()
    assert (await talk.user.call(talk.id, "1.0")).args == {"who": "me"}
    await talk.user.approve(talk.id, "1.0")
    await talk.ended()
    card = await talk.user.approve(talk.id, "1.0")
    assert (card.state, card.result) == ("succeeded", None)
