import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from playwright.async_api import expect

from tests.console.site import button, card, ends
from turnlog.testing import Call, Reply, Text, Thinking
from turnlog.tokens import verify_token
from turnlog_services.console import session, standalone

MARKUP = "\"'></textarea></title><img src=x class=made onerror=alert(1)><script>alert(1)</script>"
MADE = "img, .made, body script, iframe, [onerror], a[href^='javascript'], a[href^='data']"
DECISION = "/c/test/calls/1.0/decision"


@pytest.fixture
async def http(site):
    async with aiohttp.ClientSession(site.url, cookie_jar=aiohttp.DummyCookieJar()) as http:
        yield http


def signed_in(token):
    return {"cookie": f"{session.COOKIE}={token}"}


async def test_markup_stays_text_wherever_it_comes_from(site):
    site.script(Reply("Hello."))
    await site.app.ask(MARKUP)
    live = await site.open("/c/test", site.operator)
    links = (
        "![pixel](http://127.0.0.1:9/p.png) [a](javascript:alert(1)) [b](data:text/html,x) "
        "<javascript:alert(1)> [c](/sign-out)\n\n| a |\n|--:|\n| 1 |"
    )
    site.script(
        Reply(
            Thinking(MARKUP),
            Text(f"{MARKUP} {links}", pace=0.01),
            Call(MARKUP, {MARKUP: MARKUP}),
            Call("get_invoice", {"id": MARKUP}),
            Call("get_invoice", {"id": "bad" + MARKUP}),
            Call("get_invoice", MARKUP),
            Call("refund", {"id": MARKUP + "\u202e", "amount": 1}),
        )
    )
    view = await site.app.ask("Go.")
    await expect(card(live, "3.4")).to_contain_text("There is no invoice bad" + MARKUP)
    await expect(card(live, "3.6").locator(".request .code")).to_contain_text("\\u202e")
    await expect(live.locator("#b3-1")).to_contain_text(MARKUP)
    await expect(live.locator("#b3-1 a")).to_have_count(0)
    await expect(live.locator(MADE)).to_have_count(0)

    await site.app.operator.fork("test", 0, id="fork", instructions=MARKUP)
    tabs = ("events", "calls/3.6", "explain", "calls/3.2/explain", "turns/3/request", "fork")
    lists = ("/inbox", "/", "/?q=<img src=x")
    for path in ("/c/test", "/c/fork/diff", *lists, *(f"/c/test/{tab}" for tab in tabs)):
        await live.goto(site.url + path)
        await expect(live.locator("main")).to_contain_text("<script>alert(1)</script>")
        await expect(live.locator(MADE)).to_have_count(0)

    await live.goto(site.url + "/stats")
    await expect(live.locator("main")).to_contain_text(MARKUP[:40])
    await expect(live.locator(MADE)).to_have_count(0)

    ticket = await live.context.new_page()
    await ticket.set_content(standalone.page(view))
    await expect(ticket.locator("#b0-0")).to_have_text(MARKUP)
    await expect(ticket.locator(f"{MADE}, script, link, form, button")).to_have_count(0)
    await expect(card(ticket, "3.6")).to_have_css("border-top-left-radius", "10px")


async def test_the_token_is_traded_for_a_cookie_that_only_the_console_accepts(site):
    page = await site.open("/?agent=billing", site.user)
    assert page.url == site.url + "/?agent=billing"
    await expect(page.locator("#who")).to_have_text("user")
    (cookie,) = await page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    assert site.user not in await page.content()
    assert (await page.request.get(site.url + "/v1/conversations")).status == 401

    await page.goto(site.url + "/inbox?token=" + site.app.token("user", expires=-60))
    await expect(page.get_by_role("alert").last).to_contain_text("expired")
    await expect(page).to_have_url(site.url + "/inbox")

    await page.goto(site.url)
    await button(page, "Sign out").click()
    await page.get_by_label("Token").fill(site.operator)
    await button(page, "Sign in").click()
    await expect(page.locator("#who")).to_have_text("operator")
    assert page.url == site.url + "/"


