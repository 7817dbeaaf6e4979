import asyncio

import pytest
from playwright.async_api import expect

from tests.console.site import button, card, ends, reaches, tab_to
from turnlog.testing import Call, Reply, Stall, Text


async def click(page, name):
    await button(page, name).click()


async def keys(page, name):
    await tab_to(page, button(page, name))
    await page.keyboard.press("Enter")


async def retype(page, text):
    await page.keyboard.press("ControlOrMeta+a")
    await page.keyboard.insert_text(text)


@pytest.mark.parametrize("press", [click, keys])
async def test_approve_reject_edit_and_stop_work_and_a_second_tab_follows(site, press):
    await site.waiting()
    page = await site.open("/c/test", site.operator)
    other = await site.open("/c/test", site.user)
    await expect(card(other)).to_contain_text("Waiting for the role finance")
    await expect(button(other, "Approve")).to_have_count(0)
    await expect(page.get_by_text("refund waits for you")).to_be_visible()

    await press(page, "Approve")
    await expect(card(other)).to_contain_text("Approved by operator")
    await ends(page, "finished")
    await expect(card(page).locator("summary")).to_be_focused()

    await site.send()
    await page.get_by_label("Comment").fill("Too much")
    await press(page, "Reject")
    await reaches(other, "cancelled", "4.0")
    await expect(card(other, "4.0")).to_contain_text("Rejected by operator")
    await expect(card(other, "4.0")).to_contain_text("Too much")

    await site.send()
    await reaches(page, "awaiting_approval", "7.0")
    await press(page, "Edit")
    await retype(page, '{"id": "INV-1", "amount": 9007199254740993}')
    await press(page, "Save and run")
    await expect(card(other, "7.0")).to_contain_text("Edited and approved by operator")
    await expect(card(other, "7.0")).to_contain_text("refunded 9007199254740993")
    await ends(page, "finished", 2)

    site.script(Reply(Text(["Half", Stall()])))
    await site.send()
    await expect(page.get_by_text("Half")).to_be_visible()
    await press(page, "Stop")
    await ends(other, "cancelled", 3)
    await expect(other.get_by_text("Stopped: this response is incomplete.")).to_be_visible()
    await expect(button(page, "Stop")).to_be_hidden()


async def test_a_stray_key_or_click_and_a_bad_edit_decide_nothing(site):
    await site.waiting()
    page = await site.open("/c/test", site.operator)
    await page.get_by_label("Comment").press("Enter")
    await button(page, "Approve").dispatch_event("click", {"detail": 2})
    await click(page, "Edit")
    causes = {"{": "not valid JSON", "[]": "JSON object", '{"id": "A", "amount": "x"}': "amount"}
    for typed, cause in causes.items():
        await page.get_by_label("Arguments as JSON").fill(typed)
        await click(page, "Save and run")
        await expect(card(page).get_by_role("alert")).to_contain_text(cause)
    await expect(button(page, "Approve")).to_be_hidden()
    assert (await site.call()).state == "awaiting_approval"


async def test_an_owner_decides_in_the_inbox_and_sees_nothing_else(site):
    page = await site.open("/inbox", site.owner)
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    await site.waiting()
    await reaches(page, "awaiting_approval")
    alone = await site.open("/c/test/calls/1.0", beside=page)
    await expect(alone.locator("#waiting")).to_have_text("1")
    await expect(button(alone, "Approve")).to_be_visible()
    assert "Refund INV-1." not in await alone.content() + await page.content()
    for path in ("/c/test", "/c/test/patches", "/c/test/events", "/c/test/events/1/0"):
        assert (await page.request.get(site.url + path)).status == 404

    await click(page, "Approve")
    await expect(card(page)).to_contain_text("Approved by fiona")
    await reaches(alone, "succeeded")


async def test_a_user_starts_a_conversation_with_the_agent_they_pick(site):
    site.script(lambda request: Reply(f"You said {request.user_text}"))
    page = await site.open("/", site.user)
    await page.get_by_label("Agent").select_option("support")
    await page.get_by_label("Message", exact=True).fill("one")
    await page.keyboard.press("Enter")
    await ends(page, "finished")
    await page.get_by_label("Message", exact=True).fill("two")
    await click(page, "Send")
    await expect(page.get_by_text("You said two")).to_be_visible()
    await expect(page.get_by_label("Message", exact=True)).to_have_value("")
    view = await site.app.user.view(page.url.rpartition("/")[2])
    assert [run.agent for run in view.runs] == ["support", "support"]


