import asyncio
import contextlib
import itertools
import random
import shutil
import threading

import msgspec
import pytest
from playwright.async_api import expect
from yarl import URL

from tests.docs.pages import ROOT, blocks
from tests.runs.talk import Talk, eventually
from turnlog import Agent, Approval, CallContext, ToolError, Update, View, tool
from turnlog.testing import Call, Cut, Interleave, Reply, Text, Thinking, Wait

MARKUP = "<img src=x onerror=alert(1)>"
release = threading.Event()
numbers = itertools.count()


@tool(read_only=True)
def get_invoice(id: str) -> str:
    if id == "none":
        raise ToolError("There is no such invoice.")
    return f"{id} is paid"


@tool(concurrency=1)
def pack(call: CallContext) -> str:
    call.progress("Half full")
    release.wait(60)
    return "Packed"


@tool(approval=Approval(summary="Send the email?"))
def email() -> str:
    return "Sent"


@tool(approval=Approval(owner="finance"))
def refund() -> str:
    return "Refunded"


class Relay:
    """Stands between the page and the gateway, so that a test can break their connections."""

    def __init__(self, port):
        self.port, self.up, self.asked, self._open = port, True, b"", set()

    async def serve(self, reader, writer):
        async def pump(source, sink):
            with contextlib.suppress(ConnectionError), contextlib.closing(sink):
                while data := await source.read(1 << 16):
                    self.asked += data if source is reader else b""
                    sink.write(data)

        if not self.up:
            return writer.transport.abort()
        self._open.add(writer)
        answers, requests = await asyncio.open_connection("127.0.0.1", self.port)
        return await asyncio.gather(pump(reader, requests), pump(answers, writer))

    def cut(self):
        self.up = False
        for writer in self._open:
            writer.transport.abort()


@pytest.fixture(scope="module")
async def app(shared_harness, origin):
    agent = Agent("billing", "anthropic:m", tools=[get_invoice, pack, email, refund])
    async with shared_harness.serve(agent, cors_origins=(origin,)) as app:
        yield app


@pytest.fixture
async def talk(app):
    release.clear()
    talk = Talk(app, f"c{next(numbers)}")
    yield talk
    release.set()
    await talk.close()


@pytest.fixture
async def relay(app):
    relay = Relay(URL(app.url).port)
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as server:
        relay.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield relay
        relay.cut()


@pytest.fixture
async def page(browser, origin):
    async with await browser.new_context(timezone_id="Asia/Tokyo") as context:
        page, faults = await context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        # The browser itself reports each request that fails. React's warnings are errors too.
        page.on("console", lambda m: m.type == "error" and faults.append(m.text))
        await page.goto(f"{origin}/index.html")
        yield page
    assert [fault for fault in faults if "Failed to load resource" not in str(fault)] == []


async def sign_in(page, talk, url=None, token=None):
    await page.get_by_label("Server").fill(url or talk.app.url)
    await page.get_by_label("Token").fill(token or talk.app.token("user"))
    await page.get_by_label("Conversation").fill(talk.id)
    await press(page, "Open")


async def press(within, name):
    await within.get_by_role("button", name=name).click()


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await press(page, "Send")


def test_the_types_check(npm):
    npm("run", "check")


async def test_the_seven_states_differ_by_icon_and_word(page, talk):
    written, seen = asyncio.Event(), {}
    cards = page.locator(".card")

    async def note(state):
        card = page.locator(f"[data-state={state}]").first
        seen[state] = [await card.locator(part).inner_text() for part in (".icon", ".word")]

    calls = [Call("get_invoice", {"id": id}) for id in (MARKUP, "none")]
    calls += [Call(name, {}) for name in ("pack", "pack", "email", "email", "refund")]
    talk.script(Reply("Let me see.", *calls, Wait(written)), Reply("All done."))
    await sign_in(page, talk)
    await say(page, "Go.")
    await note("preparing")
    written.set()
    await expect(page.get_by_text("Half full")).to_be_visible()
    for state in ("succeeded", "failed", "running", "queued", "awaiting_approval"):
        await note(state)
    await press(cards.nth(4), "Reject")
    await note("cancelled")
    assert [len(set(column)) for column in zip(*seen.values(), strict=True)] == [7, 7]

    await press(cards.nth(5), "Approve")
    await expect(cards.nth(5)).to_contain_text("Sent")
    await expect(cards.nth(6)).to_contain_text("Waiting for finance")
    assert await cards.nth(6).get_by_role("button").count() == 0
    await talk.operator.approve(talk.id, "1.7")
    release.set()
    await expect(page.get_by_text("All done.")).to_be_visible()
    await expect(cards.first).to_contain_text(f"{MARKUP} is paid")
    shown = await cards.evaluate_all("cards => cards.map(card => card.dataset.state)")
    assert shown == [card.state for card in (await talk.ended()).calls]
    live = await page.get_by_role("log").inner_html()
    await page.reload()
    await expect(page.get_by_text("All done.")).to_be_visible()
    assert await page.get_by_role("log").inner_html() == live


async def test_the_page_runs_its_own_tool_once(page, talk, relay):
    talk.script(Reply(Call("time_zone", {})), lambda asked: Reply(f"In {asked.results[0].content}"))
    await sign_in(page, talk, relay.url)
    await say(page, "Where am I?")
    await expect(page.locator(".assistant")).to_have_text("In Asia/Tokyo")
    assert relay.asked.count(f"POST /v1/conversations/{talk.id}/calls/1.0/result".encode()) == 1


