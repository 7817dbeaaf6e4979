"""Regenerated answers, edited messages, and a context that was cut."""

from playwright.async_api import expect

from tests.console.site import button, card, ends
from turnlog.core import view
from turnlog.testing import Call, Cut, HttpError, Reply, Stall, Text
from turnlog_services.console import standalone
from turnlog_services.console.patches import Patcher
from turnlog_services.console.scene import Scene

TOO_LONG = HttpError(400, "prompt is too long: 2100 tokens > 1500 maximum")


async def test_what_is_replaced_is_folded_away_and_its_side_effects_stay(site):
    calls = Call("mail", {"to": "bob"}), Call("get_invoice", {"id": "A"})
    site.script(Reply(Text(["Lost", Cut()])), Reply(*calls), Reply("Old."), Reply("New."))
    await site.app.ask("Mail Bob.")
    page = await site.open("/c/test", site.user)
    await expect(page.get_by_text("A response broke off")).to_be_visible()
    await button(page, "Regenerate").click()
    await ends(page, "finished", 1)
    shown = page.locator("[data-kind]:visible")
    await expect(shown).to_contain_text(["Mail Bob.", "Not undone.", "New."])
    await expect(shown).to_have_count(3)
    await expect(page.locator(".note")).to_have_count(0)
    await expect(button(page, "Regenerate")).to_have_count(1)
    await site.same_as_reloaded(page)

    site.script(Reply("Newest."))
    await site.app.user.send("test", "billing", "Mail Eve.", replaces=0)
    await ends(page, "finished", 2)
    await expect(shown).to_contain_text(["Not undone.", "Mail Eve.", "Newest."])
    await expect(shown).to_have_count(3)
    await site.same_as_reloaded(page)
    await page.get_by_text("Earlier message and answer, replaced").click()
    await expect(page.locator("#o0 [data-kind]:visible")).to_contain_text(
        ["Mail Bob.", "Lost", "get_invoice", "Old."]
    )
    await expect(page.locator("#o0 button")).to_have_count(0)

    await page.goto(f"{site.url}/c/test?token={site.operator}")
    await expect(button(page, "Regenerate")).to_have_count(0)
    await page.goto("about:blank")
    await page.set_content(standalone.page(await site.app.user.view("test")))
    await expect(card(page, "2.0")).to_be_visible()
    await expect(page.get_by_text("Old.")).to_be_hidden()


async def test_an_answer_is_replaced_while_it_streams_and_a_message_waits(site):
    site.script(Reply(Text(["Half", Stall()])), Reply(Text(["Anew", Stall()])))
    await site.send()
    page = await site.open("/c/test", site.user)
    await expect(page.locator("#b1-0")).to_have_text("Half")
    await site.send("Queued.")
    await site.app.user.regenerate("test")
    await expect(page.locator("#b2-0")).to_have_text("Anew")
    await expect(page.get_by_text("Half")).to_be_hidden()
    await site.same_as_reloaded(page)
    await button(page, "Stop").click()
    await ends(page, "cancelled", 2)


async def test_evidence_does_not_lead_to_a_message_that_was_replaced(site):
    site.script(lambda _: Reply("PO-7731 is noted."))
    await site.app.ask("Note PO-7731.")
    await site.app.user.send("test", "billing", "Please note PO-7731.", replaces=0)
    await site.app.user.wait("test", 1)
    page = await site.open("/c/test/explain", site.operator)
    await page.locator("#b3-0 .evidence").click()
    await expect(page.locator(":target")).to_have_text("Please note PO-7731.")


async def test_a_double_click_on_one_button_does_not_press_the_next(site):
    site.script(Reply("One."))
    await site.app.ask("Hi.")
    page = await site.open("/c/test", site.user)
    await button(page, "Regenerate").dispatch_event("click", {"detail": 2})
    await button(page, "Mark as wrong").press("Enter")
    await expect(page.get_by_label("Message", exact=True)).to_be_focused()
    assert len((await site.app.user.view("test")).runs) == 1


async def test_the_last_run_loses_its_buttons_whatever_else_changes_with_it(site):
    site.script(lambda _: Reply("Yes."))
    for _ in range(3):
        shown = await site.app.ask("Hi.")
    patcher = Patcher(Scene("test"))
    patcher.start(shown)
    update = view.Update("test", shown.seq, [shown.runs[0], shown.runs[2]], [], [], [])
    assert "o1" in [piece.id for piece in patcher.patch(update).pieces]


async def test_a_line_marks_what_the_model_is_no_longer_given(site):
    site.script(lambda request: TOO_LONG if len(request.raw) > 14_000 else Reply("Yes."))
    await site.app.ask("word " * 700)
    page = await site.open("/c/test", site.user)
    await expect(page.locator("#cut")).to_have_count(0)
    starts = set()
    for _ in range(7):
        start = (await site.app.ask("word " * 700)).turns[-1].context_from
        if start and start not in starts:
            starts.add(start)
            await expect(page.locator("#cut + *")).to_have_attribute("data-turn", str(start))
    assert len(starts) > 1
    await expect(page.locator(".outcome").last).to_contain_text("without older messages")
    await site.same_as_reloaded(page)
