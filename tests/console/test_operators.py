import re

from playwright.async_api import expect

from tests.console.site import button, card, reaches
from turnlog.testing import Call, Reply
from turnlog_services.console import lists


def titles(page):
    return page.locator(".rows strong")


async def test_conversations_are_filtered_and_searched(site):
    await site.waiting("refund")
    site.script(
        Reply(Call("get_invoice", {"id": "bad"})), Reply("A 100% Needle."), Reply("Ébloui.")
    )
    await site.app.ask("Look it up.", "lookup")
    await site.app.client("bob").ask("greeting", "support", "Hello.")
    page = await site.open("/", site.operator)
    await expect(titles(page)).to_have_text(["Hello.", "Look it up.", "Refund INV-1."])

    await page.get_by_label("Search").fill("% needle")
    await button(page, "Search").click()
    await expect(titles(page)).to_have_text(["Look it up."])
    await expect(page.locator(".rows q")).to_have_text("A 100% Needle.")
    for query, found in {
        "agent=support": ["Hello."],
        "user=user&status=waiting": ["Refund INV-1."],
        "tool=get_invoice": ["Look it up."],
        "state=awaiting_approval": ["Refund INV-1."],
        "q=greet&since=2001-01-01T00:00": ["Hello."],
        "until=2001-01-01T00:00": [],
        "q=_": [],
        "q=%C3%A9BLOUI": ["Hello."],
    }.items():
        await page.goto(f"{site.url}/?{query}")
        await expect(titles(page)).to_have_text(found)
    for query in ("since=soon", "q=%00", "user=%00", "after=x", "q=" + "x" * 201):
        assert (await page.request.get(f"{site.url}/?{query}")).status == 422


async def test_a_search_goes_on_through_older_conversations_and_misses_none(site, monkeypatch):
    monkeypatch.setattr(lists, "_BATCH", 3)
    monkeypatch.setattr(lists, "_PAGE", 2)
    monkeypatch.setattr(lists, "_SEARCH_SECONDS", 0)
    site.script(lambda _: Reply("Yes."))
    for n in range(10):
        await site.app.ask(f"{'needle' if n in (0, 4, 5, 6) else 'hay'} {n}", f"c{n}")
    page = await site.open("/?q=needle", site.operator)
    await expect(titles(page)).to_have_text(["needle 6", "needle 5"])
    await page.get_by_role("link", name="Older").click()
    await expect(titles(page)).to_have_text(["needle 4", "needle 0"])


async def test_a_cards_history_leads_to_its_event_and_the_scrubber_moves_through_time(site):
    await site.waiting()
    await site.app.operator.approve("test", "1.0")
    await site.app.user.wait("test")
    everywhere = site.app.token("root", roles=["operator", "finance"], tenant="*")
    page = await site.open(f"/c/test?tenant={site.app.name}", everywhere)
    await card(page).locator("summary").click()
    await card(page).locator("li", has_text="Awaiting approval").get_by_role("link").click()

    await expect(page.locator(":target")).to_contain_text("approval_requested")
    await expect(page.locator(":target")).to_be_in_viewport()
    await expect(page.locator("#events")).to_contain_text("event: content_block_start")
    await reaches(page, "awaiting_approval")
    await expect(button(page, "Approve")).to_have_count(0)

    scrubber = page.get_by_role("slider")
    await scrubber.press("ArrowRight")
    await reaches(page, "queued")
    await scrubber.press("Home")
    await expect(page.locator("[data-kind]")).to_have_text(["Refund INV-1."])
    await scrubber.press("End")
    await reaches(page, "succeeded")
    kinds = ("Time to first text", "Model time", "Approval wait", "Tool time")
    await expect(page.locator(".total")).to_have_text([re.compile(rf"{k} \d") for k in kinds])
