import pytest
from axe_playwright_python.async_playwright import Axe

from tests.console.site import REFUND, button, reaches
from turnlog.testing import Call, Reply, Thinking
from turnlog_services.console import standalone

AXE, VIOLATIONS = Axe(), {"resultTypes": ["violations"]}
OPEN_ALL = "document.querySelectorAll('details').forEach((each) => each.open = true)"


async def check(page):
    await page.evaluate(OPEN_ALL)
    violations = (await AXE.run(page, options=VIOLATIONS)).response["violations"]
    serious = [
        (each["id"], [node["html"] for node in each["nodes"]])
        for each in violations
        if each["impact"] in ("serious", "critical")
    ]
    assert serious == [], page.url
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url


@pytest.fixture(params=[("light", 1280), ("dark", 360)], ids=["light", "dark phone"])
async def page(request, site):
    """Signed out, beside a conversation that has some of everything."""
    scheme, width = request.param
    answer = "## Paid\n\n[Link](https://example.com), `code`\n\n> quote\n\n| a |\n|---|\n| 1 |"
    lookups = (Call("get_invoice", {"id": id}) for id in ("bad", "INV-1" * 40))
    site.script(
        Reply(Thinking("Hm."), *lookups, Call("dump", {"size": 4000})),
        Reply(answer, stop="length"),
        Reply(REFUND),
        Reply("INV-7 is open."),
    )
    await site.app.ask("Is it paid?")
    await site.app.ask("Refund it.")
    return await site.open("/", color_scheme=scheme, viewport={"width": width, "height": 800})


async def test_no_users_page_has_a_serious_violation_or_scrolls_sideways(site, page):
    await check(page)
    await page.goto(f"{site.url}/c/test?token={site.user}")
    await reaches(page, "awaiting_approval", "4.0")
    await check(page)
    for path in (f"/inbox?token={site.operator}", "/c/test/calls/4.0", "/c/none", "/c/test"):
        await page.goto(site.url + path)
        await check(page)
    await button(page, "Edit").click()
    await check(page)
    await page.goto("about:blank")
    await page.set_content(standalone.page(await site.app.user.view("test")))
    await check(page)


async def test_no_operators_page_has_a_serious_violation_or_scrolls_sideways(site, page):
    await site.app.operator.fork("test", 2, id="fork", results={"1.1": "open"})
    tabs = ("explain", "calls/1.1/explain", "turns/1/request", "fork", "diff", "events")
    lists = (f"/?token={site.operator}", "/stats", "/audit", "/import")
    for path in (*lists, *(f"/c/fork/{tab}" for tab in tabs)):
        assert (await page.goto(site.url + path)).ok
        await check(page)
