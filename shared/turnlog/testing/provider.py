"""The scripted provider's server."""

import asyncio
import inspect
import json
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Self

import msgspec
from aiohttp import web

from turnlog.errors import Refusal, TurnlogError
from turnlog.testing import signatures
from turnlog.testing.formats.chat import Chat
from turnlog.testing.formats.history import History, require
from turnlog.testing.formats.messages import Messages
from turnlog.testing.formats.responses import Responses
from turnlog.testing.formats.wire import Wire
from turnlog.testing.playback import play, play_whole
from turnlog.testing.request import Request
from turnlog.testing.script import HttpError, Reply
from turnlog.testing.steps import lay_out

MAX_BODY = 64 * 2**20

Answer = Reply | HttpError
Entry = Answer | Callable[[Request], Answer | Awaitable[Answer]]

logger = logging.getLogger(__name__)


class ScriptedProvider:
    """A model provider on loopback that follows a script, in all three wire formats."""

    url: str

    def __init__(
        self,
        *script: Entry,
        models: Collection[str] | None = None,
        port: int = 0,
        check_signatures: bool = True,
    ) -> None:
        self.requests: list[Request] = []
        self._models = models
        self._port = port
        self._check_signatures = check_signatures
        self._arrival = asyncio.Event()
        self.script(*script)

    def script(self, *entries: Entry) -> None:
        """Replace the script. An entry answers one request; a final function, all the rest."""
        for entry in entries:
            if not isinstance(entry, Answer) and not callable(entry):
                raise TurnlogError(f"A script holds replies, errors and functions, not {entry!r}")
        self._entries = deque(entries)

    @property
    def env(self) -> dict[str, str]:
        """The variables that point both official SDKs here."""
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "scripted",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "scripted",
        }

    async def request(self, index: int) -> Request:
        """Wait for `requests[index]` to arrive."""
        while len(self.requests) <= index:
            self._arrival.clear()
            await self._arrival.wait()
        return self.requests[index]

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=MAX_BODY)
        for wire in (Messages, Responses, Chat):
            app.router.add_post(wire.path, partial(self._handle, wire))
        # A held stream never ends by itself, so shutdown does not wait. Zero would mean no limit.
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=4096).start()
        except OSError as error:
            await self._runner.cleanup()
            raise TurnlogError(f"The scripted provider cannot listen: {error}") from None
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def _handle(self, wire: type[Wire], http: web.Request) -> web.StreamResponse:
        request = Request(wire.name, await http.read(), http.headers)
        error = self._check(wire, request)
        self.requests.append(request)
        self._arrival.set()
        try:
            if error:
                return _error(wire, request, error)
            return await self._answer(wire, request, http)
        except asyncio.CancelledError:
            # With no sites left, it is the server that is closing.
            if self._runner.sites:
                request.closed.set()
            raise

    def _check(self, wire: type[Wire], request: Request) -> HttpError | None:
        try:
            self._read(wire, request)
        except Refusal as refusal:
            request.refused = str(refusal)
        key = request.headers.get("authorization", "").removeprefix("Bearer").strip()
        if not key and not (wire is Messages and request.headers.get("x-api-key")):
            return HttpError(401, "No API key was provided.")
        if request.refused:
            return HttpError(400, request.refused)
        if self._models is not None and request.model not in self._models:
            return HttpError(404, f"The model {request.model!r} does not exist.")
        return None

    def _read(self, wire: type[Wire], request: Request) -> None:
        try:
            request.body = body = msgspec.json.decode(request.raw, type=dict)
        except (ValueError, RecursionError) as error:
            raise Refusal(f"body: not a valid JSON object: {error}") from None
        require("body", body, model=str)
        request.model = body["model"]
        history = History(request)
        wire.read(history, body)
        if self._check_signatures:
            signatures.verify(request.model, history.thoughts)

    async def _answer(
        self, wire: type[Wire], request: Request, http: web.Request
    ) -> web.StreamResponse:
        try:
            answer = await self._next(request)
            if isinstance(answer, HttpError):
                return _error(wire, request, answer)
            if answer.stop == "pause" and not wire.can_pause:
                raise TurnlogError(f"the format {wire.name} has no stop reason for a pause")
            steps = lay_out(answer)
        except Exception as error:
            logger.exception("The script failed")
            message = f"The script failed: {type(error).__name__}: {error}"
            return _error(wire, request, HttpError(400, message))
        how = play if request.streams else play_whole
        return await how(wire(request, answer, steps), steps, http)

    async def _next(self, request: Request) -> Answer:
        if not self._entries:
            return HttpError(400, "The script has no reply left for this request.")
        entry = self._entries[0]
        if len(self._entries) > 1 or not callable(entry):
            self._entries.popleft()
        answer = entry(request) if callable(entry) else entry
        if inspect.isawaitable(answer):
            answer = await answer
        if not isinstance(answer, Answer):
            raise TurnlogError(f"its function returned {answer!r}, not a Reply or an HttpError")
        return answer


def _error(wire: type[Wire], request: Request, error: HttpError) -> web.Response:
    request.writes.append(json.dumps(wire.error(error)).encode())
    headers = {} if error.retry_after is None else {"retry-after": f"{error.retry_after:g}"}
    return web.Response(
        status=error.status, body=request.sent, headers=headers, content_type="application/json"
    )
