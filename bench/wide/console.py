"""The console in Chromium: a long conversation, a long list, a large result and a long answer."""

import time
from collections.abc import AsyncIterator
from dataclasses import replace
from statistics import median
from uuid import uuid4

from playwright.async_api import Page

from bench.deployment import Deployment, deploy
from bench.measures import checked_run, warm_up
from bench.rows import Row
from bench.session import Session
from bench.wide.case import LINEAR
from bench.workload import expect
from tests.console.chromium import launch
from turnlog import Agent, mint_token, tool
from turnlog.core.address import Address
from turnlog.live.watch import Watch
from turnlog.testing import Call, Reply, Text
from turnlog.testing.harness import Harness, Served
from turnlog_services.console.patches import Patcher
from turnlog_services.console.scene import Scene

_PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
_HEARTBEAT = """
    window.longest = 0;
    let beat = performance.now();
    setInterval(() => {
        longest = Math.max(longest, performance.now() - beat);
        beat = performance.now();
    });"""
_ANSWERS = {
    "paragraphs": ("", "A sentence with **bold** and `code`, about invoice INV-2291.\n\n"),
    "one paragraph": ("", "some more words "),
    "one code block": ("```\n", "total = total + invoice.amount\n"),
}


async def opening(
    turnlog: Deployment, page: Page, name: str, url: str, selector: str, count: int
) -> Row:
    """From asking for the page until it is painted with its script running."""
    times, served, drawn = [], [], []
    devtools = await page.context.new_cdp_session(page)
    for _ in range(5):
        await page.goto("about:blank")
        await devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
        before, start = sum(turnlog.cpu_seconds().values()), time.monotonic()
        await page.goto(url)
        await page.evaluate(_PAINTED)
        times.append((time.monotonic() - start) * 1e3)
        served.append(sum(turnlog.cpu_seconds().values()) - before)
        metrics = (await devtools.send("Performance.getMetrics"))["metrics"]
        drawn += [each["value"] for each in metrics if each["name"] == "TaskDuration"]
        await devtools.send("Performance.disable")
    await devtools.detach()
    note = f"CPU: servers {median(served) * 1e3:.0f} ms, page {median(drawn) * 1e3:.0f} ms"
    expect(await page.locator(selector).count() >= count, f"{name}: the page is incomplete")
    return Row(f"console: {name}", median(times), "ms", at_most="500", note=note)


async def multiply(turnlog: Deployment, conversation: str, count: int) -> None:
    """Copy a conversation's rows, each copy a second older. A list reads nothing else."""
    for table, key in (
        ("conversations", "id"),
        ("blocks", "conversation"),
        ("calls", "conversation"),
    ):
        await turnlog.postgres.execute(
            f"""insert into turnlog.{table}
                select copy.* from turnlog.{table} t, generate_series(1, $2::int) n,
                    jsonb_populate_record(t, jsonb_build_object(
                        '{key}', md5(n::text), 'updated_at', now() - n * interval '1s')) copy
                where t.{key} = $1""",
            conversation,
            count,
        )
    oldest = "update turnlog.blocks set text = 'a needle' where conversation = md5($1) and turn = 0"
    await turnlog.postgres.execute(oldest, str(count))
    await turnlog.postgres.execute("analyze")


