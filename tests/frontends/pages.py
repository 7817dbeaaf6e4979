"""Pages that use the stock clients, all in one node process."""

import asyncio
import contextlib
import itertools
import json
from pathlib import Path
from types import SimpleNamespace

from tests.runs.talk import PATIENCE

HERE = Path(__file__).parent
CLIENTS = ["ag-ui", "ai6", "ai7"]
_numbers = itertools.count()


class Driver:
    @classmethod
    @contextlib.asynccontextmanager
    async def start(cls):
        assert (HERE / "node_modules").is_dir(), "run `make frontends`"
        node, pipe = cls(), asyncio.subprocess.PIPE
        node.answers = {}
        node.process = await asyncio.create_subprocess_exec(
            "node", HERE / "driver.mjs", stdin=pipe, stdout=pipe, limit=1 << 28
        )
        reading = asyncio.create_task(node._read())
        try:
            yield node
        finally:
            node.process.stdin.close()
            await node.process.wait()
            await reading

    async def _read(self):
        async for line in self.process.stdout:
            answer = json.loads(line)
            if not (waiter := self.answers.pop(answer["number"])).done():
                waiter.set_result(SimpleNamespace(**answer["screen"]))

    async def ask(self, page, verb, args):
        number = next(_numbers)
        self.answers[number] = answer = asyncio.get_running_loop().create_future()
        command = {"number": number, "page": page, "verb": verb, "args": args}
        self.process.stdin.write(json.dumps(command).encode() + b"\n")
        return await asyncio.wait_for(answer, 2 * PATIENCE)


class Node:
    """One of the clients."""

    def __init__(self, driver, client):
        self.ask, self.client = driver.ask, client

    async def open(self, talk, *, tools=(), token=None, frames=None, **query):
        """With `frames`, the page reads those and asks no server."""
        page = Page(self, talk)
        query = {"sdk": 7} | query if self.client == "ai7" else query
        await page.do(
            "open",
            client=self.client,
            url=talk.app.url,
            agent=talk.agent,
            id=talk.id,
            token=token or talk.app.token("user"),
            tools=tools,
            frames=frames,
            query="".join(f"{'&' if n else '?'}{k}={v}" for n, (k, v) in enumerate(query.items())),
        )
        return page


class Page:
    def __init__(self, node, talk):
        self.node, self.talk, self.name = node, talk, next(_numbers)

    async def do(self, verb, **args):
        screen = await self.node.ask(self.name, verb, args)
        assert (screen.warnings, screen.failure) == ([], None)
        return screen

    async def expect(self, status, verb, **args):
        """Do something, after which the page must show the view."""
        screen = await self.do(verb, **args)
        assert screen.status == status, getattr(screen, "error", None)
        check(screen, await self.talk.user.view(self.talk.id))
        return screen

    def begin(self, verb, **args):
        return asyncio.create_task(self.do(verb, **args))

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE):
            while not condition(screen := await self.do("look")):
                await asyncio.sleep(0.01)
        return screen


def check(screen, view):
    """The view's order, texts, arguments, outcomes and cards, each once."""
    users = {turn.turn for turn in view.turns if turn.role == "user"}
    wanted = [
        ["call", b.id, b.name]
        if b.kind == "call"
        else ["user" if b.turn in users else b.kind, b.text]
        for b in view.transcript
        if b.kind != "other"
    ]
    wanted += [["user", run.text] for run in view.runs if run.status == "queued" and run.text]
    assert [item[:3] for item in screen.items] == wanted
    assert [(c["id"], c["state"]) for c in screen.cards] == [(c.id, c.state) for c in view.calls]
    calls = [item[3:] for item in screen.items if item[0] == "call"]
    for (args, results), card in zip(calls, view.calls, strict=True):
        assert card.args in (None, args)
        assert len(results) == (card.state in ("succeeded", "failed", "cancelled"))
        if card.state == "succeeded":
            assert card.result == (
                results[0] if isinstance(card.result, str) else json.loads(results[0])
            )
        elif results:
            assert (card.error or card.reason) in results[0]
