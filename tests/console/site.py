"""An app with its console, and people who open it."""

import asyncio

from playwright.async_api import expect

from turnlog import Agent, Approval, ToolError, tool
from turnlog.testing import Call, Reply

REFUND = Call("refund", {"id": "INV-1", "amount": 120})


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

    tools = [get_invoice, refund, dump, score, wire]
    return [Agent("billing", "anthropic:m", tools=tools), Agent("support", "anthropic:m")]


class Site:
    def __init__(self, app, browser):
        self.app, self.browser, self.url, self.script = app, browser, app.url, app.provider.script
        self.user = app.token("user")
        self.operator = app.token("operator", roles=["operator", "finance"])
        self.owner = app.token("fiona", roles=["finance"])
        # Script errors, breaches of the content security policy, and requests to other hosts.
        self.faults = []
        self._contexts = []

    async def open(self, path, token=None, *, beside=None, **options):
        """In a browser of its own, or in another tab `beside` a page."""
        if beside is None:
            # A spinner that turns would keep a core busy, with no GPU to draw it.
            context = await self.browser.new_context(reduced_motion="reduce", **options)
            self._contexts.append(context)
        page = await (beside.context if beside else context).new_page()
        page.on("pageerror", self.faults.append)
        page.on("console", lambda m: "Security Policy" in m.text and self.faults.append(m.text))
        page.on("request", lambda r: "://127.0.0.1:" in r.url or self.faults.append(r.url))
        signed = f"{'&' if '?' in path else '?'}token={token}" if token else ""
        await page.goto(self.url + path + signed)
        return page

    async def close(self):
        await asyncio.gather(*(context.close() for context in self._contexts))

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
