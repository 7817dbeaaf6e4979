"""An operator's exports, imports and forks, with the access rules applied."""

import asyncio
import secrets

import msgspec
from msgspec.structs import replace

from turnlog import clock, export, history_file, wire
from turnlog.core import access, copies, files
from turnlog.core import events as e
from turnlog.core.address import DEFAULT_TENANT, Address
from turnlog.core.conversation import Unfoldable
from turnlog.core.fold import Fold
from turnlog.errors import Conflict, Invalid
from turnlog.live.copier import write_copy
from turnlog.providers import open_reader
from turnlog.store.rows import Rows
from turnlog.tokens import Name
from turnlog_services.gateway.api import Api


def _subject(name: str) -> str:
    try:
        return str(msgspec.convert(name, Name))
    except ValueError:
        raise Invalid("`user` is not a subject that a token could have.") from None


class Copying:
    def __init__(self, api: Api, user: e.User) -> None:
        self._api, self._user = api, user

    async def _records(self, address: Address) -> list[e.Record]:
        async with self._api.reading(self._user, address) as (replica, _):
            access.require_operator(replica.conversation, self._user)
            return await replica.log.read()

    async def export(self, address: Address) -> bytes:
        records = await self._records(address)
        contents = await self._api.log.of(address).files.get(files.named_in(records))
        return await asyncio.to_thread(b"".join, export.write(address, records, contents))

    async def import_file(self, data: bytes, id: str | None, tenant: str | None) -> wire.Copied:
        """Into the caller's tenant. An operator of all gets the file's, unless they name one."""
        access.require_operator_role(self._user)
        if not export.is_export(data) and b'"role"' in data:
            raise Invalid(
                "Line 1: this is not a file that `turnlog export` wrote. For a history of "
                "messages, give its format: --from anthropic, or --from openai-chat."
            )
        file = await asyncio.to_thread(export.read, data)
        tenant = self._api.tenant(self._user, tenant) or file.address.tenant
        address = Address(tenant, file.address.conversation if id is None else id)
        records = [copies.into_tenant(record, tenant) for record in file.records]
        c = file.fold.conversation
        closing = copies.settle(c)
        try:
            if closing:
                file.fold.apply(e.Facts(c.head.seq + 1, c.head.at, "", "", tuple(closing)))
            Rows().add_all(address, c)
        except Unfoldable as error:
            raise Invalid(f"The file's conversation cannot be stored. {error}") from None
        present = copies.content(await self._api.log.of(address).read())
        digest = await asyncio.to_thread(export.digest, records)
        # The conversation that the file was made from, in the installation that made it.
        if digest == export.digest(present[: len(records)]) and await self._is_whole(address):
            return wire.Copied(address.tenant, address.conversation, created=False)
        started = e.CopyStarted("import", self._user.subject, digest)
        return await self._write(address, started, records, closing, file.contents)

    async def import_history(
        self,
        data: bytes,
        format: wire.HistoryFormat,
        id: str | None,
        tenant: str | None,
        subject: str | None,
        agent: str | None,
    ) -> wire.Copied:
        access.require_operator_role(self._user)
        tenant = self._api.tenant(self._user, tenant) or DEFAULT_TENANT
        served = self._api.app.agent(agent or next(iter(self._api.app.agents)))
        user = e.User(_subject(subject or self._user.subject), tenant)
        message = e.MessageReceived(0, "", served.name, user, served.max_turns)
        file = await asyncio.to_thread(history_file.read, data, format, message, clock.now())
        address = Address(tenant, f"import-{file.digest[:12]}" if id is None else id)
        started = e.CopyStarted("import", self._user.subject, file.digest)
        closing = copies.settle(file.fold.conversation)
        return await self._write(address, started, file.records, closing, file.contents)

    async def _is_whole(self, address: Address) -> bool:
        async with self._api.conversations.hold(address) as replica:
            await replica.sync()
            return not replica.conversation.head.copying

    async def fork(self, address: Address, body: wire.ForkBody) -> wire.Copied:
        records = await self._records(address)
        original = (await asyncio.to_thread(Fold(open_reader).resume, records)).conversation
        point = copies.fork_point(original, body.turn)
        kept = [record for record in copies.content(records) if record.seq <= point]
        copy = (await asyncio.to_thread(Fold(open_reader).resume, kept)).conversation
        forked = e.Forked(
            of=address.conversation,
            turn=body.turn,
            by=self._user.subject,
            live=body.live,
            model=body.model,
            instructions=body.instructions,
            user=replace(self._user, tenant=address.tenant),
        )
        closing, work = copies.begin_fork(original, copy, forked, body.results)
        run = copy.runs[work.run]
        self._api.app.agent(run.agent).model_for_fork(body.model or run.model)
        id = body.id or f"{address.conversation[:100]}-fork-{secrets.token_hex(3)}"
        started = e.CopyStarted("fork", self._user.subject, secrets.token_hex(8))
        named = files.named_in([*kept, e.Facts(0, 0, "", "", tuple(closing))])
        contents = await self._api.log.of(address).files.get(named)
        target = Address(address.tenant, id)
        return await self._write(target, started, kept, closing, contents, work)

    async def _write(
        self,
        address: Address,
        started: e.CopyStarted,
        records: list[e.Record],
        closing: list[e.Fact],
        contents: dict[str, bytes],
        work: e.TurnRequested | None = None,
    ) -> wire.Copied:
        log = self._api.log.of(address)
        self._api.conversations.sources.admit(log.partition)
        try:
            created = await write_copy(log, started, records, closing, contents, work)
        except Conflict as taken:
            raise Conflict(f"{taken} Give the copy another one.") from None
        # Held only now, so that the copy is folded once and not followed record by record.
        async with self._api.conversations.hold(address) as replica:
            await replica.sync()
        return wire.Copied(address.tenant, address.conversation, created)
