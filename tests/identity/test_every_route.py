"""Every route and page, as those who must learn and change nothing."""

import json
import re
import time

import aiohttp
import jwt
import pytest

from tests.identity.provider import Provider
from tests.runs.talk import Talk
from turnlog import Agent, Approval, Client, tool, wire
from turnlog.app.app import App
from turnlog.core.events import User
from turnlog.errors import TurnlogError
from turnlog.oidc import Oidc
from turnlog.settings import Settings
from turnlog.testing import Call, Reply
from turnlog_services import runtime
from turnlog_services.console import session
from turnlog_services.gateway.server import application

LOGIN = "x-forwarded-access-token"
# In the id, the user's name, the message, the file, the arguments, the result and the answer.
MARK = "zq7"
ID = f"{MARK}-chat"
PUBLIC = re.compile(r"/(healthz|readyz|metrics|static/.*|schema(/.*)?)")
MESSAGE = {"agent": "billing", "text": "Hi."}
# By the path's last word. A body that is missing here shows as a 422.
BODIES = {
    "messages": MESSAGE,
    "decision": {"decision": "approve"},
    "result": {"result": 1},
    "resolution": {"ran": True},
    "feedback": {"kind": "wrong"},
    "forks": {"turn": 1},
    "ag-ui": {
        "threadId": ID,
        "runId": "r",
        "messages": [{"id": "m", "role": "user", "content": "Hi."}],
    },
    "ai-sdk": {
        "id": ID,
        "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi."}]}],
    },
}
# In another tenant the id is free, and these would begin a conversation there.
BEGINS = {"messages", "ag-ui", "ai-sdk", "imports"}


@tool(approval=Approval(owner="finance"))
def refund(id: str) -> str:
    return "refunded"


@tool(read_only=True)
def look_up(id: str) -> str:
    return f"{MARK} result"


AGENT = Agent("billing", "anthropic:m", tools=[refund, look_up])


@pytest.fixture(scope="module")
async def idp():
    async with Provider().serving() as provider:
        yield provider


@pytest.fixture(scope="module")
async def app(shared_harness, idp):
    oidc = Oidc.from_env(idp.env(tenant_claim="org", roles_claim="groups"))
    async with shared_harness.serve(AGENT, oidc=oidc, console_token_header=LOGIN) as app:
        yield app


@pytest.fixture(scope="module")
async def values(app):
    """What fills each path, of a conversation that waits for an approval."""
    calls = [Call(name, {"id": MARK}) for name in ("refund", "look_up")]
    app.provider.script(Reply(f"{MARK} answer", *calls), lambda _: Reply("Done."))
    talk = Talk(app, ID)
    talk.user = app.client(f"{MARK}-user")
    body = wire.MessageBody("billing", MARK, files=[wire.Upload(f"%PDF-{MARK}".encode())])
    await talk.user.request("POST", f"/v1/conversations/{ID}/messages", wire.Accepted, body)
    await talk.until_state("awaiting_approval", "succeeded")
    events = await talk.events()
    (file,) = set(re.findall(r"[0-9a-f]{64}", str(events[0])))
    return {
        "id": ID,
        "other": ID,
        "agent": "billing",
        "call": "1.1",
        "file": file,
        "part": "arguments",
        "turn": 1,
        "seq": events[0].seq,
        "offset": 0,
    }


@pytest.fixture
async def http(app):
    async with aiohttp.ClientSession(app.url, cookie_jar=aiohttp.DummyCookieJar()) as client:

        async def request(method, path, **options):
            async with client.request(method, path, allow_redirects=False, **options) as r:
                stream = r.content_type == "text/event-stream"
                return r.status, await (r.content.readuntil(b"\n\n") if stream else r.read())

        yield request


def routes():
    for route in application(None).routes:
        if not PUBLIC.fullmatch(route.path):
            for method in sorted(set(route.methods) - {"OPTIONS"}):
                yield method, route.path_format


def word(path):
    return re.sub(r"/{\w+}", "", path).rpartition("/")[2]


def bearing(token, user=None):
    """For the API and the console alike."""
    headers = {"authorization": f"Bearer {token}", "cookie": f"{session.COOKIE}={token}"}
    return headers | {session.ACTOR: session.actor(user or User("x", "default"))}


async def log_ends(app):
    log = app.conversations.sources.log
    return [await log.last_seq(partition) for partition in range(log.partitions)]


async def test_the_walk_has_every_route_of_the_openapi_document(http):
    paths = json.loads((await http("GET", "/schema/openapi.json"))[1])["paths"]
    listed = {(m.upper(), path) for path in paths for m in paths[path]}
    assert {path for _, path in listed - set(routes())} == {"/healthz", "/readyz", "/metrics"}


