"""Users, approvers and a model for the chaos test. They note what was acknowledged to them."""

import asyncio
import contextlib
import itertools
import random
import re
import time

from tests.crashes.cluster import until
from tests.crashes.ledger_app import MODELS
from turnlog.core.view import View
from turnlog.errors import Conflict, Unavailable
from turnlog.testing import Call, Reply, Text

PATIENCE = 90
PLANS = ["", "pay", "pay", "sync", "refund", "refund", "pay sync", "pay sync refund"]


def answer_to(ref):
    return f"All is done for {ref} now."


def model(request):
    """Calls the tools that the last message names, each with the message's own reference.

    The user's last text may also hold a message that was stopped unanswered, or be only a note.
    """
    ref, named = re.findall(r"do ([\w-]+):([a-z ]*)", request.raw.decode())[-1]
    tools = named.split() if f"do {ref}:" in request.user_text else []
    if request.results or not tools:
        return Reply(Text(answer_to(ref), pace=0.06))
    calls = [Call(tool, {"ref": ref, "seconds": 0.5}) for tool in tools]
    return Reply(Text("Let me see to that.", pace=0.06), *calls)


async def insist(clients, request):
    """As a careful caller does: the same request again, at the other gateway."""
    turns = itertools.cycle(clients)
    async with asyncio.timeout(PATIENCE):
        while True:
            with contextlib.suppress(Unavailable):
                return await request(next(turns))
            await asyncio.sleep(0.1)


class Visit:
    """One conversation, with a viewer that follows it from its first message on."""

    def __init__(self, id, seed, users, operators):
        self.id, self._random = id, random.Random(f"{seed}/{id}")
        self._users = self._random.sample(users, len(users))
        self._operators = self._random.sample(operators, len(operators))
        self.live = View(id)
        self.messages, self.decisions, self.stopped = {}, {}, set()
        # When each approval was first sent, whether or not it was answered.
        self.approved_at = {}
        self._viewer = None

    async def play(self):
        try:
            for number in range(self._random.randint(1, 4)):
                await self._run(f"{self.id}-{number}")
            self.reloaded = await insist(self._users, lambda client: client.view(self.id))
            await until(self._viewer_equals_a_reload, PATIENCE)
        finally:
            if self._viewer:
                self._viewer.cancel()

    async def _viewer_equals_a_reload(self):
        if self.live != self.reloaded:  # A late result may have come since.
            self.reloaded = await insist(self._users, lambda client: client.view(self.id))
        return self.live == self.reloaded

    async def _follow(self):
        """A client mends a broken stream, but reports a gateway that it never reached."""
        for client in itertools.cycle(self._users):
            with contextlib.suppress(Unavailable):
                async for update in client.updates(self.id, after=self.live.seq):
                    self.live.apply(update)
            await asyncio.sleep(0.1)

    async def _run(self, ref):
        pick = self._random
        text, chosen = f"do {ref}: {pick.choice(PLANS)}", pick.choice(MODELS)
        stop_after = pick.uniform(0, 1.2) if pick.random() < 0.12 else None
        approve = pick.random() < 0.75
        accepted = await insist(
            self._users, lambda c: c.send(self.id, "billing", text, id=ref, model=chosen)
        )
        self.messages[ref] = run = accepted.run
        self._viewer = self._viewer or asyncio.create_task(self._follow())
        if stop_after is not None:
            await asyncio.sleep(stop_after)
            stopped = await insist(self._users, lambda client: client.cancel(self.id, run))
            if stopped.status not in ("finished", "failed"):
                self.stopped.add(run)
        deadline = time.monotonic() + PATIENCE
        while len(self.live.runs) <= run or not self.live.runs[run].ended_at:
            assert not self._viewer.done(), self._viewer.exception()
            assert time.monotonic() < deadline, f"Run {run} never ended: {self.live}"
            for call in self.live.calls:
                if call.state == "awaiting_approval" and call.id not in self.decisions:
                    await self._decide(call.id, approve)
            await asyncio.sleep(0.05)

    async def _decide(self, call, approve):
        if approve:
            self.approved_at.setdefault(call, time.time())
        with contextlib.suppress(Conflict):  # The run was stopped first.
            await insist(
                self._operators, lambda c: (c.approve if approve else c.reject)(self.id, call)
            )
            self.decisions[call] = "approve" if approve else "reject"
