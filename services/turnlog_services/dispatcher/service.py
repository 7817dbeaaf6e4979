"""Taking a queued call to its claim, or taking it over from a worker that is gone."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator
from functools import partial

from turnlog import clock
from turnlog.app import vetting
from turnlog.app.host import Host
from turnlog.app.tools import Tool
from turnlog.core import calls, copies
from turnlog.core import events as e
from turnlog.core.items import Call
from turnlog.live.conversations import Conversations
from turnlog.live.replica import Replica
from turnlog.log.work import Delivery, NotYet, WorkFeed
from turnlog.permits import Permits
from turnlog.settings import Settings
from turnlog_services.dispatcher.attempt import WRITER, Attempt

# Calls that wait for their tool's concurrency limit hold a slot too.
SLOTS = 10_000


class Dispatcher:
    def __init__(
        self, conversations: Conversations, host: Host, settings: Settings, worker: str
    ) -> None:
        self._conversations, self._host, self._settings = conversations, host, settings
        log = conversations.sources.log
        self.feed = WorkFeed(log, "dispatcher", worker, settings.lease_seconds, SLOTS)
        # By declaration, so that agents which share a tool share its limit.
        self._limits: dict[int, Permits] = {}
        self._stragglers: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        try:
            async with self.feed.serving(self._handle):
                yield
        finally:
            for task in self._stragglers:
                task.cancel()

    async def drain(self, seconds: float) -> None:
        """Held calls, and tools that outlived theirs, get `seconds` to record an outcome."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.feed.drain(seconds)
                if self._stragglers:
                    await asyncio.wait(self._stragglers)

    async def _handle(self, delivery: Delivery) -> bool:
        async with self._conversations.work_on(delivery.address) as replica:
            await replica.reach_for_work(delivery.seq)
            work = [
                self._see_through(replica, delivery, f.call, getattr(f, "attempt", 1))
                for f in delivery.facts
                if isinstance(f, e.CallFact)
            ]
            # One call's trouble must not let go of the delivery while another's tool runs.
            outcomes = await asyncio.gather(*work, return_exceptions=True)
            for outcome in outcomes:
                if isinstance(outcome, BaseException):
                    raise outcome
            return all(outcomes)
        return True

    async def _see_through(
        self, replica: Replica, delivery: Delivery, id: str, attempt: int
    ) -> bool:
        while True:
            await replica.reach_for_work(delivery.seq)
            call = replica.conversation.call(id)
            if call.settled or call.attempt != attempt:
                return True
            if call.state == "queued" and copies.answer(replica.conversation, call):
                await replica.execute(WRITER, partial(copies.give_answer, call=id))
            elif call.waits_for:
                return True
            elif call.state == "queued":
                await self._dispatch(replica, call, attempt)
            elif await self.feed.is_gone(call.worker, delivery):
                await replica.execute(WRITER, partial(calls.take_over, call=id, attempt=attempt))
            else:
                return False

    async def _dispatch(self, replica: Replica, call: Call, attempt: int) -> None:
        if (wait := call.not_before - clock.now()) > 0:
            raise NotYet(wait / 1000)
        run = replica.conversation.run_of(call)
        checked = await vetting.recheck(self._host, replica.log.address, run, call)
        if isinstance(checked, e.CallFailed):
            # During a rolling deploy, a newer worker may be able to run it. A server may be back.
            if clock.now() < call.history[-1].at + self._settings.lease_seconds * 1000:
                raise NotYet(0.5)
            await replica.execute(WRITER, partial(calls.withdraw, failure=checked))
            return
        tool, args = checked
        with contextlib.ExitStack() as permit:
            if limit := self._limit(tool):
                await limit.acquire(replica.log.address.tenant)
                permit.callback(limit.release)
            if self.feed.draining:
                raise NotYet(0)
            claim = e.CallStarted(call.id, attempt, self.feed.worker)
            # A crash before this is stored leaves the call queued. After it, it counts as started.
            if not await replica.execute(WRITER, partial(calls.start, claim=claim), math.inf):
                return
            running = Attempt(self._host, replica, call.id, attempt, tool)
            if not await running.run(args):
                task = asyncio.create_task(self._see_out(running, permit.pop_all()))
                self._stragglers.add(task)
                task.add_done_callback(self._stragglers.discard)

    def _limit(self, tool: Tool) -> Permits | None:
        options = tool.options
        if options.concurrency and id(options) not in self._limits:
            self._limits[id(options)] = Permits(options.concurrency)
        return self._limits.get(id(options))

    async def _see_out(self, running: Attempt, permit: contextlib.ExitStack) -> None:
        """A tool that outlived its call keeps its place in the limit until it ends."""
        with permit:
            command = await running.late_outcome()
        if command:
            async with self._conversations.work_on(running.address) as replica:
                await replica.execute(WRITER, command, math.inf)
