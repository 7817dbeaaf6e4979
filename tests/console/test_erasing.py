from playwright.async_api import expect

from tests.console.site import button
from turnlog.testing import Reply


async def test_erasing_asks_first_and_clears_other_tabs(site):
    site.script(Reply("A secret."))
    await site.app.ask("Tell me.")
    watching = await site.open("/c/test", site.operator)
    await expect(watching.locator(".dock")).to_have_attribute(
        "data-seq", str((await site.app.user.view("test")).seq)
    )
    page = await site.open("/c/test", site.user)
    await page.get_by_role("link", name="Erase").click()
    await button(page, "Erase for good").click()
    assert (await site.app.user.view("test")).answer == "A secret."

    await page.get_by_role("checkbox").check()
    await button(page, "Erase for good").click()
    await expect(page).to_have_url(f"{site.url}/")
    assert [entry async for entry in site.app.operator.conversations()] == []
    await expect(watching.get_by_text("no such conversation")).to_be_visible()
    await expect(watching.get_by_text("A secret.")).to_have_count(0)
