"""Settling calls that nobody will act on. Postgres says where to look, and the log decides."""

import asyncio
import contextlib
from collections.abc import Awaitable
from functools import partial

import structlog

from turnlog import clock, wire
from turnlog.app import vetting
from turnlog.app.app import App
from turnlog.core import calls, runs, show
from turnlog.core.access import Gone
from turnlog.core.address import Address
from turnlog.core.decide import Command
from turnlog.core.events import CallFailed
from turnlog.errors import TurnlogError, Unavailable
from turnlog.live.conversations import Conversations
from turnlog.store import queries
from turnlog_services.approvals.decisions import WRITER

logger = structlog.get_logger()

_INTERVAL = 0.5
_PAGE = 200


async def sweep_overdue(conversations: Conversations) -> None:
    database = conversations.sources.database
    while True:
        addresses: list[Address] = []
        with contextlib.suppress(Unavailable):
            addresses = await queries.overdue(database, clock.now(), _PAGE)
        await asyncio.gather(
            *(attempt(conversations, address, runs.sweep) for address in addresses)
        )
        await asyncio.sleep(_INTERVAL if len(addresses) < _PAGE else 0.1)


async def withdraw_orphans(conversations: Conversations, app: App, wait: float) -> None:
    """Once, after a deploy: fail waiting calls whose tool is gone or rejects their arguments."""
    started, after = show.moment(clock.now()), None
    await asyncio.sleep(wait)
    while True:
        # Later calls may come from a newer app than ours.
        where = queries.Where().add("state = 'awaiting_approval' and announced_at < ?", started)
        try:
            page = await queries.calls(conversations.sources.database, where, "owner", after, _PAGE)
        except Unavailable:
            await asyncio.sleep(1)
            continue
        await asyncio.gather(*filter(None, (_withdraw(conversations, app, c) for c in page.calls)))
        if (after := page.next) is None:
            return


def _withdraw(
    conversations: Conversations, app: App, call: wire.CallEntry
) -> Awaitable[None] | None:
    if app.server_of(call.agent, call.name):
        return None  # Only its server can say, and the dispatcher asks it.
    checked = vetting.check(app.tools_of(call.agent), call.id, call.name, call.args or {})
    if not isinstance(checked, CallFailed):
        return None
    command = partial(calls.withdraw, failure=checked, only="awaiting_approval")
    return attempt(conversations, Address(call.tenant, call.conversation), command)


async def attempt(conversations: Conversations, address: Address, command: Command) -> None:
    try:
        await conversations.execute(address, WRITER, command)
    except (Unavailable, Gone):
        pass  # The next sweep, or the check before dispatch, comes back to it.
    except TurnlogError as error:
        logger.error("sweep_failed", conversation=address.conversation, error=str(error))