async def test_signing_in_leads_to_no_other_host(site, http):
    for path in ("/c/%5Cexample.com", "/c/%0d%0aa:b", "/c/x/../..//example.com", "///inbox"):
        url = f"{site.url}{path}?token={site.user}"
        async with http.get(aiohttp.client.URL(url, encoded=True), allow_redirects=False) as answer:
            location = answer.headers.get("location", "/")
            assert location.startswith("/") and location[1:2] not in ("/", "\\")
            assert answer.status < 500 and "a" not in answer.headers


async def test_a_form_on_another_site_cannot_decide_a_call(site, http):
    await site.waiting()
    page = await site.open("/c/test", site.operator)
    form = (
        f'<form method=post enctype=text/plain action="{site.url}{DECISION}">'
        """<input name='{"decision": "approve", "comment": "' value='"}'><button>Go</button>"""
    )

    async def serve(request):
        return web.Response(text=form, content_type="text/html")

    other = web.Application()
    other.router.add_get("/", serve)
    # Another port of the same host is the hardest case: the browser does send the cookie.
    async with Server(other) as server:
        await page.goto(str(server.make_url("/")))
        async with page.expect_response("**/decision") as sent:
            await button(page, "Go").click()
    answer = await sent.value
    assert session.COOKIE in await answer.request.header_value("cookie")
    assert answer.status == 403
    body = {"decision": "approve"}
    async with http.post(DECISION, json=body, headers=signed_in(site.operator)) as answer:
        assert answer.status == 403
    assert (await site.call()).state == "awaiting_approval"


async def test_a_tab_from_an_earlier_sign_in_cannot_act_as_the_new_person(site):
    await site.waiting()
    stale = await site.open("/c/test", site.user)
    fresh = await site.open("/c/test", site.operator, beside=stale)
    await expect(stale.locator("#trouble")).to_contain_text("now signed in as operator")
    async with stale.expect_response("**/cancel*") as sent:
        await button(stale, "Stop").click()
    assert (await sent.value).status == 409
    await ends(fresh, "waiting")
    await stale.get_by_role("link", name="Reload").click()
    await expect(stale.locator("#who")).to_have_text("operator")


async def test_pages_have_a_strict_policy_and_show_strangers_nothing(site, http):
    site.script(Reply(Call("score", {"id": "secret id"})), Reply("Fine."))
    await site.app.ask("A secret question.")
    paths = ["", "/events", "/events/1/0", "/calls/1.0", "/calls/1.0/values/result"]
    paths += ["/explain", "/calls/1.0/explain", "/turns/1/request", "/turns/1/request.json"]
    paths += ["/fork", "/diff", "/export"]
    people = [
        ({}, [401] * 12),
        (signed_in(site.app.token("mallory")), [404] * 12),
        (signed_in(site.app.token("operator", roles=["operator"], tenant="other")), [404] * 12),
        (signed_in(site.user), [200, 403, 403, 200, 404] + [403] * 7),
    ]
    for headers, statuses in people:
        for path, status in zip(paths, statuses, strict=True):
            async with http.get("/c/test" + path, headers=headers) as answer:
                text, policy = await answer.text(), answer.headers["content-security-policy"]
                assert answer.status == status, path
                assert "default-src 'none'" in policy and "unsafe" not in policy
                assert "secret id" not in text and "secret rating" not in text
                assert status == 200 or "secret question" not in text
        async with http.get("/?q=secret", headers=headers) as answer:
            assert ("secret question" in await answer.text()) == (statuses[0] == 200)


async def test_reports_forks_and_imports_are_for_operators_on_the_consoles_own_pages(site, http):
    await site.waiting()
    for path in ("/stats", "/audit", "/audit/file", "/import"):
        for token, status in ((site.user, 403), (site.owner, 403), (site.operator, 200)):
            async with http.get(path, headers=signed_in(token)) as answer:
                assert answer.status == status, path
                assert "default-src 'none'" in answer.headers["content-security-policy"]
    actor = {
        session.ACTOR: session.actor(verify_token(site.user, secret=site.app.settings.secret).user)
    }
    for path in ("/c/test/forks", "/imports"):
        for headers in (signed_in(site.operator), signed_in(site.user) | actor):
            async with http.post(path, json={"turn": 0}, headers=headers) as answer:
                assert answer.status == 403, path