async def long_pages(session: Session, page: Page) -> AsyncIterator[Row]:
    turns, count = (100, 10_000) if session.quick else (1000, 100_000)
    async with deploy(session.rig) as turnlog:
        await warm_up(turnlog, 2)
        long, short = uuid4().hex, uuid4().hex
        for conversation in [short] + [long] * (turns // 3 + 1):
            await checked_run(turnlog, conversation)
        await turnlog.settle()
        token = mint_token("olga", roles=["operator"], secret=session.rig.servers.secret)
        await page.goto(f"{turnlog.url}/inbox?token={token}")
        url = f"{turnlog.url}/c/{long}"
        yield await opening(turnlog, page, f"{turns:,} turns", url, "[data-kind]", turns)

        for tab, selector in (("events", ".events li"), ("explain", ".turn"), ("fork", "option")):
            row = await opening(
                turnlog, page, f"{turns:,} turns, {tab}", f"{url}/{tab}", selector, 1
            )
            yield replace(row, at_most="")

        await multiply(turnlog, short, count)
        for name, query, rows in (
            ("list", "", 50),
            ("filter that few match", "state=failed", 0),
            ("search that all match", "q=e", 50),
            ("search that one matches, first page", "q=needle", 0),
        ):
            name = f"{count:,} conversations, {name}"
            yield await opening(turnlog, page, name, f"{turnlog.url}/?{query}", ".rows li", rows)
        name = f"{count:,} conversations, statistics"
        yield replace(
            await opening(turnlog, page, name, f"{turnlog.url}/stats", "tbody tr", 1), at_most=""
        )
        start = time.monotonic()
        await page.goto(f"{turnlog.url}/?q=needle")
        await page.wait_for_selector(".rows li", timeout=120_000)
        name = f"console: {count:,} conversations, search until the oldest is found"
        yield Row(name, (time.monotonic() - start) * 1e3, "ms")


@tool(read_only=True)
def dump() -> list[dict[str, object]]:
    """Return 4 MB."""
    return [{"id": n, "note": "x" * 80} for n in range(40_000)]


async def large_result(app: Served, page: Page) -> Row:
    app.provider.script(Reply(Call("dump")), Reply("Done."))
    await app.ask("Dump it.", "large")
    await page.add_init_script(_HEARTBEAT)
    await page.goto(f"{app.url}/c/large?token={app.token('user')}")
    await page.click(".card summary")
    await page.click("[data-more]")
    await page.wait_for_selector(".rest > div")
    await page.evaluate(_PAINTED)
    name = "console: 4 MB result, the page's longest pause in loading, opening and showing more"
    return Row(name, await page.evaluate("longest"), "ms")


async def streamed(app: Served, shape: str, size: int) -> tuple[float, int]:
    """The CPU ms and the bytes of a viewer's patches, with no two updates merged by a pause."""
    start, unit = _ANSWERS[shape]
    text, id = start + unit * (size // len(unit)), uuid4().hex
    app.provider.script(Reply(Text([text[n : n + 40] for n in range(0, size, 40)], pace=0.001)))
    await app.user.send(id, "bench", "Write.")
    seconds = sent = 0
    async with app.conversations.hold(Address("default", id)) as replica:
        patcher = Patcher(Scene(id))
        with Watch(replica, "user", 0) as watch:
            await replica.sync()
            while watch.behind or replica.conversation.active:
                await watch.wait()
                before = time.thread_time()
                sent += len(patcher.event(watch))
                seconds += time.thread_time() - before
    expect(sent > size, "the answer was not sent")
    return seconds * 1e3, sent


async def large_values(session: Session, page: Page) -> AsyncIterator[Row]:
    size = 10_000 if session.quick else 100_000
    agent = Agent("bench", "anthropic:m", tools=[dump])
    async with Harness(session.rig.servers).serve(agent) as app:
        yield await large_result(app, page)
        await page.goto("about:blank")
        for shape in _ANSWERS:
            small, large = [await streamed(app, shape, n) for n in (size // 10, size)]
            name, against = f"console: {size // 1000} KB answer, {shape}", f"{size // 10_000} KB"
            yield Row(f"{name}, CPU", large[0], "ms", against, small[0], at_most=LINEAR)
            yield Row(f"{name}, sent", large[1], "bytes", against, small[1], at_most=LINEAR)


class Console:
    name = "console"

    async def __call__(self, session: Session) -> AsyncIterator[Row]:
        async with launch() as browser:
            page = await browser.new_page()
            for part in (long_pages, large_values):
                async for row in part(session, page):
                    yield row


CASES = [Console()]
