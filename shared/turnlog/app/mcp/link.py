"""One session with a server, from its start to its end, and what can be said of its failure."""

import asyncio
import contextlib
import os
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator, Iterator
from importlib.metadata import version
from typing import Any, TextIO

import anyio
import httpx2
import mcp
from mcp.client import Transport
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from turnlog.app.mcp import guard
from turnlog.app.mcp.server import McpServer

# The client's own limit of 1 MiB is less than one screenshot.
_MAX_EVENT_BYTES = 64 << 20
_STDERR_LINES, _STDERR_WIDTH = 20, 2_000
_SHORTEST_SECRET = 8


class Link:
    def __init__(self, server: McpServer) -> None:
        self._server = server
        self.calls = 0
        self.retired = False
        self._status: int | None = None
        self._stderr: deque[str] = deque(maxlen=_STDERR_LINES)
        self._reader: threading.Thread | None = None
        self._scope = anyio.CancelScope()
        self._client: asyncio.Future[mcp.Client] = asyncio.Future()
        # One task enters and leaves the client, as its task groups require.
        self.task = asyncio.create_task(self._hold())

    async def client(self) -> mcp.Client:
        either: list[asyncio.Future[Any]] = [self._client, self.task]
        await asyncio.wait(either, return_when="FIRST_COMPLETED")
        if self.task.done():
            raise self.task.result() or ConnectionError()
        return self._client.result()

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        self.calls += 1
        try:
            yield
        finally:
            self.calls -= 1
            if self.retired:
                self.retire()

    def retire(self) -> None:
        """It takes no new call, and closes when those that it has are over."""
        self.retired = True
        if not self.calls:
            self.close()

    def close(self) -> None:
        self._scope.cancel()

    async def _hold(self) -> Exception | None:
        about = mcp.types.Implementation(name="turnlog", version=version("turnlog"))
        try:
            with self._scope:
                async with (
                    self._transport() as transport,
                    # A result that breaks the tool's own output schema is still what it returned.
                    mcp.Client(
                        transport, client_info=about, cache=None, validate_tool_results=False
                    ) as client,
                ):
                    self._client.set_result(client)
                    await anyio.sleep_forever()
        except Exception as error:
            return error
        finally:
            self.retired = True
        return None

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Transport]:
        server = self._server
        if server.url:
            # Each call has its tool's timeout, and holds a connection for as long.
            async with httpx2.AsyncClient(
                headers=server.headers,
                timeout=None,
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
                event_hooks={"response": [self._note_status]},
            ) as http:
                yield streamable_http_client(
                    server.url,
                    http_client=http,
                    max_sse_event_size=_MAX_EVENT_BYTES,
                    keep_open_on_network_error=True,
                )
            return
        command = [os.fspath(word) for word in server.command or ()]
        parameters = mcp.StdioServerParameters(
            command=sys.executable,
            args=["-IS", guard.__file__, str(os.getpid()), *command],
            env=dict(server.env),
            cwd=os.fspath(server.cwd) if server.cwd else None,
        )
        with self._stderr_pipe() as stderr:
            yield stdio_client(parameters, stderr)

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = None if response.is_success else response.status_code

    def _stderr_pipe(self) -> TextIO:
        def read(descriptor: int) -> None:
            with open(descriptor, errors="replace") as lines:
                while line := lines.readline(_STDERR_WIDTH):
                    if line := line.rstrip():
                        self._stderr.append(line)

        ours, theirs = os.pipe()
        self._reader = threading.Thread(target=read, args=[ours], name="turnlog-mcp", daemon=True)
        self._reader.start()
        return open(theirs, "w")

    async def explain(self, error: BaseException) -> tuple[str, str]:
        """The cause for anyone, with no address or output in it, and the detail for operators."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        closed = isinstance(error, mcp.MCPError) and error.code == mcp.types.CONNECTION_CLOSED
        if closed and self._reader and not self.calls:
            await asyncio.to_thread(self._reader.join, 1)
        root = _root_of(error)
        lines = list(self._stderr)
        detail = "\n".join([f"{type(error).__name__}: {error}", *lines])
        for secret in (*self._server.env.values(), *self._server.headers.values()):
            detail = detail.replace(secret, "***") if len(secret) >= _SHORTEST_SECRET else detail
        if isinstance(error, TimeoutError):
            return "it gave no answer in time", detail
        if closed and lines and lines[-1].startswith(guard.LAST_WORD):
            return lines[-1].removeprefix(guard.LAST_WORD), detail
        if root and root.strerror and self._server.command and not closed:
            return f"it cannot be started ({root.strerror})", detail
        if root:
            said = isinstance(root, ConnectionError) and root.errno and os.strerror(root.errno)
            return f"the connection failed ({said or type(root).__name__})", f"{detail}\n{root}"
        if closed:
            return "the connection closed", detail
        if self._status:
            return f"it answered with HTTP status {self._status}", detail
        return f"its answer could not be used ({type(error).__name__})", detail


def _root_of(error: BaseException | None) -> OSError | None:
    """What the operating system said, under the layers of libraries."""
    root, seen = None, set()
    while error and id(error) not in seen:
        seen.add(id(error))
        root = error if isinstance(error, OSError) else root
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__
    return root
