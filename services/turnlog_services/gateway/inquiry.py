"""What an operator can ask of the record, with the access rules applied."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator
from typing import TypeVar

from msgspec.structs import replace

from turnlog.core import access, files, show
from turnlog.core.address import Address
from turnlog.core.conversation import Conversation
from turnlog.core.events import Record, User
from turnlog.evidence import answers, audit, diff, requests, steps
from turnlog.evidence.explanation import Explanation
from turnlog.evidence.statistics import Interval, Stats
from turnlog.store.audit import AuditFilter, pages
from turnlog.store.period import Period
from turnlog.store.stats import stats
from turnlog_services.gateway.api import Api

P = TypeVar("P", bound=Period)


class Inquiry:
    def __init__(self, api: Api, user: User) -> None:
        self._api, self._user = api, user

    async def _conversation(self, address: Address) -> Conversation:
        """A copy that the fold leaves alone, so that a thread can read it while runs go on."""
        async with self._api.reading(self._user, address) as (replica, _):
            c = replica.conversation
            access.require_operator(c, self._user)
            return Conversation(copy.copy(c.head), map(copy.copy, c.items()))

    async def explain(self, address: Address) -> Explanation:
        c = await self._conversation(address)
        tools = [tool for agent in self._api.app.agents.values() for tool in agent.tools.items()]
        writing = {name for name, tool in tools if not tool.options.policy.read_only}
        read_only = {name for name, _ in tools} - writing
        return await asyncio.to_thread(answers.explain, c, address.conversation, read_only)

    async def explain_call(self, address: Address, id: str) -> steps.CallExplanation:
        c = await self._conversation(address)
        card = show.card_in(c, c.call(id), "operator")
        cited = {cause.seq for cause in steps.causes(card)}
        records: dict[int, Record] = {}
        batches = self._api.log.of(address).batches(min(cited) - 1, max(cited))
        async with contextlib.aclosing(batches):
            async for batch in batches:
                records |= {record.seq: record for record in batch if record.seq in cited}
        return steps.explain_call(card, records)

    async def request(self, address: Address, turn: int) -> bytes:
        c = await self._conversation(address)
        body, change = requests.body(c, turn), c.turns[turn].request
        if change and change.gap:
            # Another program's is stored whole, and its encoder may write what looks like a mark.
            return body
        return files.fill(body, await self._api.log.of(address).files.get(files.marked_in(body)))

    async def diff(self, a: Address, b: Address) -> diff.Diff:
        one, other = await self._conversation(a), await self._conversation(b)
        return diff.diff(one, a.conversation, other, b.conversation)

    async def stats(self, period: Period, interval: Interval | None = None) -> Stats:
        return await stats(self._api.database, await self._confined(period), interval)

    async def audit(self, wanted: AuditFilter) -> AsyncIterator[list[audit.AuditEntry]]:
        """Pages of entries. `turnlog.evidence.audit.encode` makes a file of them."""
        return pages(self._api.database, await self._confined(wanted))

    async def _confined(self, period: P) -> P:
        access.require_operator_role(self._user)
        period = replace(period, tenant=self._api.tenant(self._user, period.tenant))
        await self._api.projected()
        return period
