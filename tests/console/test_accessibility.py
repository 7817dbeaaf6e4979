import pytest
from axe_playwright_python.async_playwright import Axe

from tests.console.site import PICTURE, REFUND, button, look, reaches
from turnlog import Attachment
from turnlog.testing import Call, Reply, Thinking
from turnlog_services.console import standalone

AXE = Axe().axe_script
RUN = """async (options) => {
  document.querySelectorAll("details").forEach((each) => each.open = true);
  const { violations } = await axe.run({ ...options, resultTypes: ["violations"] });
  const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
  return serious.map(({ id, nodes }) => [id, nodes.map((node) => node.html)]);
}"""
# The markup is the same on a dark phone, so only the rules that look at the styles run again.
STYLED = ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]
STYLED += ["link-name", "button-name", "label", "select-name"]


async def check(page):
    await page.evaluate(AXE)
    for scheme, width, options in (("dark", 360, {"runOnly": STYLED}), ("light", 1280, {})):
        await look(page, scheme, width)
        assert await page.evaluate(RUN, options) == [], (page.url, scheme)
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url


@pytest.fixture
async def page(site):
    """Signed out, beside a conversation that has some of everything."""
    answer = "## Paid\n\n[Link](https://example.com), `code`\n\n> quote\n\n| a |\n|---|\n| 1 |"
    lookups = (Call("get_invoice", {"id": id}) for id in ("bad", "INV-1" * 40))
    site.script(
        Reply(Thinking("Hm."), *lookups, Call("dump", {"size": 4000})),
        Reply(answer, stop="length"),
        Reply(Call("mail", {"to": "a"}), Call("scan", {"name": "scan" * 50})),
        Reply("Sent."),
        Reply(REFUND, Call("ship", {"order": 7})),
        Reply("INV-7 is open."),
    )
    await site.app.ask("Is it paid?")
    await site.app.ask("Mail it.")
    files = [Attachment(PICTURE, "photo" * 50)]
    await site.app.user.send("test", "billing", "Refund it.", files=files, replaces=1)
    await site.app.user.wait("test", 2)
    return await site.open("/")


async def test_no_users_page_has_a_serious_violation_or_scrolls_sideways(site, page):
    await check(page)
    await page.goto(f"{site.url}/c/test?token={site.user}")
    await reaches(page, "awaiting_approval", "7.0")
    chosen = {"name": "long" * 50, "mimeType": "image/gif", "buffer": PICTURE}
    await page.locator("[type=file]").set_input_files(chosen)
    await check(page)
    for path in (f"/inbox?token={site.operator}", "/c/test/calls/7.0", "/c/none", "/c/test"):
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