async def test_a_run_says_what_failed_and_takes_its_users_feedback_alone(site):
    lookups = (Reply(Call("get_invoice", {"id": id})) for id in ("bad", "INV-1", "bad"))
    site.script(next(lookups), next(lookups), Reply("Paid."), next(lookups), Reply("No idea."))
    await site.app.ask("Is it paid?")
    await site.app.ask("And this?")
    page = await site.open("/c/test", site.user)
    operator = await site.open("/c/test", site.operator)
    await expect(page.locator(".outcome")).to_contain_text(
        ["get_invoice failed, then the agent recovered", "failed, and the agent answered without"]
    )

    await card(operator, "1.0").locator("summary").click()
    await expect(button(operator, "Mark as wrong")).to_have_count(0)
    async with page.expect_response("**/feedback"):
        await card(page, "2.0").locator("summary").click()
    await button(page, "Mark as wrong").last.click()
    await expect(operator.get_by_text("Marked as wrong")).to_be_visible()
    events = [event async for event in site.app.operator.events("test")]
    given = [event.data for event in events if event.type == "feedback_given"]
    assert [(each["kind"], each.get("call"), each["run"]) for each in given] == [
        ("expanded", "2.0", 0),
        ("wrong", None, 1),
    ]


async def test_an_operator_resolves_a_call_that_may_have_run(site):
    site.script(Reply(Call("wire")), Reply("Unclear."))
    await site.send()
    page, user = await asyncio.gather(
        site.open("/c/test", site.operator), site.open("/c/test", site.user)
    )
    await expect(card(user)).to_contain_text("may have taken effect")
    await expect(user.locator(".chip")).to_have_text(["wire may have run"])
    await expect(button(user, "It ran")).to_have_count(0)
    await click(page, "It did not run")
    await expect(card(user)).to_contain_text("operator found that it did not run")
    assert (await site.call()).resolutions[0].ran is False


async def test_a_large_result_is_loaded_on_demand(site):
    site.script(Reply(Call("dump", {"size": 150_000})), Reply("Long."))
    await site.app.ask("Dump it.")
    page = await site.open("/c/test", site.user)
    assert len(await page.content()) < 30_000
    await card(page).locator("summary").click()
    await click(page, "Show more")
    await expect(page.locator(".rest > div")).to_have_count(1)
    await click(page, "Show more")
    await expect(button(page, "Show more")).to_be_hidden()
    shown = await page.locator(".result .code").all_text_contents()
    assert "".join(shown) == (await site.call()).result


async def test_a_call_that_runs_elsewhere_says_whom_it_waits_for_and_until_when(site):
    site.script(Reply(Call("ship", {"order": 7})), Reply("Shipped."))
    call = (await site.app.ask("Ship it.")).calls[0]
    page = await site.open("/c/test", site.user)
    await expect(card(page)).to_contain_text("Waiting for the role warehouse to run it")
    await expect(page.locator("#o0")).to_contain_text("ship waits for the role warehouse, until")
    for place in (card(page), page.locator("#o0")):
        deadline = call.expires_at.isoformat()
        await expect(place.locator("time")).to_have_attribute("datetime", deadline)

    await site.app.client("robot", roles=["warehouse"]).post_result("test", "1.0", "P-1")
    await ends(page, "finished")
    await expect(page.locator("#transcript")).not_to_contain_text("warehouse")
    await page.goto(f"{site.url}/c/test/events?token={site.operator}")
    await expect(page.locator(".waterfall")).to_contain_text("Tool time")


async def test_a_private_call_that_waits_leads_its_owner_to_the_decision(site):
    site.script(Reply(Call("freeze", {"id": "secret"}), Call("close", {"id": "A\u202e\u3164"})))
    await site.app.ask("Do both.")
    page = await site.open("/c/test", site.user)
    chips = ["freeze waits for approval", "close waits for you"]
    await expect(page.locator("#o0 .chip")).to_have_text(chips)
    assert "secret" not in await page.content()
    await page.get_by_role("link", name="Review it").click()
    await expect(page.locator(".headline")).to_have_text("Close A\\u202e\\u3164")
    await click(page, "Approve")
    await reaches(page, "succeeded", "1.1")


async def test_the_inbox_goes_on_when_a_call_in_it_is_gone(site):
    await site.waiting()
    page = await site.open("/inbox", site.owner)
    await page.route("**/c/test/calls/1.0", lambda route: route.fulfill(status=404))
    await site.app.user.cancel("test")
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    await site.waiting("next")
    await expect(page.locator(".entry")).to_contain_text("conversation next")


async def test_an_edit_leaves_nothing_of_long_arguments_that_were_loaded_before(site):
    site.script(Reply(Call("refund", {"id": "x" * 3000 + "OLD", "amount": 1})), Reply("Done."))
    await site.app.ask("Refund it.")
    page = await site.open("/c/test", site.user)
    await card(page).locator("summary").click()
    await click(page, "Show more")
    await expect(page.locator(".arguments")).to_contain_text("OLD")
    await site.app.operator.approve("test", "1.0", args={"id": "x" * 3000 + "NEW", "amount": 1})
    await ends(page, "finished")
    await button(page.locator(".arguments"), "Show more").click()
    await expect(page.locator(".arguments .rest")).to_contain_text("NEW")
    await expect(page.locator(".arguments")).not_to_contain_text("OLD")
