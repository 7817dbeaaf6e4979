"""A process's connections to its app's servers.

They have an event loop of their own, so that neither a large result nor a tool that blocks delays
anything else. A connection is checked before a call is claimed. So a server that died while idle is
started again, and only one that is lost during a call leaves the outcome unknown.
"""

import asyncio
import contextlib
import contextvars
import threading
import time
from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import Any, TypeVar

import mcp
import structlog
from mcp import types

from turnlog.app import checks
from turnlog.app.context import CallContext
from turnlog.app.mcp import listing, results
from turnlog.app.mcp.link import Link
from turnlog.app.mcp.server import McpServer
from turnlog.app.tools import OutcomeUnknown, Tool, Unreachable
from turnlog.errors import ToolError

logger = structlog.get_logger()

T = TypeVar("T")

_LIST_SECONDS = 30
_SLOW_SECONDS = 3
_EXIT_SECONDS = 10
# The client also gives these codes to what a proxy answers, and to a reply that it cannot read.
_NO_VERDICT = (
    types.CONNECTION_CLOSED,
    types.REQUEST_TIMEOUT,
    types.INTERNAL_ERROR,
    types.INVALID_REQUEST,
    types.PARSE_ERROR,
)


async def _on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


class Connection:
    """Its public methods can be awaited on any loop."""

    def __init__(self, server: McpServer, loop: asyncio.AbstractEventLoop) -> None:
        self._server, self._loop = server, loop
        self._link: Link | None = None
        self._links: set[Link] = set()
        self._listed: list[types.Tool] | None = None
        self._tools: dict[str, Tool] | None = None
        self._checking: asyncio.Task[None] | None = None
        self._checked_at = 0.0
        self._trouble: Unreachable | None = None
        self._slow = False

    async def known_tools(self) -> dict[str, Tool]:
        """For a turn: the last list, however old. Raises Unreachable if there never was one."""
        if self._tools is None:
            return await _on(self._loop, self._first_tools())
        if time.monotonic() > self._checked_at + _LIST_SECONDS:
            self._loop.call_soon_threadsafe(self._check)
        return self._tools

    async def current_tools(self) -> dict[str, Tool]:
        """For a call: the list of a server that is there. Raises Unreachable."""
        await _on(self._loop, self._reach())
        return self._tools or {}

    async def _first_tools(self) -> dict[str, Tool]:
        checking = self._check()
        # A server that is slow to fail is not waited for in every turn.
        if not self._slow:
            await asyncio.shield(checking)
        if self._tools is None:
            raise self._unreachable()
        return self._tools

    async def _reach(self) -> Link:
        # Calls in flight show that it is there, and may keep it from answering anything else.
        if not (self._link and self._link.calls and not self._link.retired):
            await asyncio.shield(self._check())
        if self._link is None:
            raise self._unreachable()
        return self._link

    def _unreachable(self) -> Unreachable:
        assert self._trouble
        return Unreachable(str(self._trouble), self._trouble.detail)

    def _check(self) -> asyncio.Task[None]:
        if self._checking is None or self._checking.done():
            self._checked_at = time.monotonic()
            # The link outlives whoever needed it first, so it must not log or trace as them.
            self._checking = self._loop.create_task(self._renew(), context=contextvars.Context())
        return self._checking

    async def _renew(self) -> None:
        if (link := self._link) and not link.retired:
            try:
                return await self._list(link)
            except Exception as error:
                if isinstance(error, TimeoutError) and link.calls:
                    return None
                link.retire()
        link, began = Link(self._server), time.monotonic()
        self._links.add(link)
        link.task.add_done_callback(lambda _: self._links.discard(link))
        try:
            await self._list(link)
        except Exception as error:
            link.retire()
            slow = isinstance(error, TimeoutError) or time.monotonic() > began + _SLOW_SECONDS
            self._report(*await link.explain(error))
            self._link, self._slow = None, slow
        else:
            self._link, self._trouble = link, None
            logger.info("mcp_connected", server=self._server.name, tools=len(self._tools or ()))
        return None

    def _report(self, cause: str, detail: str) -> None:
        name = self._server.name
        trouble = Unreachable(f"The MCP server {name!r} cannot be reached: {cause}.", detail)
        if str(trouble) != str(self._trouble):
            logger.error("mcp_unreachable", server=name, cause=cause, detail=detail)
        self._trouble = trouble

    async def _list(self, link: Link) -> None:
        async with asyncio.timeout(checks.seconds("timeout", self._server.connect_timeout)):
            listed = await listing.read(await link.client())
        if listed != self._listed:
            self._tools = listing.tools_from(self._server, listed, self.call)
            self._listed = listed

    async def call(self, name: str, args: dict[str, Any], call: CallContext) -> Any:
        return await _on(self._loop, self._call(name, args, call))

    async def _call(self, name: str, args: dict[str, Any], call: CallContext) -> Any:
        async def show(progress: float, total: float | None, message: str | None) -> None:
            call.progress({"progress": progress, "total": total, "message": message})

        try:
            link = self._link if self._link and not self._link.retired else await self._reach()
        except Unreachable as error:
            raise ToolError(f"{error} The tool was not started.") from None
        meta: Any = {
            "turnlog/call": call.id,
            "turnlog/conversation": call.conversation,
            "turnlog/idempotency-key": call.idempotency_key,
        }
        try:
            with link.calling():
                # On the session, since the client would send the request again by itself.
                result = await (await link.client()).session.call_tool(
                    name, args, progress_callback=show, meta=meta, allow_input_required=True
                )
        except Exception as error:
            if isinstance(error, mcp.MCPError) and error.code not in _NO_VERDICT:
                raise results.tool_error(error.message) from None
            if isinstance(error, mcp.MCPError) and error.code == types.CONNECTION_CLOSED:
                link.retire()
            cause, detail = await link.explain(error)
            lost = f"The MCP server {self._server.name!r} gave no result: {cause}."
            raise OutcomeUnknown(lost, detail) from None
        if not isinstance(result, types.CallToolResult):
            raise ToolError("The tool stopped to ask for more input, which cannot be given here.")
        return results.value_of(result)

    async def _close(self) -> None:
        if self._checking:
            self._checking.cancel()
        for link in self._links:
            link.close()
        if self._links:
            await asyncio.wait([link.task for link in self._links], timeout=_EXIT_SECONDS)


@contextlib.asynccontextmanager
async def connecting(servers: Iterable[McpServer]) -> AsyncIterator[dict[McpServer, Connection]]:
    """It waits for no server: each connects in the background."""
    # Not uvloop, which cannot start processes from two loops at once.
    loop = asyncio.SelectorEventLoop()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.get_loop().run_forever()

    threading.Thread(target=run, name="turnlog-mcp", daemon=True).start()
    connections = {server: Connection(server, loop) for server in set(servers)}
    for connection in connections.values():
        loop.call_soon_threadsafe(connection._check)
    try:
        yield connections
    finally:
        await asyncio.gather(*(_on(loop, each._close()) for each in connections.values()))
        loop.call_soon_threadsafe(loop.stop)
