import asyncio
import csv
import io
import json
from datetime import UTC, datetime, timedelta

from playwright.async_api import expect

from tests.console.site import REFUND, button, card, ends, reaches
from turnlog.evidence.statistics import Expansion, Rate, Series
from turnlog.testing import Call, Reply, Wait
from turnlog_services.console import plots, wording

LOOKUP = Reply(Call("get_invoice", {"id": "INV-2291"}))


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


async def download(page, name):
    async with page.expect_download() as started:
        await link(page, name).click()
    return await (await started.value).path()


async def test_an_answer_leads_to_its_sources_its_calls_steps_and_its_request(site):
    site.script(Reply("Hello."), LOOKUP, Reply("😀 INV-2291 and PO-7731 are paid, by BT-88214."))
    await site.app.ask("This is about order PO-7731.")
    await site.app.ask("Has INV-2291 been paid?")
    page = await site.open("/c/test/explain", site.operator)
    marks = page.locator("#b4-0 .evidence")
    await expect(marks.locator("mark")).to_have_text(["INV-2291", "PO-7731", "BT-88214"])
    sources = ["call 3.0", "message", "not found in any result"]
    await expect(marks.locator("small")).to_have_text(sources)
    await expect(page.locator(".verdict")).to_contain_text("BT-88214 is not found in any result")
    await expect(page.locator('[data-finding="not_found"]')).to_have_count(1)
    await marks.nth(1).click()
    await expect(page.locator(":target")).to_have_text("This is about order PO-7731.")
    await marks.nth(0).click()
    await expect(page.locator(":target .result")).to_be_visible()

    await link(page, "Explain this call").click()
    states = ["Preparing", "Queued", "Running", "Succeeded"]
    await expect(page.locator(".steps .status")).to_have_text(states)
    writers = ["ingest", "ingest", "dispatcher", "dispatcher"]
    await expect(page.locator(".steps strong")).to_have_text(writers)

    await link(page, "Explain").click()
    await link(page, "Request").last.click()
    sent = await site.app.operator.request("GET", "/v1/conversations/test/turns/4/request", dict)
    assert json.loads(await page.locator(".sent").text_content()) == sent
    name = await page.locator("a[download]").text_content()
    assert json.loads((await download(page, name)).read_bytes()) == sent


async def test_a_fork_says_what_it_is_and_is_compared_with_its_original(site):
    def reply(request):
        if not request.results:
            return LOOKUP
        if "open" not in request.results[0].content:
            return Reply("It is paid.")
        return Reply("It is open.") if request.results[1:] else Reply(Call("wire"))

    site.script(reply)
    await site.app.ask("Has INV-2291 been paid?")
    page = await site.open("/c/test/explain", site.operator)
    await link(page, "Fork from here").first.click()
    await page.get_by_label("Instructions").fill("Be terse.")
    await page.get_by_label("Model", exact=True).fill("anthropic:other")
    await page.get_by_label("Change the result of").select_option("1.0")
    await page.get_by_label("Its result as JSON").fill("{")
    await button(page, "Fork in a sandbox").click()
    await expect(page.locator(".problem")).to_contain_text("The result is not valid JSON")
    await page.get_by_label("Its result as JSON").fill('{"status": "open"}')
    await button(page, "Fork in a sandbox").click()

    await expect(page.locator(".origin")).to_contain_text("Sandbox fork of test from turn 1")
    await ends(page, "finished")
    await expect(card(page).locator(".tag")).to_have_text("Changed")
    await expect(card(page, "2.0")).to_contain_text("Not run, because this fork is a sandbox")
    await link(page, "Diff").click()
    await expect(page.locator(".setting ins")).to_have_text(["other", "Be terse."])
    await expect(page.locator(".change del").first).to_contain_text("INV-2291")
    await expect(page.locator(".change ins").first).to_contain_text("open")

    await page.goto(f"{site.url}/c/test/fork?turn=0")
    await page.get_by_role("checkbox").check()
    await button(page, "Fork with real effects").click()
    await expect(page.locator(".origin")).to_contain_text("Live fork of test from turn 0")
    await expect(card(page).locator(".tag")).to_have_text("Recorded")
    await page.goto(site.url)
    await expect(page.locator(".rows .tag")).to_have_text(["Fork", "Fork"])
    await page.goto(f"{site.url}/?token={site.user}")
    await expect(page.locator(".rows li")).to_have_count(1)


async def test_whoever_makes_a_live_fork_is_not_offered_its_approval(site):
    await site.waiting()
    page = await site.open("/c/test/fork?turn=1", site.operator)
    await page.get_by_role("checkbox").check()
    await button(page, "Fork with real effects").click()
    await reaches(page, "awaiting_approval")
    await expect(card(page)).to_contain_text("Waiting for the role finance")
    await expect(button(page, "Approve")).to_have_count(0)
    owner = await site.open(page.url.removeprefix(site.url) + "/calls/1.0", site.owner)
    await expect(owner.locator(".origin")).to_contain_text("Its tools have real effects.")
    await button(owner, "Approve").click()
    await reaches(page, "succeeded")


