"""Finding conversations and calls. These read the rows, which follow the log closely."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import datetime
from typing import Any

import asyncpg
import msgspec

from turnlog import wire
from turnlog.core import access, show
from turnlog.core.access import Audience
from turnlog.core.address import Address
from turnlog.core.events import User
from turnlog.errors import Invalid
from turnlog.store.database import Database
from turnlog.store.rows import decode_call

NO_FORK = "origin is distinct from 'fork'"


class Where:
    """Conditions and their parameters. Each `?` takes one value; None leaves the condition out."""

    def __init__(self) -> None:
        self._conditions: list[str] = []
        self.values: list[Any] = []
        # The rows for each of which the query is run.
        self.each = "(select)"

    def add(self, condition: str, *values: Any) -> "Where":
        if None not in values:
            for value in values:
                if isinstance(value, str) and "\0" in value:
                    raise Invalid("A filter cannot hold a NUL character.")
                self.values.append(value)
                condition = condition.replace("?", f"${len(self.values)}", 1)
            self._conditions.append(f"({condition})")
        return self

    def among(self, column: str, names: list[str]) -> "Where":
        """One name at a time, since Postgres reads an index in order only for one value."""
        self.values.append(names)
        self.each = f"(select distinct unnest(${len(self.values)}::text[]) as who)"
        return self.add(f"{column} = who")

    def __str__(self) -> str:
        return " and ".join(self._conditions) or "true"


def _position(after: str, *kinds: Any) -> tuple[Any, ...]:
    try:
        position: tuple[Any, ...] = msgspec.json.decode(urlsafe_b64decode(after), type=tuple[kinds])  # type: ignore[valid-type]
    except ValueError:
        raise Invalid("`after` must be the `next` of an earlier page.") from None
    return position


def _next(rows: list[asyncpg.Record], limit: int, key: str) -> str | None:
    if len(rows) <= limit:
        return None
    position = [rows[limit - 1][column] for column in key.split(", ")]
    return urlsafe_b64encode(msgspec.json.encode(position)).decode()


class ConversationFilter(msgspec.Struct, kw_only=True):
    tenant: str | None = None
    user: str | None = None
    agent: str | None = None
    status: str | None = None
    tool: str | None = None
    state: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    trace: str | None = None
    forks: bool = True


async def conversations(
    database: Database, wanted: ConversationFilter, after: str | None, limit: int
) -> wire.Conversations:
    """Most recently active first."""
    key = "updated_at, id, tenant"
    where = Where().add("tenant = ?", wanted.tenant).add("user_id = ?", wanted.user)
    where.add("agent = ?", wanted.agent).add("status = ?", wanted.status)
    where.add("updated_at >= ?", wanted.since).add("updated_at < ?", wanted.until)
    where.add(
        "(id, tenant) in (select conversation, tenant from turnlog.runs where trace_id = ?)",
        wanted.trace and wanted.trace.lower(),
    )
    if not wanted.forks:
        where.add(NO_FORK)
    if wanted.tool or wanted.state:
        where.add(
            "exists (select from turnlog.calls k"
            " where (k.conversation, k.tenant) = (c.id, c.tenant)"
            " and ? in ('', k.name) and ? in ('', k.state))",
            wanted.tool or "",
            wanted.state or "",
        )
    if after:
        where.add(f"({key}) < (?, ?, ?)", *_position(after, datetime, str, str))
    rows = await database.fetch(
        "select tenant, id, user_id, agent, status, title, created_at, updated_at, seq, set_aside,"
        f" origin from turnlog.conversations c where {where}"
        f" order by updated_at desc, id desc, tenant desc limit {limit + 1:d}",
        *where.values,
    )
    entries = [wire.ConversationEntry(*row) for row in rows[:limit]]
    return wire.Conversations(entries, _next(rows, limit, key))


class CallFilter(msgspec.Struct, kw_only=True):
    tenant: str | None = None
    conversation: str | None = None
    tool: str | None = None
    state: str | None = None
    unresolved: bool = False

    def where(self) -> Where:
        where = Where().add("tenant = ?", self.tenant).add("conversation = ?", self.conversation)
        where.add("name = ?", self.tool).add("state = ?", self.state)
        if self.unresolved:
            # A live fork's call can have had a real effect.
            return where.add("unresolved")
        return where if self.conversation else where.add(NO_FORK)


def owned_by(user: User) -> Where:
    """The waiting calls that `access.may_decide` lets this user decide."""
    return (
        Where()
        .add("state = 'awaiting_approval' and expires_at > now()")
        .add(NO_FORK)
        .among("owner", access.owner_names(user))
        .add("allow_self or user_id <> ? or owner like 'user:%'", user.subject)
    )


def run_by(user: User) -> Where:
    """The calls that wait for this user to run them."""
    return Where().add(NO_FORK).among("waits_for", access.owner_names(user))


async def calls(
    database: Database, where: Where, audience: Audience, after: str | None, limit: int
) -> wire.Calls:
    """Oldest first, since those have waited longest. Calls still being written are left out."""
    key = "announced_at, conversation, tenant, id"
    if after:
        where.add(f"({key}) > (?, ?, ?, ?)", *_position(after, datetime, str, str, str))
    page = f"order by {key} limit {limit + 1:d}"
    rows = await database.fetch(
        f"""
        select found.* from {where.each} as each, lateral (
            select {key}, agent, user_id, item from turnlog.calls k, lateral (
                select item from turnlog.blocks b
                where (b.conversation, b.tenant, b.turn, b.index)
                    = (k.conversation, k.tenant, k.turn, k.index)
                limit 1) as block
            where item is not null and {where} {page}) as found
        {page}""",
        *where.values,
    )
    entries = []
    for row in rows[:limit]:
        card = show.card(decode_call(row["item"]), audience, private=False)
        place = {name: row[name] for name in ("tenant", "conversation", "agent")}
        entries.append(wire.CallEntry(**msgspec.structs.asdict(card), **place, user=row["user_id"]))
    return wire.Calls(entries, _next(rows, limit, key))


async def tenants_with(database: Database, conversation: str) -> list[str]:
    """Those where it is erased count only if it is nowhere else."""
    for table in ("conversations", "erasures"):
        query = f"select tenant from turnlog.{table} where id = $1 limit 10"
        if rows := await database.fetch(query, conversation):
            break
    return [row[0] for row in rows]


async def overdue(database: Database, now: int, limit: int) -> list[Address]:
    query = (
        "select tenant, id from turnlog.conversations where due_at <= $1 order by due_at limit $2"
    )
    return [Address(*row) for row in await database.fetch(query, show.moment(now), limit)]
