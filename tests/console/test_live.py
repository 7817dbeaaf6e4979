import asyncio

from playwright.async_api import expect

from tests.console.site import REFUND, button, card, ends, reaches
from turnlog.testing import Call, Cut, HttpError, Interleave, Reply, Text, Thinking, Wait

MARKDOWN = (
    "# Report 😀\n\n"
    + "A paragraph with **bold**, `code` & a [link](https://example.com).\r\n\r\n" * 8
    + "".join(f"{n}. item {n}\n" for n in range(1, 50))
    + "\n```\n"
    + "a line of <code>\n" * 120
    + "```\n\n| a | b |\n|---|--:|\n"
    + "| 1 | 2 |\n" * 20
    + "\nan **unfinished 😀"
)


async def begin(site, token=None):
    site.script(Reply("Hello."))
    await site.app.ask("Hi.")
    return await site.open("/c/test", token or site.user)


async def test_the_page_is_the_same_live_and_reloaded(site):
    page, text, args = await begin(site), asyncio.Event(), asyncio.Event()
    fragments = [MARKDOWN[at : at + 61] for at in range(0, len(MARKDOWN), 61)]
    site.script(
        Reply(
            Thinking("Let me *think*."),
            Text([*fragments, Wait(text), "** end."], pace=0.01),
            Call("refund", ['{"id": "INV', Wait(args), '-1", "amount": 120}']),
        ),
        Reply("Refunded."),
        Reply("You are welcome."),
    )
    await site.send("Refund it.")
    await expect(page.locator("#b3-1")).to_contain_text("unfinished 😀")
    await site.same_as_reloaded(page)

    text.set()
    await expect(card(page, "3.2")).to_contain_text('{"id": "INV')
    await reaches(page, "preparing", "3.2")
    await expect(page.locator('[data-kind="text"]', has_text='"id"')).to_have_count(0)
    await site.same_as_reloaded(page)

    args.set()
    await reaches(page, "awaiting_approval", "3.2")
    await site.send("Thanks.")
    await site.same_as_reloaded(page)

    await site.app.operator.approve("test", "3.2")
    await ends(page, "finished", 2)
    await site.same_as_reloaded(page)
    await expect(page.locator("#b3-1 pre")).to_have_count(1)
    await expect(page.locator("#announcements")).to_contain_text("refund: Succeeded")
    await expect(page.get_by_text("Let me think.")).to_be_hidden()


async def test_blocks_that_are_open_at_once_keep_their_order_and_their_text(site):
    page, gate = await begin(site), asyncio.Event()
    first, lookup = Text(["one ", "two"]), Call("get_invoice", ['{"id":', ' "A"}'])
    woven = Interleave(first, lookup, Text(["three ", "four"]), order=[0, 1, 2, 2, Wait(gate), 0])
    site.script(Reply(woven), Reply("Paid."))
    await site.send()
    await expect(page.locator("#b3-2")).to_have_text("three four")
    gate.set()
    await ends(page, "finished", 1)

    blocks = page.locator('[data-turn="3"]')
    await expect(blocks).to_contain_text(["one two", "get_invoice · id: A · ", "three four"])
    await site.same_as_reloaded(page)


async def test_broken_turns_are_labelled_and_a_failed_run_can_be_retried(site):
    page, gate = await begin(site, site.operator), asyncio.Event()
    site.script(
        Reply(Text(["Lost words", Wait(gate), Cut()])),
        Reply("Cut short", stop="length"),
        HttpError(400, "No."),
        Reply("Better."),
    )
    await site.send()
    await expect(page.get_by_text("Lost words")).to_be_visible()
    gate.set()
    await expect(page.get_by_text("Truncated:")).to_be_visible()
    await expect(page.get_by_text("Lost words")).to_have_count(0)

    await site.send()
    await ends(page, "failed", 2)
    await site.same_as_reloaded(page)
    await button(page, "Retry").click()
    await ends(page, "finished", 3)
    await expect(button(page, "Retry")).to_have_count(0)
    await site.same_as_reloaded(page)


async def test_an_open_card_a_half_typed_edit_and_the_scroll_position_survive_updates(site):
    site.script(Reply("A line.\n\n" * 60, REFUND, REFUND))
    await site.app.ask("Refund twice.")
    page = await site.open("/c/test", site.operator)
    await card(page, "1.2").locator("summary").click()
    await button(card(page, "1.1"), "Edit").click()
    await page.keyboard.type("half")
    editor = card(page, "1.1").get_by_label("Arguments as JSON")
    typed = await editor.input_value()
    await page.evaluate("scrollTo(0, 300)")

    await site.app.operator.approve("test", "1.2")
    await site.app.user.feedback("test", "expanded", call="1.1")
    await site.send("Another thing.")
    await reaches(page, "succeeded", "1.2")
    await expect(page.get_by_text("Another thing.")).to_be_attached()

    assert await page.evaluate("scrollY") == 300
    await expect(card(page, "1.2").get_by_text("refunded 120")).to_be_visible()
    await expect(editor).to_be_focused()
    assert "half" in typed
    await expect(editor).to_have_value(typed)


async def test_a_selection_survives_its_text_growing_and_ending(site):
    page, gate = await begin(site), asyncio.Event()
    more = [" and more.\n\n", *["Another paragraph of some length.\n\n"] * 40]
    site.script(Reply(Text(["Select these words", Wait(gate), *more], pace=0.01)))
    await site.send()
    words = page.get_by_text("Select these words")
    await words.evaluate("p => getSelection().setBaseAndExtent(p.firstChild, 7, p.firstChild, 12)")
    gate.set()
    await ends(page, "finished", 1)
    assert await page.evaluate("getSelection().toString()") == "these"


async def test_a_reader_at_the_end_is_carried_along(site):
    page = await begin(site)
    site.script(Reply(Text(["A line.\n\n"] * 60 + ["The end."], pace=0.005)))
    await site.send()
    await expect(page.get_by_text("The end.")).to_be_in_viewport()


async def test_a_lost_connection_is_said_and_the_page_resumes(site):
    page, gate, rest = await begin(site), asyncio.Event(), asyncio.Event()
    site.script(Reply(Text(["Before", Wait(gate), " during", Wait(rest), " after"])))
    await site.send()
    await expect(page.locator("#b3-0")).to_have_text("Before")

    await page.context.set_offline(True)
    await expect(page.locator("#connection")).to_contain_text("Connection lost")
    gate.set()
    await page.context.set_offline(False)
    await expect(page.locator("#b3-0")).to_have_text("Before during")
    await expect(page.locator("#connection")).to_be_empty()
    rest.set()
    await ends(page, "finished", 1)
    await site.same_as_reloaded(page)


async def test_a_page_that_is_ahead_of_the_log_is_replaced(site):
    page = await begin(site)

    async def from_a_lost_future(route):
        response = await route.fetch()
        html = (await response.text()).replace("after=", "after=9").replace("Hello.", "Lost.")
        await route.fulfill(response=response, body=html)

    await page.route("**/c/test", from_a_lost_future)
    assert "Lost." in await (await page.reload()).text()
    await expect(page.locator("#b1-0")).to_have_text("Hello.")
