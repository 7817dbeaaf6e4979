"""Passing requests and responses through, unchanged and as they come."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from http import HTTPStatus
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from turnlog import wire
from turnlog.core.access import ALL_TENANTS
from turnlog.core.address import Address
from turnlog.errors import Forbidden, Invalid, Refusal, Unauthorized
from turnlog.providers.failures import CUT, UNREACHABLE, failed
from turnlog.providers.transport import NETWORK_ERRORS, open_session
from turnlog.settings import Settings
from turnlog.tokens import Credential
from turnlog_services.proxy.asking import Caller
from turnlog_services.proxy.recorder import Recorder
from turnlog_services.proxy.tape import Tape
from turnlog_services.proxy.upstream import Upstream, bad_gateway, end_to_end, upstreams

_TOKEN, _CONVERSATION = b"x-turnlog-token", b"x-turnlog-conversation"
# Those that aiohttp would add to a request that has none.
_UNASKED = ("accept", "accept-encoding", "content-type", "user-agent")


class Proxy:
    """An ASGI application in front of `app`, so that no framework touches what passes."""

    def __init__(
        self,
        app: Any,
        settings: Settings,
        authenticate: Callable[[str], Awaitable[Credential]],
        recorder: Recorder,
    ) -> None:
        self._app, self._authenticate, self._recorder = app, authenticate, recorder
        self._upstreams = upstreams(settings)
        self._session = open_session()

    async def close(self) -> None:
        await self._session.close()
        await self._recorder.close()

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        path = scope["raw_path"].decode("latin-1")
        for prefix, upstream in self._upstreams.items():
            if f"{path}/".startswith(f"{prefix}/"):
                try:
                    return await self._serve(upstream, path[len(prefix) :], scope, receive, send)
                except Refusal as refusal:
                    return await _refuse(send, refusal)
        await self._app(scope, receive, send)
        return None

    async def _serve(
        self, upstream: Upstream, path: str, scope: dict[str, Any], receive: Any, send: Any
    ) -> None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        if not headers.get(_TOKEN):
            raise Unauthorized("Send a turnlog token in the header `X-Turnlog-Token`.")
        user = (await self._authenticate(headers[_TOKEN].decode("latin-1").strip())).user
        url = upstream.url(path, scope["query_string"].decode("latin-1"))
        # A base URL that ends with a slash makes some clients send two.
        format = upstream.recorded.get(f"/{path.strip('/')}") if scope["method"] == "POST" else None
        tape = None
        if format:
            if user.tenant == ALL_TENANTS:
                raise Forbidden("A token for all tenants cannot record. Use one for a tenant.")
            if _CONVERSATION not in headers:
                raise Invalid("Name the conversation in the header `X-Turnlog-Conversation`.")
            address = Address(user.tenant, headers[_CONVERSATION].decode("latin-1"))
            parent = wire.traceparent_of(headers.get(b"traceparent", b"").decode("latin-1"))
            caller = Caller(user, address, format, upstream.address, parent)
            tape = self._recorder.record(caller, headers)
        try:
            await _Passage(receive, send, tape).make(self._session, upstream, url, scope)
        finally:
            if tape:
                tape.end()


class _Passage:
    """One request and its response. If either side hangs up, so does this on the other."""

    def __init__(self, receive: Any, send: Any, tape: Tape | None) -> None:
        self._receive, self._send, self._tape = receive, send, tape
        self._listening = asyncio.timeout(None)
        self._watcher: asyncio.Task[None] | None = None
        self._over = False

    async def make(
        self,
        session: aiohttp.ClientSession,
        upstream: Upstream,
        url: URL,
        scope: dict[str, Any],
    ) -> None:
        passed = end_to_end(scope["headers"], b"host", b"expect", _TOKEN, _CONVERSATION)
        try:
            async with self._listening:
                first, more = await self._read()
                try:
                    response = await session.request(
                        scope["method"],
                        url,
                        data=self._body(first) if more else first or None,
                        headers=[(n.decode(), v.decode(errors="replace")) for n, v in passed],
                        skip_auto_headers=_UNASKED,
                        auto_decompress=False,
                        allow_redirects=False,
                        proxy=upstream.proxy,
                        ssl=upstream.tls,
                    )
                except (*NETWORK_ERRORS, ValueError) as error:
                    self._blame(UNREACHABLE, error)
                    raise bad_gateway(f"{UNREACHABLE} ({type(error).__name__})") from None
                async with response:
                    await self._answer(response)
        except TimeoutError:
            if self._tape:
                self._tape.hung_up = True
        finally:
            self._over = True
            if self._watcher:
                self._watcher.cancel()

    async def _read(self) -> tuple[bytes, bool]:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            self._hang_up()
            await asyncio.Event().wait()
        chunk, more = message["body"], message["more_body"]
        if self._tape:
            self._tape.add_request(chunk, last=not more)
        if not more:
            self._watcher = asyncio.create_task(self._watch())
        return chunk, more

    async def _body(self, chunk: bytes) -> AsyncIterator[bytes]:
        more = True
        while more:
            yield chunk
            chunk, more = await self._read()
        yield chunk

    async def _watch(self) -> None:
        await self._receive()
        self._hang_up()

    def _hang_up(self) -> None:
        if not self._over:
            self._over = True
            self._listening.reschedule(0)

    async def _answer(self, response: aiohttp.ClientResponse) -> None:
        send, tape, headers = self._send, self._tape, end_to_end(response.raw_headers)
        if tape:
            tape.status, tape.headers = response.status, dict(headers)
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        try:
            while chunk := await response.content.readany():
                if tape:
                    tape.add_response(chunk)
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        except NETWORK_ERRORS as error:
            # Leaving the body unfinished cuts the program's connection too.
            return self._blame(CUT, error)
        self._over = True
        await send({"type": "http.response.body"})
        return None

    def _blame(self, words: str, error: Exception) -> None:
        # Its text may hold the URL, and so a key in the query.
        if self._tape:
            self._tape.trouble = failed(words, type(error).__name__)


async def _refuse(send: Any, refusal: Refusal) -> None:
    status = refusal.status
    body = msgspec.json.encode(wire.Problem(status, HTTPStatus(status).phrase, str(refusal)))
    headers = [
        (b"content-type", b"application/problem+json"),
        (b"content-length", b"%d" % len(body)),
    ]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
