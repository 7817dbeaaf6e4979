"""One conversation with a served app, as tests drive it."""

import asyncio
import contextlib

import pytest

from turnlog import Agent
from turnlog.core.view import View
from turnlog.errors import NotFound

FORMATS = ["anthropic", "openai", "openai-chat"]
PATIENCE = 20

every_format = pytest.mark.parametrize("format", FORMATS)


def agents(*tools, **options):
    """One agent for each format, named after it."""
    return [Agent(format, f"{format}:m", tools=tools, **options) for format in FORMATS]


def states(card):
    return [step.state for step in card.history]


def texts(view):
    return [block.text for block in view.transcript if block.kind == "text"]


async def eventually(condition):
    """For what a tool does in another thread."""
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.01)


async def forget(app):
    """So that the next read loads from Postgres and the log, as a new process would."""
    for address in list(app.conversations._idle):
        await app.conversations._drop(address)


class Talk:
    def __init__(self, app, id="c", agent=None):
        self.app, self.id, self.agent = app, id, agent or next(iter(app.app.agents))
        self.user, self.operator = app.user, app.operator
        self.script, self.requests = app.provider.script, app.provider.requests

    def another(self, name="b", agent=None):
        return Talk(self.app, f"{self.id}-{name}", agent or self.agent)

    async def send(self, text="Go.", **options):
        return await self.user.send(self.id, self.agent, text, **options)

    async def ask(self, text="Go.", **options):
        return await self.wait((await self.send(text, **options)).run)

    async def wait(self, run=None):
        async with asyncio.timeout(PATIENCE):
            return await self.user.wait(self.id, run)

    async def until(self, condition, client=None):
        view = View(self.id)
        updates = (client or self.user).updates(self.id)
        async with asyncio.timeout(PATIENCE), contextlib.aclosing(updates):
            async for update in updates:
                view.apply(update)
                if condition(view):
                    return view
        raise AssertionError("The updates ended.")

    async def until_state(self, *wanted):
        return await self.until(lambda view: tuple(c.state for c in view.calls) == wanted)

    async def ended(self):
        return await self.until(lambda view: all(run.ended_at for run in view.runs))

    async def events(self):
        return [event async for event in self.operator.events(self.id)]

    async def close(self):
        """What holds after every test: requests were well formed, and no work is left open."""
        with contextlib.suppress(NotFound):
            for run in reversed((await self.operator.view(self.id)).runs):
                if not run.ended_at:
                    await self.operator.cancel(self.id, run.run)
            view = await self.until(lambda v: all(run.ended_at for run in v.runs), self.operator)
            assert {card.state for card in view.calls} <= {"succeeded", "failed", "cancelled"}
            assert "streaming" not in {turn.status for turn in view.turns}
        assert [request.refused for request in self.requests if request.refused] == []
