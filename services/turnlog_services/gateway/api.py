"""What a caller can do, with the access rules applied. Routes and pages are thin over this."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from functools import partial

from msgspec import UNSET
from msgspec.structs import replace

from turnlog import clock, wire
from turnlog.app.app import App
from turnlog.core import access, calls, files, outside, runs, show, view
from turnlog.core import events as e
from turnlog.core.access import Audience
from turnlog.core.address import DEFAULT_TENANT, Address, check_id
from turnlog.core.conversation import Conversation
from turnlog.core.decide import Command, decide
from turnlog.core.feed import Event, events_of
from turnlog.core.fold import Fold
from turnlog.errors import Conflict, Forbidden, Invalid, TooMany
from turnlog.live.conversations import Conversations
from turnlog.live.replica import Replica
from turnlog.live.watch import Watch
from turnlog.log.decisions import DecisionRequest, request_decision
from turnlog.providers import open_reader
from turnlog.settings import Settings
from turnlog.store import projection, queries
from turnlog.store.period import Period
from turnlog_services.gateway.allowances import Allowances

WRITER = "gateway"
# How long a list waits for the projector to show what this gateway has already seen.
_PROJECTOR_PATIENCE = 1.0

_Attached = Sequence[tuple[e.File, bytes]]


class Api:
    def __init__(self, conversations: Conversations, app: App, settings: Settings) -> None:
        self.conversations, self.app = conversations, app
        self.log, self.database = conversations.sources.log, conversations.sources.database
        self.allowances = Allowances(settings, self.database, self.projected)

    def tenant(self, user: e.User, asked: str | None) -> str | None:
        """The tenant that a request is confined to. None, for an operator of all, is every one."""
        if user.tenant == access.ALL_TENANTS:
            return asked and check_id("tenant", asked)
        if asked not in (None, user.tenant):
            raise access.hidden()
        return user.tenant

    async def address(self, user: e.User, id: str, tenant: str | None = None) -> Address:
        check_id("conversation id", id)
        if confined := self.tenant(user, tenant):
            return Address(confined, id)
        await self.projected()
        tenants = await queries.tenants_with(self.database, id)
        if len(tenants) > 1:
            raise Invalid(f"Several tenants have a conversation {id!r}. Name one with `tenant`.")
        return Address(tenants[0] if tenants else DEFAULT_TENANT, id)

    @contextlib.asynccontextmanager
    async def reading(
        self, user: e.User, address: Address
    ) -> AsyncIterator[tuple[Replica, Audience]]:
        """The conversation as the log has it now, if the user may read it."""
        async with self.conversations.hold(address) as replica:
            await replica.sync()
            yield replica, access.audience(replica.conversation, user)

    @contextlib.asynccontextmanager
    async def looking(
        self, user: e.User, address: Address, agent: str
    ) -> AsyncIterator[Conversation]:
        """As `reading`, before talking to an agent: an id that is free gives an empty one."""
        self.app.agent(agent)
        async with self.conversations.hold(address) as replica:
            await replica.sync()
            if replica.conversation.head.facts_seq:
                access.audience(replica.conversation, user)
            yield replica.conversation

    def agents(self) -> wire.Agents:
        agents = self.app.agents.values()
        return wire.Agents([wire.AgentEntry(a.name, list(a.models), list(a.tools)) for a in agents])

    async def post_message(
        self, user: e.User, address: Address, body: wire.MessageBody, traceparent: str | None = None
    ) -> wire.Accepted:
        _require_tenant(user, address)
        agent = self.app.agent(body.agent)
        agent.pick_model(body.model)
        if not (body.text.strip() or body.files):
            raise Invalid("The message has no text.")
        for name, count in Counter([*agent.tools, *(tool.name for tool in body.tools)]).items():
            if count > 1:
                raise Invalid(f"There would be two tools named {name!r}.")
            if server := agent.server_of(name):
                raise Invalid(f"The tool name {name!r} belongs to the MCP server {server.name}.")
        traceparent = wire.traceparent_of(traceparent or "")
        message = e.MessageReceived(
            0, body.text, agent.name, user, agent.max_turns, body.id, body.model, traceparent
        )
        attached = _describe(body.files)
        message = replace(message, files=tuple(f for f, _ in attached), tools=tuple(body.tools))
        command = partial(
            runs.receive, message=message, when_busy=body.when_busy, edits=body.replaces
        )
        async with self.conversations.hold(address) as replica:
            if record := await self._start_run(user, replica, command, body.id, attached):
                return _accepted(record)
            known = replica.conversation.messages[str(body.id)]
            return wire.Accepted(known.run, known.received_seq)

    async def _start_run(
        self,
        user: e.User,
        replica: Replica,
        command: Command,
        message: str | None = None,
        attached: _Attached = (),
    ) -> e.Facts | None:
        allowance = self.allowances.of(user)
        try:
            await allowance.require_room_to_run(user)
        except TooMany:
            await replica.sync()
            c = replica.conversation
            access.require_poster(c, user)
            # Neither a repeated message nor one that follows a running run adds to them.
            running = c.active is not None and c.active.status == "running"
            if not running and (message is None or message not in c.messages):
                raise
            return await _execute(replica, command, attached)
        with allowance.starting() as started:
            if record := await _execute(replica, command, attached):
                started(replica.log.partition, record.seq)
            return record

    async def read(self, user: e.User, address: Address, at: int | None = None) -> view.View:
        async with self.reading(user, address) as (replica, audience):
            c = replica.conversation
            if at is not None and at < c.head.seq:
                c = Fold(open_reader).resume(await replica.log.read(until=at)).conversation
            return show.whole(c, address.conversation, audience)

    @contextlib.asynccontextmanager
    async def watch(
        self, user: e.User, address: Address, cursor: int, posted: wire.Accepted | None = None
    ) -> AsyncIterator[Watch]:
        """Follow from `cursor`, or from the message that the user has just `posted`."""
        async with self.conversations.hold(address) as replica:
            await (replica.reach(posted.seq) if posted else replica.sync())
            c = replica.conversation
            audience = access.audience(c, user)
            if posted:
                # Deltas will come for a turn that is already open, so its blocks must come first.
                cursor = min(posted.seq, c.open_turn.started_seq if c.open_turn else posted.seq) - 1
            allowance = self.allowances.of(user)
            if not posted:
                allowance.require_room_to_view()
            with allowance.viewing(), Watch(replica, audience, cursor) as watch:
                yield watch

    async def events(self, user: e.User, address: Address, after: int, limit: int) -> wire.Events:
        """A page ends with the record that reaches `limit`."""
        async with self.reading(user, address) as (replica, _):
            access.require_operator(replica.conversation, user)
            last = await replica.log.last_seq()
            events: list[Event] = []
            async with contextlib.aclosing(replica.log.batches(after, last)) as batches:
                async for batch in batches:
                    for record in batch:
                        if len(events) >= limit:
                            return wire.Events(events, events[-1].seq)
                        events += events_of(record)
            return wire.Events(events, None)

    async def cancel(self, user: e.User, address: Address, run: int | None) -> wire.Stopped:
        async with self.conversations.hold(address) as replica:
            record = await replica.execute(WRITER, partial(runs.cancel, user=user, run=run))
            c = replica.conversation
            run = getattr(record.facts[0], "run", run) if record else run
            run = c.active.run if run is None and c.active else run
            return wire.Stopped(run, None if run is None else c.runs[run].status, c.head.seq)

    async def retry(self, user: e.User, address: Address) -> wire.Accepted:
        record = await self.conversations.execute(address, WRITER, partial(runs.retry, user=user))
        assert record
        return _accepted(record)

    async def regenerate(self, user: e.User, address: Address, run: int | None) -> wire.Accepted:
        _require_tenant(user, address)
        command = partial(runs.regenerate, user=user, run=run)
        async with self.conversations.hold(address) as replica:
            record = await self._start_run(user, replica, command)
        assert record
        return _accepted(record)

    async def call(
        self, user: e.User, address: Address, id: str, seq: int | None = None
    ) -> view.Call:
        """One card, for the conversation's readers and the call's owner, at `seq` or later."""
        async with self.conversations.hold(address) as replica:
            await (replica.sync() if seq is None else replica.reach(seq))
            return show.card_in(
                replica.conversation, *access.visible_call(replica.conversation, id, user)
            )

    async def decide(
        self, user: e.User, address: Address, id: str, body: wire.DecisionBody
    ) -> view.Call:
        decided = e.CallDecided(id, body.decision, user.subject, body.comment, body.args)
        request = DecisionRequest(address.tenant, address.conversation, user, decided)
        return await self.call(user, address, id, await request_decision(self.log.broker, request))

    async def post_result(
        self, user: e.User, address: Address, id: str, body: wire.ResultBody
    ) -> view.Call:
        if (body.result is UNSET) == (body.error is None) or (body.error and body.files):
            raise Invalid("Give either `result`, with or without `files`, or `error`.")
        attached = _describe(body.files)
        outcome = (
            e.CallSucceeded(id, body.result, files=tuple(file for file, _ in attached))
            if body.error is None
            else e.CallFailed(id, "tool_error", body.error)
        )
        command = partial(outside.post_result, user=user, outcome=outcome)
        async with self.conversations.hold(address) as replica:
            await _execute(replica, command, attached)
            card = await self.call(user, address, id, replica.conversation.head.facts_seq)
        if card.state == "cancelled":
            raise Conflict(
                f"Call {id} was already cancelled ({card.reason}). "
                "The result is kept as its resolution."
            )
        return card

    async def file(self, user: e.User, address: Address, id: str) -> tuple[e.File, bytes]:
        """One that the user's view shows."""
        async with self.reading(user, address) as (replica, audience):
            file = show.file(replica.conversation, id, audience)
            return file, (await replica.log.files.get([id]))[id]

    async def upload_of(self, user: e.User, address: Address, id: str) -> wire.Upload:
        """One of the conversation's files, to attach it again."""
        file, data = await self.file(user, address, id)
        return wire.Upload(data, file.name)

    async def resolve(
        self, user: e.User, address: Address, id: str, body: wire.ResolutionBody
    ) -> view.Call:
        command = partial(calls.resolve, user=user, call=id, ran=body.ran, comment=body.comment)
        await self.conversations.execute(address, WRITER, command)
        return await self.call(user, address, id)

    async def give_feedback(
        self, user: e.User, address: Address, body: wire.FeedbackBody
    ) -> wire.Noted:
        command = partial(
            runs.give_feedback, user=user, kind=body.kind, call=body.call, run=body.run
        )
        async with self.conversations.hold(address) as replica:
            await replica.execute(WRITER, command)
            return wire.Noted(replica.conversation.head.seq)

    async def list_conversations(
        self, user: e.User, wanted: queries.ConversationFilter, after: str | None, limit: int
    ) -> wire.Conversations:
        period = Period(since=wanted.since, until=wanted.until)
        tenant = self.tenant(user, wanted.tenant)
        wanted = replace(wanted, tenant=tenant, since=period.since, until=period.until)
        operator = access.is_operator(user)
        if not operator:
            if wanted.user not in (None, user.subject):
                return wire.Conversations([], None)
            wanted.user, wanted.forks = user.subject, False
        await self.projected()
        page = await queries.conversations(self.database, wanted, after, limit)
        for entry in page.conversations:
            entry.set_aside = entry.set_aside if operator else None
        return page

    async def list_approvals(
        self, user: e.User, tenant: str | None, after: str | None, limit: int
    ) -> wire.Approvals:
        where = queries.owned_by(user).add("tenant = ?", self.tenant(user, tenant))
        await self.projected()
        page = await queries.calls(self.database, where, "owner", after, limit)
        return wire.Approvals(page.calls, page.next)

    async def list_work(
        self, user: e.User, tenant: str | None, after: str | None, limit: int
    ) -> wire.Calls:
        where = queries.run_by(user).add("tenant = ?", self.tenant(user, tenant))
        await self.projected()
        return await queries.calls(self.database, where, "owner", after, limit)

    async def list_calls(
        self, user: e.User, wanted: queries.CallFilter, after: str | None, limit: int
    ) -> wire.Calls:
        access.require_operator_role(user)
        wanted = replace(wanted, tenant=self.tenant(user, wanted.tenant))
        await self.projected()
        return await queries.calls(self.database, wanted.where(), "operator", after, limit)

    async def projected(self) -> None:
        """So that a list shows what its caller has just done or seen."""
        seen, deadline = self.conversations.seen(), time.monotonic() + _PROJECTOR_PATIENCE
        while time.monotonic() < deadline:
            reached = {
                each.partition: each.seq for each in await projection.checkpoints(self.database)
            }
            if all(reached.get(partition, 0) >= seq for partition, seq in enumerate(seen)):
                return
            await asyncio.sleep(0.02)


def _require_tenant(user: e.User, address: Address) -> None:
    if user.tenant != address.tenant:
        raise Forbidden("A token for all tenants cannot post messages. Use one for a tenant.")


def _describe(uploads: list[wire.Upload]) -> _Attached:
    return [(files.describe(upload.data, upload.name), upload.data) for upload in uploads]


async def _execute(replica: Replica, command: Command, attached: _Attached) -> e.Facts | None:
    """Files are stored before the facts that name them, so the command is tried out first."""
    if attached:
        await replica.sync()
        decide(replica.conversation, command, clock.now())
        await replica.log.files.put({file.id: data for file, data in attached})
    return await replica.execute(WRITER, command)


def _accepted(record: e.Facts) -> wire.Accepted:
    fact = record.facts[0]
    assert isinstance(fact, e.MessageReceived | e.RetryReceived)
    return wire.Accepted(fact.run, record.seq)
