"""An app with its console, and people who open it."""

import asyncio

from playwright.async_api import expect

from turnlog import Agent, Approval, Attachment, ToolError, tool
from turnlog.testing import Call, Reply
from turnlog.testing.harness import Served

REFUND = Call("refund", {"id": "INV-1", "amount": 120})
# A GIF of one pixel.
PICTURE = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"
PDF = b"%PDF-1.7 terms"

# Attributes are sorted, because their order is not part of the DOM.
TREE = """() => {
  const tree = (node) => node.data ?? [
    node.nodeName,
    [...node.attributes].map((each) => `${each.name}=${each.value}`).sort(),
    ...[...node.childNodes].map(tree),
  ];
  return [tree(document.getElementById("transcript")), document.getElementById("stop").hidden];
}"""


def billing(release):
    @tool(read_only=True)
    async def get_invoice(id: str) -> dict[str, str]:
        """Look up an invoice."""
        if id.startswith("bad"):
            raise ToolError(f"There is no invoice {id}.")
        return {"id": id, "status": "paid"}

    @tool(approval=Approval(owner="finance"))
    async def refund(id: str, amount: int) -> str:
        """Refund an invoice."""
        return f"refunded {amount}"

    @tool(read_only=True)
    async def dump(size: int) -> str:
        """Return a long text."""
        return "😀" + "x" * size + "END"

    @tool(private=True)
    async def score(id: str) -> str:
        """Rate a customer."""
        return "secret rating" * 1000

    @tool(timeout=0.1)
    def wire() -> None:
        """Send money, slowly."""
        release.wait()

    @tool
    async def mail(to: str) -> str:
        """Send a mail."""
        return "sent"

    @tool(external="warehouse")
    def ship(order: int) -> str:
        """Ship an order."""

    @tool(read_only=True)
    async def scan(name: str) -> list[Attachment]:
        """Fetch documents."""
        return [Attachment(PICTURE, name), Attachment(PDF, "terms.pdf")]

    @tool(private=True)
    async def passport() -> Attachment:
        """Fetch a passport."""
        return Attachment(PICTURE + b"secret", "secret.gif")

    @tool(private=True, approval=Approval(owner="finance"))
    async def freeze(id: str) -> None:
        """Freeze an account."""

    @tool(private=True, approval=Approval(summary=lambda args, _: f"Close {args['id']}"))
    async def close(id: str) -> None:
        """Close an account."""

    tools = [get_invoice, refund, dump, score, wire, mail, ship, scan, passport, freeze, close]
    return [Agent("billing", "anthropic:m", tools=tools), Agent("support", "anthropic:m")]


class Tenant(Served):
    """A served app as one tenant has it."""

    def __init__(self, served, name, stack):
        self.name = name
        kept = (served.app, served.url, served.settings, served.provider, served.conversations)
        super().__init__(*kept, stack)

    def token(self, subject, **claims):
        return super().token(subject, **{"tenant": self.name, **claims})


class Windows:
    """Each has its own cookies. They are used again, since a new one costs more than a test."""

    def __init__(self, browser):
        self._browser, self._free = browser, []

    async def take(self):
        if self._free:
            return self._free.pop()
        # A spinner that turns would keep a core busy, with no GPU to draw it.
        return await (await self._browser.new_context(reduced_motion="reduce")).new_page()

    async def give_back(self, page):
        context = page.context
        await asyncio.gather(*(tab.close() for tab in context.pages if tab is not page))
        await page.unroute_all(behavior="ignoreErrors")
        await page.goto("about:blank")
        await asyncio.gather(context.clear_cookies(), context.set_offline(False), look(page))
        self._free.append(page)


async def look(page, scheme="light", width=1280):
    await page.emulate_media(color_scheme=scheme)
    await page.set_viewport_size({"width": width, "height": 720})


class Site:
    def __init__(self, app, windows):
        self.app, self.url, self.script = app, app.url, app.provider.script
        self.user = app.token("user")
        self.operator = app.token("operator", roles=["operator", "finance"])
        self.owner = app.token("fiona", roles=["finance"])
        # Script errors, breaches of the content security policy, and requests to other hosts.
        self.faults = []
        self._listeners = {
            "pageerror": lambda error: self.faults.append(error),
            "console": lambda m: "Security Policy" in m.text and self.faults.append(m.text),
            "request": lambda r: "://127.0.0.1:" in r.url or self.faults.append(r.url),
        }
        self._windows, self._taken = windows, []

    async def open(self, path, token=None, *, beside=None):
        """In a window of its own, or in another tab `beside` a page."""
        if beside is None:
            self._taken.append(page := await self._windows.take())
        else:
            page = await beside.context.new_page()
        for name, listener in self._listeners.items():
            page.on(name, listener)
        signed = f"{'&' if '?' in path else '?'}token={token}" if token else ""
        await page.goto(self.url + path + signed)
        return page

    async def close(self):
        for page in self._taken:
            for name, listener in self._listeners.items():
                page.remove_listener(name, listener)
            await self._windows.give_back(page)
        # A run that went on would take the next test's replies.
        operator = self.app.operator
        for id in [entry.id async for entry in operator.conversations()]:
            for run in reversed((await operator.view(id)).runs):
                if run.ended_at is None:
                    await operator.cancel(id, run.run)

    async def same_as_reloaded(self, page):
        seq = (await self.app.user.view("test")).seq
        await expect(page.locator(".dock")).to_have_attribute("data-seq", str(seq))
        reloaded = await self.open("/c/test", beside=page)
        assert await page.evaluate(TREE) == await reloaded.evaluate(TREE)
        await reloaded.close()

    async def send(self, text="Go on.", conversation="test"):
        await self.app.user.send(conversation, "billing", text)

    async def waiting(self, conversation="test"):
        """A conversation whose call 1.0 waits for finance."""
        self.script(lambda request: Reply("Done.") if request.results else Reply(REFUND))
        await self.app.ask("Refund INV-1.", conversation)

    async def call(self, conversation="test"):
        return (await self.app.operator.view(conversation)).calls[0]


def card(page, id="1.0"):
    return page.locator(f'[data-call="{id}"]')


async def reaches(page, state, id="1.0"):
    await expect(card(page, id)).to_have_attribute("data-state", state)


async def ends(page, status, run=0):
    await expect(page.locator(f'[data-run="{run}"]')).to_have_attribute("data-status", status)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def tab_to(page, target):
    for _ in range(40):
        await page.keyboard.press("Tab")
        if await target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"The keyboard cannot reach {target}")