async def test_it_resumes_in_mid_text_and_can_stop(page, talk, relay):
    more = asyncio.Event()
    text = Interleave(Text(["One, ", "two 🙂, ", "three."]), order=[0, Wait(more)])
    talk.script(Reply(text, Call("pack", {})))
    await sign_in(page, talk, relay.url)
    await say(page, "Count.")
    await expect(page.locator(".assistant")).to_have_text("One,")
    cursor = (await talk.user.view(talk.id)).seq
    relay.cut()
    await expect(page.get_by_text("Reconnecting")).to_be_visible()
    more.set()
    await talk.until_state("running")
    relay.up, relay.asked = True, b""
    await expect(page.locator(".assistant")).to_have_text("One, two 🙂, three.")
    await expect(page.get_by_text("Reconnecting")).to_be_hidden()
    after = relay.asked.partition(b"updates?after=")[2].partition(b" ")[0]
    assert 0 < int(after) <= cursor
    await press(page, "Stop")
    await expect(page.locator(".card")).to_contain_text("It may have taken effect.")
    await expect(page.get_by_text("Stopped.")).to_be_visible()


async def test_a_refusal_is_shown(page, talk):
    await sign_in(page, talk, token=talk.app.token("user")[:-4] + "AAAA")
    await expect(page.get_by_role("alert")).to_contain_text("token")


def some_reply(chance):
    def words():
        return chance.choices(["a ", "é", "🙂", "\n\n", "data: ", "\u2028", '"'], k=4)

    def block():
        id = chance.choice(["7", "none"])
        call = Call("get_invoice", ['{"i', 'd": "', id, '"}'], pace=0.003)
        return chance.choice([Text(["So ", *words()], pace=0.003), Thinking(words()), call])

    blocks = [block() for _ in range(chance.randint(1, 12))]
    return Reply(Interleave(*blocks), *[Cut()] * (chance.random() < 0.2))


# Reads the events in pieces of any size. Each view is frozen, so that a change to one would throw.
FOLD = """async ([id, stream, sizes]) => {
  const { apply, empty, events, transcript } = await import("./turnlog.js");
  const freeze = (v) => (Object.values(v ?? 0).forEach((e) => typeof e == "object" && freeze(e)),
                         Object.freeze(v));
  const bytes = new TextEncoder().encode(stream);
  let [at, turn, view, views] = [0, 0, empty(id), []];
  const pull = (out) => at >= bytes.length
    ? out.close() : out.enqueue(bytes.slice(at, at += sizes[turn++ % sizes.length]));
  for await (const data of events(new ReadableStream({ pull }))) {
    view = freeze(apply(view, JSON.parse(data)));
    views.push([view, transcript(view)]);
  }
  return JSON.stringify(views);
}"""


async def test_apply_agrees_with_python_on_real_updates(page, talk):
    covered = set()
    for seed in range(4):
        chance, each = random.Random(seed), talk.another(str(seed))
        talk.script(Reply("Hi."), some_reply(chance), some_reply(chance), lambda _: Reply("End."))
        await each.ask()
        received = bytearray()

        async def read(after, each=each, received=received):
            async with each.user.open(
                "GET", f"/v1/conversations/{each.id}/updates", after=after
            ) as r:
                async for chunk in r.content.iter_any():
                    received += chunk

        def has(seq, times, received=received):
            return received.count(b"id: %d\n" % seq) == times and received.endswith(b"\n\n")

        live = asyncio.create_task(read(0))
        await eventually(lambda received=received: received.count(b"data: "))
        await asyncio.gather(each.send(), each.send())
        last = await each.ended()
        await eventually(lambda seq=last.seq: has(seq, 1))
        live.cancel()
        beyond = asyncio.create_task(read(10**9))
        await eventually(lambda seq=last.seq: has(seq, 2))
        beyond.cancel()

        view, expected = View(each.id), []
        for line in received.split(b"\n"):
            if line.startswith(b"data: "):
                view.apply(update := msgspec.json.decode(line[6:], type=Update))
                expected.append(msgspec.json.decode(msgspec.json.encode([view, view.transcript])))
                covered |= {"reset"} if update.reset else set()
                covered |= {"delta"} if update.deltas else set()
                covered |= {turn.status for turn in update.turns}
        sizes = [chance.choice([1, 2, 3, 50, 5000]) for _ in range(50)]
        folded = await page.evaluate(FOLD, [each.id, received.decode(), sizes])
        assert msgspec.json.decode(folded) == expected, seed
    assert covered >= {"reset", "delta", "superseded"}


async def test_the_documented_example_runs(page, talk, npm, tmp_path):
    (code,) = blocks(ROOT / "docs" / "react.md", "ts")
    (tmp_path / "ask.ts").write_text(code)
    shutil.copy(ROOT / "examples" / "react" / "turnlog.ts", tmp_path)
    built = tmp_path / "ask.js"
    flags = "--bundle", "--global-name=example", f"--outfile={built}"
    npm("exec", "--no", "--", "esbuild", tmp_path / "ask.ts", *flags)
    await page.add_script_tag(path=built)
    talk.script(Reply("It is paid."))
    given = [talk.app.url, talk.app.token("user"), talk.id, "Is it?"]
    assert await page.evaluate("given => example.ask(...given)", given) == ["Is it?", "It is paid."]
