"""Running an app's code where it cannot stall the services.

Coroutines and lifespans share one event loop of their own, so a tool that blocks delays no stream
and no lease. Each call of a plain function has its own thread.
"""

import asyncio
import contextlib
import inspect
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

import uvloop

from turnlog.app.agent import Agent
from turnlog.app.app import App
from turnlog.errors import TurnlogError

# For what an app computes on the way to a turn or a call, such as an approval's owner.
RULE_SECONDS = 30
_EXIT_SECONDS = 10


class Outcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None
    ms: int = 0


class Job:
    """One call of the app's code. `outcome` is set when that has really ended."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, function: Callable[..., Any], *args: Any
    ) -> None:
        self._caller, self._loop = asyncio.get_running_loop(), loop
        self.outcome: asyncio.Future[Outcome] = self._caller.create_future()
        self._began = time.perf_counter()
        self._task: asyncio.Task[None] | None = None
        if inspect.iscoroutinefunction(function):
            loop.call_soon_threadsafe(self._start, lambda: function(*args))
        else:
            # A daemon, since a tool that hangs must not keep the process from exiting.
            threading.Thread(target=self._call, args=(function, args), daemon=True).start()

    @property
    def ms(self) -> int:
        return round((time.perf_counter() - self._began) * 1000)

    def cancel(self) -> None:
        """Cancels a coroutine. A thread goes on."""
        self._loop.call_soon_threadsafe(
            self._loop.call_soon, lambda: self._task and self._task.cancel()
        )

    def _call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        try:
            value = function(*args)
        except BaseException as error:
            return self._end(Outcome(error=error))
        if inspect.isawaitable(value):
            self._loop.call_soon_threadsafe(self._start, lambda: value)
        else:
            self._end(Outcome(value))
        return None

    def _start(self, begin: Callable[[], Awaitable[Any]]) -> None:
        self._task = self._loop.create_task(self._await(begin))

    async def _await(self, begin: Callable[[], Awaitable[Any]]) -> None:
        try:
            self._end(Outcome(await begin()))
        except BaseException as error:
            self._end(Outcome(error=error))

    def _end(self, outcome: Outcome) -> None:
        outcome = outcome._replace(ms=self.ms)
        with contextlib.suppress(RuntimeError):  # The services have stopped.
            self._caller.call_soon_threadsafe(self._deliver, outcome)

    def _deliver(self, outcome: Outcome) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)


class Host:
    def __init__(self, app: App) -> None:
        self.app = app
        self._loop = uvloop.new_event_loop()
        self._deps: dict[int, Any] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, app: App) -> AsyncIterator["Host"]:
        host = cls(app)
        threading.Thread(target=host._run, name="turnlog-app", daemon=True).start()
        loop, entered = asyncio.get_running_loop(), asyncio.Event()
        lifespans = host.start(host._live, lambda: loop.call_soon_threadsafe(entered.set))
        lifespans.outcome.add_done_callback(lambda _: entered.set())
        try:
            await entered.wait()
            if lifespans.outcome.done():
                raise TurnlogError(
                    f"An agent's lifespan failed: {lifespans.outcome.result().error!r}"
                )
            yield host
        finally:
            lifespans.cancel()
            await asyncio.wait([lifespans.outcome], timeout=_EXIT_SECONDS)
            host._loop.call_soon_threadsafe(host._loop.stop)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()

    async def _live(self, on_entered: Callable[[], object]) -> None:
        # One task enters and leaves them, as task groups and cancel scopes require.
        async with contextlib.AsyncExitStack() as stack:
            for agent in self.app.agents.values():
                lifespan = agent.lifespan
                if lifespan is not None and id(lifespan) not in self._deps:
                    entered = isinstance(lifespan, contextlib.AbstractAsyncContextManager)
                    manager = lifespan if entered else lifespan()  # type: ignore[operator]
                    self._deps[id(lifespan)] = await stack.enter_async_context(manager)  # type: ignore[arg-type]
            on_entered()
            # Leave them normally, so that what follows a bare `yield` runs.
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Future()

    def deps(self, agent: Agent) -> Any:
        return self._deps.get(id(agent.lifespan))

    def start(self, function: Callable[..., Any], *args: Any) -> Job:
        return Job(self._loop, function, *args)

    async def evaluate(self, rule: Any, *args: Any) -> Any:
        """A constant as it is, or what a function gives. Raises what the function does."""
        if not callable(rule):
            return rule
        job = self.start(rule, *args)
        try:
            value, error, _ = await asyncio.wait_for(job.outcome, RULE_SECONDS)
        finally:
            job.cancel()
        if error is not None:
            raise error if isinstance(error, Exception) else RuntimeError(repr(error))
        return value
