"""The HTTP API from Python."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from datetime import datetime
from typing import Any, Literal, TypedDict, Unpack
from urllib.parse import quote

import msgspec

from turnlog import wire
from turnlog.attachment import Attachment
from turnlog.connection import Connection
from turnlog.core import frames, jsontext
from turnlog.core.address import check_id
from turnlog.core.events import FrontTool
from turnlog.core.feed import Event
from turnlog.core.items import RunStatus
from turnlog.core.lifecycle import State
from turnlog.core.runs import WhenBusy
from turnlog.core.view import Call, Update, View
from turnlog.errors import TooMany, Unavailable
from turnlog.evidence.audit import AuditEntry, Format
from turnlog.evidence.diff import Diff
from turnlog.evidence.explanation import Explanation
from turnlog.evidence.statistics import Interval, Stats
from turnlog.evidence.steps import CallExplanation

_decode_update = msgspec.json.Decoder(Update).decode


class MessageOptions(TypedDict, total=False):
    id: str | None
    model: str | None
    when_busy: WhenBusy
    files: Iterable[Attachment]
    tools: Iterable[FrontTool]
    replaces: int | None


class AuditQuery(TypedDict, total=False):
    since: datetime | None
    until: datetime | None
    tool: str | None
    # Who asked or decided.
    person: str | None


class Client(Connection):
    """`url` and `token` default to TURNLOG_URL and TURNLOG_TOKEN. Use it with `async with`.

    Errors are the `Refusal`s of `turnlog.errors`, by status. `tenant` picks one for an operator
    of all. `patience` is how long `updates` and `erase` keep trying.
    """

    async def send(
        self, conversation: str, agent: str, text: str, **options: Unpack[MessageOptions]
    ) -> wire.Accepted:
        """Post a message. Sending the same `id` again is the same message.

        `tools` are yours to run. `replaces` is the run whose message this one edits.
        """
        fields: dict[str, Any] = {
            **options,
            "id": options.get("id") or secrets.token_hex(12),
            "files": _uploads(options.get("files", ())),
            "tools": list(options.get("tools", ())),
        }
        body = wire.MessageBody(agent, jsontext.clean_text(text), **fields)
        path = _path(conversation, "messages")
        try:
            return await self.request("POST", path, wire.Accepted, body)
        except Unavailable:
            return await self.request("POST", path, wire.Accepted, body)

    async def ask(
        self, conversation: str, agent: str, text: str, **options: Unpack[MessageOptions]
    ) -> View:
        """As `send`, and return the view when the run has ended or waits."""
        accepted = await self.send(conversation, agent, text, **options)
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
        """Every update after the cursor, without end.

        A connection that breaks or cannot be made is tried again for `patience` seconds, unless
        this client has never had an answer, which is more likely a wrong URL than an outage.
        """
        path, loop = _path(conversation, "updates"), asyncio.get_running_loop()
        give_up_at, resuming = loop.time() + self._patience, False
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
                if not connected and (loop.time() >= give_up_at or not self._reached):
                    raise
            except TooMany:
                # The gateway may still be counting the stream that broke.
                if loop.time() >= give_up_at or not resuming:
                    raise
            if connected:
                give_up_at, resuming = loop.time() + self._patience, True
            await asyncio.sleep(0.2)

    async def events(self, conversation: str, *, after: int = 0) -> AsyncIterator[Event]:
        async for page in self._pages(_path(conversation, "events"), wire.Events, after=after):
            for event in page.events:
                yield event

    async def cancel(self, conversation: str, run: int | None = None) -> wire.Stopped:
        return await self.request(
            "POST", _path(conversation, "cancel"), wire.Stopped, wire.RunBody(run)
        )

    async def retry(self, conversation: str) -> wire.Accepted:
        return await self.request("POST", _path(conversation, "retry"), wire.Accepted)

    async def regenerate(self, conversation: str, run: int | None = None) -> wire.Accepted:
        """Answer a run's message anew, by default the last. What followed it is superseded."""
        path = _path(conversation, "regenerate")
        return await self.request("POST", path, wire.Accepted, wire.RunBody(run))

    async def file(self, conversation: str, id: str) -> bytes:
        async with self.open("GET", _path(conversation, "files", id)) as response:
            return await response.read()

    async def post_result(
        self,
        conversation: str,
        call: str,
        result: Any = None,
        *,
        error: str | None = None,
        files: Iterable[Attachment] = (),
    ) -> Call:
        """The outcome of a call that was yours to run."""
        body = wire.ResultBody(result if error is None else msgspec.UNSET, error, _uploads(files))
        return await self.request("POST", _path(conversation, "calls", call, "result"), Call, body)

    async def work(self) -> AsyncIterator[wire.CallEntry]:
        """The calls that wait for you to run them."""
        async for page in self._pages("/v1/work", wire.Calls):
            for entry in page.calls:
                yield entry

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

    async def import_file(
        self,
        data: bytes,
        *,
        id: str | None = None,
        format: wire.HistoryFormat | None = None,
        user: str | None = None,
        agent: str | None = None,
    ) -> wire.Copied:
        """Load what `export` gave, under its own id unless `id` is given.

        With a `format`, load a history of messages as a conversation of `user` with `agent`.
        """
        query = {"id": id, "from": format, "user": user, "agent": agent}
        return await self.request("POST", "/v1/imports", wire.Copied, data, **query)

    async def erase(self, conversation: str) -> None:
        """Erase it and its forks, for good. Returns once everything has been overwritten.

        After `patience` seconds it raises Unavailable, and the erasure goes on without us.
        """
        loop = asyncio.get_running_loop()
        give_up_at = loop.time() + self._patience
        while True:
            async with self.open("DELETE", _path(conversation)) as response:
                if response.status != 202:
                    return
            if loop.time() >= give_up_at:
                raise Unavailable(
                    f"Nobody can read {conversation} any more, but its records are not all "
                    "overwritten yet. A projector does that. Erase it again to wait for the end."
                )

    async def explain(self, conversation: str) -> Explanation:
        """What backs the identifiers, amounts and dates in each answer."""
        return await self.request("GET", _path(conversation, "explanation"), Explanation)

    async def explain_call(self, conversation: str, call: str) -> CallExplanation:
        """Each state of a call, with the event that caused it."""
        path = _path(conversation, "calls", call, "explanation")
        return await self.request("GET", path, CallExplanation)

    async def sent_request(self, conversation: str, turn: int) -> bytes:
        """The body that the provider was sent for a turn."""
        async with self.open("GET", _path(conversation, "turns", str(turn), "request")) as response:
            return await response.read()

    async def diff(self, a: str, b: str) -> Diff:
        return await self.request("GET", _path(a, "diff", check_id("conversation id", b)), Diff)

    async def stats(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        interval: Interval | None = None,
    ) -> Stats:
        return await self.request(
            "GET", "/v1/stats", Stats, since=since, until=until, interval=interval
        )

    async def audit(self, **wanted: Unpack[AuditQuery]) -> list[AuditEntry]:
        """The approvals that were asked for, oldest first."""
        return await self.request("GET", "/v1/audit", list[AuditEntry], **wanted)

    async def audit_file(
        self, format: Format = "csv", **wanted: Unpack[AuditQuery]
    ) -> AsyncIterator[bytes]:
        """The same as a file of any length, in chunks."""
        async with self.open("GET", "/v1/audit", format=format, **wanted) as response:
            async for chunk in response.content.iter_any():
                yield chunk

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


def _uploads(files: Iterable[Attachment]) -> list[wire.Upload]:
    return [wire.Upload(each.data, each.file.name) for each in files]


def _path(conversation: str, *rest: str) -> str:
    parts = (check_id("conversation id", conversation), *(quote(part, safe="") for part in rest))
    return "/v1/conversations/" + "/".join(parts)
