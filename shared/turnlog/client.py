"""The HTTP API from Python."""

import asyncio
import contextlib
import re
import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from datetime import datetime
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec

from turnlog import wire
from turnlog.core import frames, jsontext
from turnlog.core.address import check_id
from turnlog.core.feed import Event
from turnlog.core.items import RunStatus
from turnlog.core.lifecycle import State
from turnlog.core.runs import WhenBusy
from turnlog.core.view import Call, Update, View
from turnlog.errors import Invalid, TurnlogError, Unavailable, refusal
from turnlog.settings import required

T = TypeVar("T")

# A stream is silent for 15 seconds at most.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=60)
_decode_update = msgspec.json.Decoder(Update).decode


class Client:
    """`url` and `token` default to TURNLOG_URL and TURNLOG_TOKEN. Use it with `async with`.

    Errors are the `Refusal`s of `turnlog.errors`, by status. `tenant` picks one for an operator
    of all. `patience` is how long a broken stream is retried.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        tenant: str | None = None,
        patience: float = 60,
    ) -> None:
        self.url = (url or required("TURNLOG_URL")).rstrip("/")
        self._token = (token or required("TURNLOG_TOKEN")).strip()
        if not re.fullmatch(r"https?://[^\s@?#]+", self.url):
            raise Invalid("turnlog's URL must look like http://HOST:PORT, with no credentials.")
        if not re.fullmatch(r"[!-~]+", self._token):
            raise Invalid("The token holds a space, or a character that no token has.")
        self._tenant, self._patience = tenant, patience
        self._session: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def send(
        self,
        conversation: str,
        agent: str,
        text: str,
        *,
        id: str | None = None,
        model: str | None = None,
        when_busy: WhenBusy = "queue",
    ) -> wire.Accepted:
        """Post a message. Sending the same `id` again is the same message."""
        id = id or secrets.token_hex(12)
        body = wire.MessageBody(agent, jsontext.clean_text(text), id, model, when_busy)
        path = _path(conversation, "messages")
        try:
            return await self.request("POST", path, wire.Accepted, body)
        except Unavailable:
            return await self.request("POST", path, wire.Accepted, body)

    async def ask(
        self, conversation: str, agent: str, text: str, *, model: str | None = None
    ) -> View:
        """Post a message, and return the view when its run has ended or waits for a decision."""
        accepted = await self.send(conversation, agent, text, model=model)
        return await self.wait(conversation, accepted.run)

    async def view(self, conversation: str, *, at: int | None = None) -> View:
        return await self.request("GET", _path(conversation), View, at=at)

    async def follow(
        self, conversation: str, run: int | None = None, *, view: View | None = None
    ) -> AsyncGenerator[View, None]:
        """The view after each update, until `run` (by default the last) has ended or waits.

        It is one object, updated in place. Pass an earlier `view` to fetch only what it lacks.
        """
        view = view or View(conversation)
        async with contextlib.aclosing(self.advance(view, run)) as updates:
            async for _ in updates:
                yield view

    async def advance(self, view: View, run: int | None = None) -> AsyncGenerator[Update, None]:
        """As `follow`, but gives each update, once it has been applied to `view`."""
        async with contextlib.aclosing(self.updates(view.id, after=view.seq)) as updates:
            async for update in updates:
                view.apply(update)
                yield update
                followed = view.runs[-1:] if run is None else view.runs[run : run + 1]
                if (
                    not followed
                    or followed[0].ended_at
                    or any(r.status == "waiting" for r in view.runs)
                ):
                    return

    async def wait(
        self, conversation: str, run: int | None = None, *, view: View | None = None
    ) -> View:
        """The view when `run` (by default the last) has ended or waits."""
        view = view or View(conversation)
        async for _ in self.follow(conversation, run, view=view):
            pass
        return view

    async def updates(self, conversation: str, *, after: int = 0) -> AsyncGenerator[Update, None]:
        """Every update after the cursor, without end. A broken connection is resumed."""
        path, loop = _path(conversation, "updates"), asyncio.get_running_loop()
        give_up_at = loop.time()
        while True:
            connected = False
            try:
                async with self.open("GET", path, after=after) as response:
                    if response.content_type != "text/event-stream":
                        raise self._not_turnlog(f"updates came as {response.content_type}")
                    connected, splitter = True, frames.Splitter()
                    async for chunk in response.content.iter_any():
                        for frame in frames.split(splitter.feed(chunk)):
                            if data := frame.partition(b"data: ")[2]:
                                update = _decode_update(data)
                                after = update.seq
                                yield update
            except Unavailable:
                if not connected and loop.time() >= give_up_at:
                    raise
            if connected:
                give_up_at = loop.time() + self._patience
            await asyncio.sleep(0.2)

    async def events(self, conversation: str, *, after: int = 0) -> AsyncIterator[Event]:
        async for page in self._pages(_path(conversation, "events"), wire.Events, after=after):
            for event in page.events:
                yield event

    async def cancel(self, conversation: str, run: int | None = None) -> wire.Stopped:
        return await self.request(
            "POST", _path(conversation, "cancel"), wire.Stopped, wire.CancelBody(run)
        )

    async def retry(self, conversation: str) -> wire.Accepted:
        return await self.request("POST", _path(conversation, "retry"), wire.Accepted)

    async def call(self, conversation: str, call: str) -> Call:
        return await self.request("GET", _path(conversation, "calls", call), Call)

    async def approve(
        self,
        conversation: str,
        call: str,
        *,
        args: dict[str, Any] | None = None,
        comment: str | None = None,
    ) -> Call:
        """With `args`, the call runs with those in place of the model's."""
        body = wire.DecisionBody("approve" if args is None else "edit", args, comment)
        return await self.request(
            "POST", _path(conversation, "calls", call, "decision"), Call, body
        )

    async def reject(self, conversation: str, call: str, *, comment: str | None = None) -> Call:
        body = wire.DecisionBody("reject", None, comment)
        return await self.request(
            "POST", _path(conversation, "calls", call, "decision"), Call, body
        )

    async def resolve(
        self, conversation: str, call: str, *, ran: bool, comment: str | None = None
    ) -> Call:
        body = wire.ResolutionBody(ran, comment)
        return await self.request(
            "POST", _path(conversation, "calls", call, "resolution"), Call, body
        )

    async def feedback(
        self,
        conversation: str,
        kind: Literal["expanded", "wrong"],
        *,
        call: str | None = None,
        run: int | None = None,
    ) -> wire.Noted:
        body = wire.FeedbackBody(kind, call, run)
        return await self.request("POST", _path(conversation, "feedback"), wire.Noted, body)

    async def fork(
        self,
        conversation: str,
        turn: int,
        *,
        id: str | None = None,
        model: str | None = None,
        instructions: str | None = None,
        results: dict[str, Any] | None = None,
        live: bool = False,
    ) -> wire.Copied:
        """Try again from `turn` in a sandbox. `results` replaces those of calls, by their ids."""
        body = wire.ForkBody(turn, id, model, instructions, results or {}, live)
        return await self.request("POST", _path(conversation, "forks"), wire.Copied, body)

    async def export(self, conversation: str) -> bytes:
        async with self.open("GET", _path(conversation, "export")) as response:
            return await response.read()

    async def import_file(self, data: bytes, *, id: str | None = None) -> wire.Copied:
        """Load what `export` gave, under its own id unless `id` is given."""
        return await self.request("POST", "/v1/imports", wire.Copied, data, id=id)

    async def agents(self) -> list[wire.AgentEntry]:
        return (await self.request("GET", "/v1/agents", wire.Agents)).agents

    async def conversations(
        self,
        *,
        user: str | None = None,
        agent: str | None = None,
        status: RunStatus | None = None,
        tool: str | None = None,
        state: State | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        trace: str | None = None,
    ) -> AsyncIterator[wire.ConversationEntry]:
        wanted = {"user": user, "agent": agent, "status": status, "tool": tool, "state": state}
        pages = self._pages(
            "/v1/conversations", wire.Conversations, since=since, until=until, trace=trace, **wanted
        )
        async for page in pages:
            for entry in page.conversations:
                yield entry

    async def approvals(self) -> AsyncIterator[wire.CallEntry]:
        async for page in self._pages("/v1/approvals", wire.Approvals):
            for entry in page.approvals:
                yield entry

    async def calls(
        self,
        *,
        conversation: str | None = None,
        tool: str | None = None,
        state: State | None = None,
        unresolved: bool = False,
    ) -> AsyncIterator[wire.CallEntry]:
        wanted = {
            "conversation": conversation,
            "tool": tool,
            "state": state,
            "unresolved": unresolved,
        }
        async for page in self._pages("/v1/calls", wire.Calls, **wanted):
            for entry in page.calls:
                yield entry

    async def _pages(self, path: str, kind: type[T], **query: Any) -> AsyncIterator[T]:
        while True:
            page = await self.request("GET", path, kind, **query)
            yield page
            if (after := getattr(page, "next", None)) is None:
                return
            query["after"] = after

    async def request(
        self, method: str, path: str, kind: type[T], body: Any = None, **query: Any
    ) -> T:
        """Call any route, and decode its answer as `kind`."""
        try:
            data = body if isinstance(body, bytes | None) else msgspec.json.encode(body)
        except UnicodeError:
            raise Invalid("The request holds text that is not valid Unicode.") from None
        async with self.open(method, path, data, **query) as response:
            answer = await response.read()
        try:
            return msgspec.json.decode(answer, type=kind)
        except ValueError as error:
            raise self._not_turnlog(str(error)) from None

    def _not_turnlog(self, cause: str) -> TurnlogError:
        return TurnlogError(f"The server at {self.url} does not answer as turnlog does: {cause}")

    @contextlib.asynccontextmanager
    async def open(
        self, method: str, path: str, data: bytes | None = None, **query: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Call any route, and read its answer as it comes."""
        if self._session is None:
            headers = {"authorization": f"Bearer {self._token}", "content-type": "application/json"}
            connector = aiohttp.TCPConnector(limit=0)
            self._session = aiohttp.ClientSession(
                headers=headers, timeout=_TIMEOUT, connector=connector
            )
        given = msgspec.to_builtins({"tenant": self._tenant, **query})
        params = {name: str(value) for name, value in given.items() if value is not None}
        try:
            async with self._session.request(
                method, self.url + path, params=params, data=data
            ) as response:
                if response.status >= 400:
                    raise _refusal(response.status, await response.read())
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(
                f"Cannot reach turnlog at {self.url}: {str(error) or 'timeout'}"
            ) from error


def _path(conversation: str, *rest: str) -> str:
    parts = (check_id("conversation id", conversation), *(quote(part, safe="") for part in rest))
    return "/v1/conversations/" + "/".join(parts)


def _refusal(status: int, body: bytes) -> Exception:
    try:
        return refusal(status, msgspec.json.decode(body, type=wire.Problem).detail)
    except ValueError:
        # Not from turnlog: a proxy in front of it, or another server altogether.
        return refusal(
            503 if status in (502, 504) else status, f"The server answered HTTP {status}."
        )
