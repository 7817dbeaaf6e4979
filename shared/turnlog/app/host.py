"""Running an app's code where it cannot stall the services.

Coroutines and lifespans share one event loop of their own, so a tool that blocks delays no stream
and no lease. Each call of a plain function has its own thread.

The loop is shared because clients and locks belong to the loop that first used them. While a
coroutine blocks it, the calls of an agent with no lifespan start on loops of their own instead.
"""

import asyncio
import contextlib
import contextvars
import copy
import inspect
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import structlog
import uvloop

from turnlog.app.agent import Agent
from turnlog.app.app import App
from turnlog.app.mcp.server import McpServer
from turnlog.app.tools import Tool, Unreachable
from turnlog.core.address import Address
from turnlog.core.items import Call, Run
from turnlog.errors import TurnlogError

if TYPE_CHECKING:
    from turnlog.app.mcp.connection import Connection

logger = structlog.get_logger()

# For what an app computes on the way to a turn or a call, such as an approval's owner.
RULE_SECONDS = 30
_EXIT_SECONDS = 10
# Counted in ticks of our own loop, so that a frozen or busy process is not taken for a block.
_BLOCKED_TICKS, _TICK_SECONDS = 10, 0.05


# Sets the context in which a call's tool starts. The flag says that the call is a fork's.
CallScope = Callable[[Address, Run, Call, bool], contextlib.AbstractContextManager[object]]


class Outcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None
    ms: int = 0


def _in_thread(function: Callable[[], object]) -> None:
    # A daemon, since a tool that hangs must not keep the process from exiting.
    within = contextvars.copy_context().run
    threading.Thread(target=within, args=[function], name="turnlog-app", daemon=True).start()


