from playwright.async_api import expect

from tests.console.site import PDF, PICTURE, button, card, ends
from turnlog import Attachment
from turnlog.testing import Call, Reply
from turnlog_services.console import standalone

NAME = '"><img src=x class=made>\u202efdp.gif'
SHOWN = '"><img src=x class=made>\\u202efdp.gif'
GIVE = """(box, [type, name, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], name));
  const [Kind, key] = type === "drop" ? [DragEvent, "dataTransfer"] : [ClipboardEvent, "clipboardData"];
  box.dispatchEvent(new Kind(type, { [key]: data, bubbles: true, cancelable: true }));
}"""  # noqa: E501


def file(name, data):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}


async def pick(page, *files):
    async with page.expect_file_chooser() as opened:
        await button(page, "Attach images or PDFs").click()
    await (await opened.value).set_files(files)


async def test_files_are_picked_pasted_and_dropped_and_may_be_sent_alone(site):
    site.script(lambda _: Reply("Seen."))
    await site.app.ask("Hi.")
    page = await site.open("/c/test", site.user)
    box, chosen = page.get_by_label("Message", exact=True), page.locator(".chosen li")
    await pick(page, file(NAME, PICTURE), file("wrong.gif", PICTURE + b"1"))
    await box.evaluate(GIVE, ["paste", "pasted.gif", list(PICTURE + b"2")])
    await box.evaluate(GIVE, ["drop", "dropped.pdf", list(PDF)])
    await button(page, "Remove wrong.gif").click()
    await box.press("Enter")

    await ends(page, "finished", 1)
    await expect(chosen).to_have_count(0)
    names = [SHOWN, "pasted.gif", "dropped.pdf"]
    await expect(page.locator('[data-turn="2"] strong')).to_have_text(names)
    await expect(page.locator("#r1 .message, .made")).to_have_count(0)
    await expect(page.locator("#b2-1 img")).to_have_js_property("naturalWidth", 1)
    async with page.expect_download() as started:
        await page.get_by_role("link", name="dropped.pdf").click()
    download = await started.value
    assert download.suggested_filename == "dropped.pdf"
    assert (await download.path()).read_bytes() == PDF
    await site.same_as_reloaded(page)


async def test_a_refused_file_is_named_and_the_message_is_kept(site, tmp_path):
    site.script(Reply("Seen."))
    page = await site.open("/", site.user)
    box, problem = page.get_by_label("Message", exact=True), page.locator(".composer .problem")
    await box.fill("Look.")
    for name, size in (("huge.pdf", 21 << 20), ("large.pdf", 7 << 20)):
        (tmp_path / name).write_bytes(PDF.ljust(size))
    await pick(page, tmp_path / "huge.pdf")
    await expect(problem).to_have_text("huge.pdf is larger than the limit of 20 MiB.")
    await pick(page, *(file(f"{n}.gif", PICTURE) for n in range(21)))
    await expect(problem).to_have_text("A message has at most 20 files.")
    await pick(page, file("page.png", b"<script>alert(1)</script>"))
    await box.press("Enter")
    await expect(problem).to_contain_text("'page.png' is not a PNG")

    await button(page, "Remove page.png").click()
    # In base64 it is past the limit of a body without files.
    await pick(page, tmp_path / "large.pdf")
    await box.press("Enter")
    await expect(page.locator('[data-turn="0"]')).to_have_text(["Look.", "large.pdf PDF · 7.3 MB"])


async def test_a_results_files_are_on_its_card_for_those_who_may_see_them(site):
    site.script(Reply(Call("scan", {"name": NAME}), Call("passport")), Reply("Here."))
    await site.app.user.ask("test", "billing", "Fetch.", files=[Attachment(PDF, "mine.pdf")])
    view = await site.app.operator.view("test")
    shared, private = (f"{site.url}/c/test/files/{call.files[0].id}" for call in view.calls)
    page = await site.open("/c/test", site.user)
    await expect(card(page).locator(".file strong")).to_have_text([SHOWN, "terms.pdf"])
    await expect(card(page).locator("img")).to_have_js_property("naturalWidth", 1)
    assert "secret" not in await page.content()
    assert (await page.request.get(private)).status == 404
    headers = (await page.request.get(shared)).headers
    assert "sandbox" in headers["content-security-policy"]
    assert headers["cross-origin-resource-policy"] == "same-origin"

    for token in (site.owner, site.app.token("user", tenant="other")):
        assert (await page.request.get(f"{shared}?token={token}")).status == 404
    await page.goto(f"{site.url}/c/test?token={site.operator}")
    await expect(card(page, "1.1").locator("img")).to_have_js_property("naturalWidth", 1)

    ticket = await page.context.new_page()
    await ticket.set_content(standalone.page(view))
    names = ["mine.pdf", SHOWN, "terms.pdf", "secret.gif"]
    await expect(ticket.locator(".file strong")).to_have_text(names)
    await expect(ticket.locator("img, a")).to_have_count(0)
