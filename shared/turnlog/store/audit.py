"""Reading the approvals of a period, a page at a time."""

from collections.abc import AsyncIterator
from operator import itemgetter
from typing import Any

from turnlog.evidence.audit import AuditEntry, entry
from turnlog.store.database import Database
from turnlog.store.period import Period, with_conversation
from turnlog.store.rows import decode_call

PAGE_ROWS = 500
# A call's item holds its result, which can be large.
PAGE_BYTES = 4 << 20

_KEY = "announced_at, conversation, tenant, id"
_X_KEY = "x.announced_at, x.conversation, x.tenant, x.id"
# Of a fork, only the approvals after which a tool was really started.
_REAL = """c.origin is distinct from 'fork' or not x.copied and exists (
    select from turnlog.call_transitions t
    where (t.conversation, t.tenant, t.call, t.state) = (x.conversation, x.tenant, x.id, 'running'))
"""
# A fork's calls are made in the customer's name, but at the request of its operator.
_ASKER = "case when c.origin = 'fork' then c.user_id else x.user_id end"


class AuditFilter(Period, kw_only=True):
    """The period is that of the request for approval. `person` asked or decided."""

    tool: str | None = None
    person: str | None = None


async def pages(database: Database, wanted: AuditFilter) -> AsyncIterator[list[AuditEntry]]:
    """Oldest first. No connection is held between pages, so a slow reader costs nothing."""
    position: tuple[Any, ...] = (None,)
    while True:
        where = wanted.where("x.requested_at", _REAL).add("x.owner is not null")
        where.add("x.name = ?", wanted.tool).add(f"? in (x.decided_by, {_ASKER})", wanted.person)
        where.add(f"({_X_KEY}) > (?, ?, ?, ?)", *position)
        rows = await database.fetch(
            f"""
            with page as (
                select {_X_KEY}, x.turn, x.index, x.agent, {_ASKER} as asker,
                    c.origin is not distinct from 'fork' as fork
                from {with_conversation("calls")}
                where {where} order by {_X_KEY} limit {PAGE_ROWS}),
            sized as (
                select {_KEY}, agent, asker, fork, item,
                    sum(octet_length(item)) over (order by {_KEY}) - octet_length(item) as before
                from page join turnlog.blocks using (conversation, tenant, turn, index))
            select * from sized where before < {PAGE_BYTES} order by {_KEY}""",
            *where.values,
        )
        if not rows:
            return
        position = tuple(rows[-1])[:4]
        about = itemgetter("tenant", "conversation", "agent", "asker", "fork")
        yield [entry(decode_call(row["item"]), *about(row)) for row in rows]