async def test_an_export_is_imported_and_a_damaged_one_is_refused(site):
    site.script(LOOKUP, Reply("Paid."))
    await site.app.ask("Is it paid?")
    page = await site.open("/c/test", site.operator)
    data = (await download(page, "Export")).read_bytes()
    await page.goto(site.url + "/import")

    async def upload(data):
        file = {"name": "test.jsonl", "mimeType": "text/plain", "buffer": data}
        await page.get_by_label("Exported file").set_input_files(file)
        await button(page, "Import").click()

    await page.get_by_label("Under the id").fill("copy")
    await upload(data[: len(data) // 2])
    await expect(page.locator(".problem")).to_contain_text("line", ignore_case=True)
    await upload(data)
    await expect(page).to_have_url(site.url + "/c/copy")
    await expect(page.locator(".origin")).to_contain_text("Imported")
    await link(page, "Diff").click()
    for other, told in (("tset", "There is no conversation tset"), ("test", "is no difference.")):
        await page.get_by_label("Compare with").fill(other)
        await button(page, "Compare").click()
        await expect(page.get_by_text(told)).to_be_visible()
    await page.goto(site.url)
    await expect(page.locator(".rows .tag")).to_have_text(["Import"])


async def test_statistics_the_audit_and_a_runs_trace(site):
    site.script(Reply(REFUND), Reply("Done."), LOOKUP, Reply("Paid."))
    await site.app.ask("Refund it.")
    await site.app.operator.approve("test", "1.0")
    run = (await site.app.user.wait("test")).runs[0]
    await site.app.ask("Is it paid?", "other")
    page = await site.open("/c/test", site.user)
    await expect(page.locator(".spent")).to_have_count(0)
    async with page.expect_response("**/feedback"):
        await card(page).locator("summary").click()
    await site.app.user.feedback("test", "wrong", run=0)

    await page.goto(f"{site.url}/?trace={run.trace_id}&token={site.operator}")
    await expect(page.locator(".rows strong")).to_have_text(["Refund it."])
    await page.locator(".rows a").click()
    usage = (await site.app.operator.view("test")).runs[0].usage
    spent = f"{usage.input_tokens:,} tokens in, {usage.output_tokens} out · trace {run.trace_id}"
    await expect(page.locator(".spent")).to_have_text(spent)

    await link(page, "Statistics").click()
    await expect(page.locator(".figure")).to_have_text(["100%", "50%"])
    await expect(page.locator("tbody th")).to_have_text(["get_invoice", "refund", "m"])
    await expect(page.locator(".plot:has(rect)")).to_have_count(5)
    await page.get_by_label("Until").fill("2001-01-01T00:00")
    await button(page, "Show").click()
    await expect(page.get_by_text("Nothing to count in this period")).to_be_visible()

    await link(page, "Audit").click()
    await expect(page.locator("tbody .status")).to_have_text(["Approved"])
    (row,) = csv.DictReader(io.StringIO((await download(page, "Download CSV")).read_text()))
    assert (row["tool"], row["decided_by"]) == ("refund", "operator")
    await page.goto(site.url + "/audit?person=nobody&since=")
    assert json.loads((await download(page, "Download JSON")).read_text()) == []
    for path in (
        "/stats?interval=year",
        "/stats?since=2002-01-01&until=2001-01-01",
        "/audit?since=soon",
        "/audit/file?format=xls",
        "/?forks=perhaps",
        "/c/test/diff?other=a.b",
    ):
        assert (await page.request.get(site.url + path)).status == 422, path


async def test_a_card_that_is_opened_while_it_is_written_counts_as_expanded(site):
    gate = asyncio.Event()
    site.script(Reply(Call("get_invoice", ['{"id":', Wait(gate), '"A"}'])), Reply("Paid."))
    await site.send()
    page = await site.open("/c/test", site.user)
    await card(page).locator("summary").click()
    await expect(card(page).get_by_text("still being written")).to_be_visible()
    async with page.expect_response("**/feedback") as sent:
        gate.set()
    assert (await sent.value).status == 204
    events = [event async for event in site.app.operator.events("test")]
    assert [each.data["kind"] for each in events if each.type == "feedback_given"] == ["expanded"]


def test_a_plot_keeps_gaps_in_time_and_draws_a_zero_but_not_an_unknown():
    def hour(n, all, wrong):
        at = datetime(2026, 2, 14, tzinfo=UTC) + timedelta(hours=n)
        return Expansion(at, 1, 1, Rate(1, 1, all), Rate(1, 1, wrong))

    hours = [hour(0, 1, None), hour(1, 0, None), hour(9, 0.5, None)]
    columns = plots.expansion(Series("hour", [], [], hours)).columns
    assert [(c.x, c.y, c.height) for c in columns] == [(1, 0, 100), (11, 99, 1), (91, 50, 50)]


def test_a_difference_far_into_a_long_text_is_shown():
    start = "word " * 100_000
    parts = list(wording.differences(start + "paid.", start + "open."))
    assert "".join(part for changed, part in parts if changed).startswith("paid")
    assert sum(len(part) for _, part in parts) < 5000