async def test_nobody_another_user_and_another_tenants_operator_get_nothing(app, idp, http, values):
    roles, past = ("operator", "finance"), int(time.time()) - 1
    boss = {"sub": "boss", "org": "default", "groups": roles}
    good = app.token("boss", roles=roles)
    nobodies = {
        "no token": {session.ACTOR: "x"},
        "no token, as a page": {},
        "expired": bearing(app.token("boss", roles=roles, expires=-1)),
        "forged": bearing(good.rpartition(".")[0] + "." + "A" * 43),
        "unsigned": bearing(jwt.encode(idp.claims(**boss, roles=roles), None, "none")),
        "expired, the provider's": bearing(idp.sign(**boss, exp=past)),
        "wrong audience": bearing(idp.sign(**boss, aud="another")),
        "wrong audience, by proxy": {LOGIN: idp.sign(**boss, aud="x"), session.ACTOR: "x"},
    }
    namesake = f"{MARK}-user"
    strangers = {
        "another user": bearing(app.token("sam", roles=["a"]), User("sam", "default", ("a",))),
        "operator elsewhere": bearing(
            app.token(namesake, tenant="other", roles=roles), User(namesake, "other", roles)
        ),
        "the provider's operator elsewhere": bearing(
            idp.sign(**boss | {"org": "other"}, tenant="default"), User("boss", "other", roles)
        ),
    }
    operator = bearing(good, User("boss", "default", roles))
    before, export = await log_ends(app), await app.operator.export(ID)

    for method, template in routes():
        path, unused = (template.format(**values | ids) for ids in ({}, {"id": "unused"}))
        body = {"data": export} if word(template) == "imports" else {}
        body = body or {"json": BODIES.get(word(template))}

        async def ask(headers, path=path, method=method, body=body, **query):
            return await http(method, path, headers=headers, params={"run": 0} | query, **body)

        if method == "GET":
            assert (await ask(operator))[0] == 200, f"The walk does not reach {path}."
        for who, headers in nobodies.items():
            status, said = await ask(headers)
            page = not headers and not path.startswith("/v1")
            wanted = 200 if page and path == "/" else 403 if page and method != "GET" else 401
            assert (status, MARK.encode() in said) == (wanted, False), (who, method, path)
        for who, headers in strangers.items():
            elsewhere = "elsewhere" in who
            for query in ({"tenant": "default"}, {}):
                if elsewhere and not query and word(template) in BEGINS and method == "POST":
                    continue
                case, (status, said) = (who, method, path, query), await ask(headers, **query)
                assert MARK.encode() not in said.replace(namesake.encode(), b""), case
                assert elsewhere or namesake.encode() not in said, case
                if "{agent}" in template and elsewhere and not query:
                    assert (status, said) in [(200, b"[]"), (204, b"")], case
                elif "{agent}" in template or (word(template), method) == ("messages", "POST"):
                    assert status == 404, case
                elif "{id}" in template:
                    assert status in (403, 404), case
                    assert (status, said) == await ask(headers, unused, **query), case
                else:
                    assert status in (200, 204, 403, 404), case
        assert await log_ends(app) == before, (method, path)

    for path in ("/metrics", "/healthz", "/readyz"):
        assert MARK.encode() not in (await http("GET", path))[1]


async def test_the_api_takes_a_token_from_nowhere_else(app, http):
    token = app.token("boss", roles=["operator"])
    headers = bearing(token) | {"authorization": f"Basic {token}", LOGIN: token}
    for method, path in routes():
        if path.startswith("/v1"):
            query = {"token": token, "access_token": token}
            answer = await http(method, re.sub("{.*?}", "1", path), headers=headers, params=query)
            assert answer[0] == 401, path


async def test_a_providers_user_chats_and_records_in_their_tenant(app, idp, http, values):
    token = idp.sign(org="acme")
    async with Client(app.url, token) as ann:
        assert (await ann.ask("hers", "billing", "Hi.")).answer == "Done."
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi."}]}
    for sent, status in ((token, 200), (idp.sign(org="acme", aud="x"), 401)):
        headers = {"x-turnlog-token": sent, "x-turnlog-conversation": "p", "x-api-key": "k"}
        headers |= {"anthropic-version": "2023-06-01"}
        answer = await http("POST", "/proxy/anthropic/v1/messages", json=body, headers=headers)
        assert answer[0] == status
    listed = [c async for c in app.client("o", tenant="acme", roles=["operator"]).conversations()]
    assert ("acme", "hers", "ann") in [(c.tenant, c.id, c.user) for c in listed]


async def test_the_console_takes_a_login_proxys_header_and_still_refuses_other_sites(
    app, idp, http, values
):
    token, cookie = idp.sign(org="acme"), f"{session.COOKIE}={app.token('someone-else')}"
    for value in (token, f"Bearer {token}"):
        status, page = await http("GET", "/", headers={LOGIN: value, "cookie": cookie})
        assert (status, b'id="who">ann<' in page) == (200, True)
        assert b"/sign-out" not in page
    assert b"/sign-out" in (await http("GET", "/", headers={"cookie": cookie}))[1]
    assert (await http("GET", "/inbox", headers={"x-other": token}))[0] == 401
    actor = {session.ACTOR: re.search(r'data-actor="(\w+)"', page.decode())[1]}
    for headers, status in [
        ({}, 403),
        (actor | {"sec-fetch-site": "cross-site"}, 403),
        (actor | {"sec-fetch-site": "same-site"}, 403),
        ({session.ACTOR: "another"}, 409),
        (actor | {"sec-fetch-site": "same-origin"}, 204),
    ]:
        answer = await http(
            "POST", "/c/own/messages", json=MESSAGE, headers={LOGIN: token} | headers
        )
        assert answer[0] == status


@pytest.mark.parametrize("secret", ["", "short"])
async def test_a_gateway_does_not_start_without_a_good_secret(secret):
    settings = Settings(nats_url="unused", database_url="unused", secret=secret)
    with pytest.raises(TurnlogError, match="TURNLOG_SECRET must be set"):
        async with runtime.running(App([AGENT]), settings):
            pass
