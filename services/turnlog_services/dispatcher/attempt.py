"""One claimed attempt of a call: running its tool, and recording progress and the outcome."""

import asyncio
import contextlib
import math
from functools import partial
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace
from pydantic_core import to_jsonable_python

from turnlog.app import vetting
from turnlog.app.host import Host, Job, Outcome
from turnlog.app.tools import OutcomeUnknown, Tool
from turnlog.attachment import Attachment
from turnlog.core import calls, files, jsontext
from turnlog.core import events as e
from turnlog.core.access import Gone
from turnlog.core.conversation import Conversation
from turnlog.core.decide import Command
from turnlog.core.lifecycle import Reason
from turnlog.core.sizes import is_surely_over
from turnlog.errors import ToolError, TurnlogError, Unavailable
from turnlog.live.replica import Replica

logger = structlog.get_logger()

WRITER = "dispatcher"
# A thread cannot be killed, so a tool that is stopped or times out gets this long to return.
GRACE_SECONDS = 1
MAX_RESULT_BYTES = 32 << 20
MAX_PROGRESS_BYTES = 16 << 10
_PROGRESS_SECONDS = 0.1


def _storable(value: Any, limit: int, attached: list[Attachment]) -> Any:
    """`value` as clean JSON. Raises ValueError or TypeError if it has none within the limit."""

    def take_out(found: object) -> Any:
        if not isinstance(found, Attachment) or len(attached) == files.MAX_COUNT:
            raise TypeError(f"it holds a {type(found).__name__}, which cannot be stored")
        attached.append(found)
        return found.file.note

    if not is_surely_over(value, limit):
        # Cleaned first too, since Pydantic refuses half a surrogate pair in a key.
        value = to_jsonable_python(jsontext.clean(value), inf_nan_mode="strings", fallback=take_out)
        # Again, for what a model or a dataclass held.
        if not is_surely_over(value, limit):
            value = jsontext.clean(value)
            if len(msgspec.json.encode(value)) <= limit:
                return value
    raise ValueError(f"it is larger than the limit of {limit} bytes")