class Job:
    """One call of the app's code. `outcome` is set when that has really ended."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, function: Callable[[], Any], *, movable: bool
    ) -> None:
        self._caller, self._loop, self._movable = asyncio.get_running_loop(), loop, movable
        self.outcome: asyncio.Future[Outcome] = self._caller.create_future()
        self._began = time.perf_counter()
        # Whichever loop takes this runs the coroutine, so that it never starts twice.
        self._taken = threading.Lock()
        self._task: asyncio.Task[None] | None = None
        self._cancelled = False
        if inspect.iscoroutinefunction(function):
            self._offer(function)
        else:
            _in_thread(partial(self._call, function))

    @property
    def ms(self) -> int:
        return round((time.perf_counter() - self._began) * 1000)

    def cancel(self) -> None:
        """Cancels a coroutine. A thread goes on."""
        self._cancelled = True
        if task := self._task:
            with contextlib.suppress(RuntimeError):  # Its loop has ended, and so has it.
                task.get_loop().call_soon_threadsafe(task.cancel)

    def _call(self, function: Callable[[], Any]) -> None:
        try:
            value = function()
            # A lazy result does its work when read, which must not be on the services' loop.
            value = list(value) if isinstance(value, Iterator) else value
        except BaseException as error:
            return self._end(Outcome(error=error))
        if inspect.isawaitable(value):
            self._tell(self._offer, lambda: value)
        else:
            self._end(Outcome(value))
        return None

    def _offer(self, begin: Callable[[], Awaitable[Any]]) -> None:
        self._loop.call_soon_threadsafe(self._start, begin)
        if self._movable:
            self._watch(begin, _BLOCKED_TICKS)

    def _start(self, begin: Callable[[], Awaitable[Any]]) -> None:
        async def take() -> None:
            # In the task's first step: another task may block the loop before that.
            if self._taken.acquire(blocking=False):
                await self._await(begin)

        self._offered = self._loop.create_task(take())

    def _watch(self, begin: Callable[[], Awaitable[Any]], ticks: int) -> None:
        if ticks and not self._taken.locked():
            self._caller.call_later(_TICK_SECONDS, self._watch, begin, ticks - 1)
        elif self._taken.acquire(blocking=False):
            logger.warning("app_loop_blocked", remedy="Make the tool that blocks a plain def.")
            _in_thread(lambda: uvloop.run(self._await(begin)))

    async def _await(self, begin: Callable[[], Awaitable[Any]]) -> None:
        self._task = asyncio.current_task()
        try:
            if self._cancelled:
                raise asyncio.CancelledError
            self._end(Outcome(await begin()))
        except BaseException as error:
            self._end(Outcome(error=error))

    def _end(self, outcome: Outcome) -> None:
        self._tell(self._deliver, outcome._replace(ms=self.ms))

    def _tell(self, callback: Callable[[Any], None], value: Any) -> None:
        with contextlib.suppress(RuntimeError):  # The services have stopped.
            self._caller.call_soon_threadsafe(callback, value)

    def _deliver(self, outcome: Outcome) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)


class Host:
    def __init__(self, app: App) -> None:
        self.app = app
        self.call_scope: CallScope = lambda *_: contextlib.nullcontext()
        self._loop = uvloop.new_event_loop()
        self._deps: dict[str, Any] = {}
        self._connections: dict[McpServer, Connection] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, app: App) -> AsyncIterator["Host"]:
        host = cls(app)
        _in_thread(host._run)
        loop, entered = asyncio.get_running_loop(), asyncio.Event()
        live = partial(host._live, lambda: loop.call_soon_threadsafe(entered.set))
        lifespans = Job(host._loop, live, movable=False)
        lifespans.outcome.add_done_callback(lambda _: entered.set())
        try:
            await entered.wait()
            if lifespans.outcome.done():
                raise TurnlogError(
                    f"An agent's lifespan failed: {lifespans.outcome.result().error!r}"
                )
            async with contextlib.AsyncExitStack() as stack:
                if app.servers:
                    from turnlog.app.mcp.connection import connecting

                    host._connections = await stack.enter_async_context(connecting(app.servers))
                yield host
        finally:
            lifespans.cancel()
            await asyncio.wait([lifespans.outcome], timeout=_EXIT_SECONDS)
            host._loop.call_soon_threadsafe(host._loop.stop)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            while True:
                # asyncio lets these two out of any task, such as one that a tool has started.
                with contextlib.suppress(SystemExit, KeyboardInterrupt):
                    return runner.get_loop().run_forever()

    async def _live(self, on_entered: Callable[[], object]) -> None:
        # One task enters and leaves them, as task groups and cancel scopes require.
        async with contextlib.AsyncExitStack() as stack:
            for agent in self.app.agents.values():
                # By equality: each `pools.open` is a new object for the same method.
                first = next(a for a in self.app.agents.values() if a.lifespan == agent.lifespan)
                if first is not agent:
                    self._deps[agent.name] = self.deps(first)
                elif isinstance(agent.lifespan, contextlib.AbstractAsyncContextManager):
                    self._deps[agent.name] = await stack.enter_async_context(agent.lifespan)
                elif agent.lifespan is not None:
                    self._deps[agent.name] = await stack.enter_async_context(agent.lifespan())
            on_entered()
            # Leave them normally, so that what follows a bare `yield` runs.
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Future()

    def deps(self, agent: Agent) -> Any:
        return self._deps.get(agent.name)

    async def equip(self, agent: Agent) -> Agent:
        """The agent for one turn: with the tools that its MCP servers last listed."""
        if not agent.servers:
            return agent
        agent = copy.copy(agent)
        agent.tools, agent.missing = dict(agent.tools), {}
        for server in agent.servers.values():
            try:
                agent.tools |= await self._connections[server].known_tools()
            except Unreachable as trouble:
                agent.missing[server.name] = trouble
        return agent

    async def tools_to_run(self, agent: str, name: str) -> dict[str, Tool]:
        """Those among which a call's tool must be. Raises Unreachable."""
        own, server = self.app.tools_of(agent), self.app.server_of(agent, name)
        return own | await self._connections[server].current_tools() if server else own

    def start(self, agent: Agent, function: Callable[[], Any]) -> Job:
        return Job(self._loop, function, movable=agent.lifespan is None)

    async def evaluate(self, agent: Agent, rule: Any, *args: Any) -> Any:
        """A constant as it is, or what a function gives. Raises what the function does."""
        if not callable(rule):
            return rule
        job = self.start(agent, partial(rule, *args))
        try:
            value, error, _ = await asyncio.wait_for(job.outcome, RULE_SECONDS)
        except TimeoutError:
            raise TimeoutError(f"{rule!r} gave no answer within {RULE_SECONDS} s.") from None
        finally:
            job.cancel()
        if error is not None:
            raise error if isinstance(error, Exception) else RuntimeError(repr(error))
        return value