class Attempt:
    def __init__(self, host: Host, replica: Replica, id: str, attempt: int, tool: Tool) -> None:
        self._host, self._replica, self._attempt, self._tool = host, replica, attempt, tool
        self.address = replica.log.address
        self._call = replica.conversation.call(id)
        self._run = replica.conversation.run_of(self._call)
        self._policy = self._call.policy or e.Policy()
        self._loop = asyncio.get_running_loop()
        self._stopped: asyncio.Future[None] = self._loop.create_future()
        self._progress: list[Any] = []
        self._reporter: asyncio.Task[None] | None = None
        self._job: Job

    async def run(self, args: dict[str, Any]) -> bool:
        """Run the tool and settle the call. False if the tool is still going all the same."""
        ids = {"conversation": self.address.conversation, "call": self._call.id}
        # The tool's own log lines get them too.
        structlog.contextvars.bind_contextvars(
            tenant=self.address.tenant, **ids, trace_id=self._run.trace_id
        )
        self._on_change()
        if self._stopped.done():
            await self._settle(partial(calls.give_up, **self._which, reason="user", ms=None))
            return True
        context = vetting.context_for(self._host, self.address, self._run, self._call)
        context.on_progress = lambda value: self._loop.call_soon_threadsafe(
            self._on_progress, value
        )
        keywords = self._tool.signature.keywords(args, context)
        agent = self._host.app.agents[self._run.agent]
        forked = self._replica.conversation.head.fork is not None
        with self._host.call_scope(self.address, self._run, self._call, forked):
            job = self._job = self._host.start(agent, partial(self._tool.function, **keywords))
        self._replica.listeners[self._on_change] = None
        try:
            either: list[asyncio.Future[Any]] = [job.outcome, self._stopped]
            await asyncio.wait(either, timeout=self._policy.timeout, return_when="FIRST_COMPLETED")
        finally:
            del self._replica.listeners[self._on_change]
            if not job.outcome.done():
                context.cancelled = True
                job.cancel()
        if context.cancelled:
            reason: Reason = "user" if self._stopped.done() else "timeout"
            await asyncio.wait([job.outcome], timeout=GRACE_SECONDS)
            # What a cancelled tool raises says nothing of its effect.
            if not job.outcome.done() or _is_unexpected(job.outcome.result().error):
                ended = job.outcome.done()
                await self._settle(partial(calls.give_up, **self._which, reason=reason, ms=job.ms))
                return ended
        await self._settle(await self._finish(job.outcome.result()))
        return True

    async def late_outcome(self) -> Command | None:
        outcome = await self._job.outcome
        cancelled = isinstance(outcome.error, asyncio.CancelledError)
        return None if cancelled else await self._finish(outcome)

    @property
    def _which(self) -> dict[str, Any]:
        return {"call": self._call.id, "attempt": self._attempt}

    async def _settle(self, command: Command) -> None:
        self._stopped.cancel()
        with contextlib.suppress(Gone):
            # However long NATS is away, an outcome that we know is worth more than "unknown".
            await self._replica.execute(WRITER, command, math.inf)

    def _on_change(self) -> None:
        c = self._replica.conversation
        going = c.active and c.active.run == self._run.run and not c.active.stop
        if not self._stopped.done() and not (going and calls.is_held(c, **self._which)):
            self._stopped.set_result(None)

    async def _keep(self, attached: list[Attachment]) -> tuple[e.File, ...]:
        while attached:
            with contextlib.suppress(Unavailable):
                await self._replica.log.files.put({each.file.id: each.data for each in attached})
                break
            await asyncio.sleep(0.5)
        return tuple(each.file for each in attached)

    async def _finish(self, outcome: Outcome) -> Command:
        value, error, ms = outcome
        kind: type = type(error)
        fact: e.CallSucceeded | e.CallFailed
        if isinstance(error, OutcomeUnknown):
            return partial(self._lose, error=error, ms=ms)
        if error is None:
            try:
                attached: list[Attachment] = []
                result = _storable(value, MAX_RESULT_BYTES, attached)
                fact = e.CallSucceeded(self._call.id, result, ms, files=await self._keep(attached))
            except Gone:
                return lambda c, now: []
            except Exception as unstorable:
                # Not the error itself, whose traceback would keep the result in memory.
                kind = type(unstorable)
                ran = "The tool ran to its end, but its result could not be recorded."
                fact = replace(vetting.failure(self._call.id, unstorable, ran), ms=ms)
        else:
            told = "The tool failed with an internal error."
            if not self._policy.read_only:
                told += " It may have had part of its effect."
            fact = replace(vetting.failure(self._call.id, error, told), ms=ms)
        if isinstance(fact, e.CallFailed) and fact.detail:
            logger.error("tool_failed", tool=self._tool.name, error=kind.__name__)
        transient = isinstance(error, self._tool.options.retry_on)
        return partial(calls.finish, attempt=self._attempt, outcome=fact, transient=transient)

    def _lose(self, c: Conversation, now: int, *, error: OutcomeUnknown, ms: int) -> list[e.Fact]:
        # After the call has settled, not knowing is no finding.
        if not calls.is_held(c, **self._which):
            return []
        unknown = calls.outcome_unknown(c.call(self._call.id), str(error))
        fact = replace(unknown, detail=error.detail, ms=ms)
        return calls.finish(c, now, attempt=self._attempt, outcome=fact, transient=True)

    def _on_progress(self, value: Any) -> None:
        self._progress = [value]
        if self._reporter is None or self._reporter.done():
            self._reporter = asyncio.create_task(self._report())

    async def _report(self) -> None:
        """Only the latest value is recorded, so a chatty tool cannot flood the log."""
        while self._progress and not self._stopped.done():
            try:
                shown = _storable(self._progress.pop(), MAX_PROGRESS_BYTES, [])
            except Exception as error:
                logger.warning("progress_dropped", tool=self._tool.name, error=type(error).__name__)
                continue
            progress = e.CallProgressed(self._call.id, shown)
            with contextlib.suppress(TurnlogError):
                command = partial(calls.report_progress, attempt=self._attempt, progress=progress)
                await self._replica.execute(WRITER, command)
            await asyncio.sleep(_PROGRESS_SECONDS)


def _is_unexpected(error: BaseException | None) -> bool:
    return error is not None and not isinstance(error, ToolError)
