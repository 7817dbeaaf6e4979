"""Erasing a conversation at a caller's request."""

import asyncio
import contextlib
from functools import partial

import msgspec
from litestar import Response, delete
from litestar.handlers import HTTPRouteHandler
from litestar.openapi.datastructures import ResponseSpec

from turnlog.core import access, erasure
from turnlog.core.address import Address
from turnlog.core.conversation import Conversation, Unfoldable
from turnlog.core.events import User
from turnlog.errors import Unavailable
from turnlog.store import erasures, projection
from turnlog_services.gateway.api import WRITER, Api
from turnlog_services.gateway.http import ApiRequest, Gateway, Id, Text

WAIT_SECONDS = 10.0
_DONE = ResponseSpec(None, description="It is erased, and overwritten everywhere.")


class Erasing(msgspec.Struct):
    """Nobody can read it, and it is still being overwritten."""

    id: str


async def fork_deciders(api: Api, user: User, address: Address) -> set[str]:
    if access.is_operator(user):
        return set()  # No decision stops them, so they need no Postgres.
    await api.projected()
    return await erasures.fork_deciders(api.database, address)


async def _until_begun(gateway: Gateway, address: Address) -> None:
    """The proxy records after it has answered, and a 404 would say that there is nothing."""
    log = gateway.api.log.of(address)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(WAIT_SECONDS):
            while gateway.recorder.is_recording(address) and not await log.last_seq():
                await asyncio.sleep(0.05)


async def erase(gateway: Gateway, user: User, address: Address) -> None:
    """Append the tombstone, unless it is there."""
    await _until_begun(gateway, address)
    api = gateway.api
    command = partial(erasure.erase, user=user, in_forks=await fork_deciders(api, user, address))
    async with api.conversations.hold(address) as replica:
        try:
            await replica.execute(WRITER, command)
        except access.Gone:
            erased = replica.conversation.head.erased
            if not (erased and erasure.may_know(erased, user)):
                raise
        except Unfoldable:
            # Nobody can tell whose it is, or what it holds.
            if not access.is_operator(user):
                raise access.hidden() from None
            api.conversations.sources.admit(replica.log.partition)
            last = Conversation()
            with contextlib.suppress(ValueError):
                last, _ = await projection.load(api.database, address)
            await replica.log.bury(WRITER, erasure.tombstone(last, user.subject))


async def _is_done_soon(api: Api, address: Address) -> bool:
    with contextlib.suppress(TimeoutError, Unavailable):
        async with asyncio.timeout(WAIT_SECONDS):
            # So that a fork which was made a moment ago is waited for.
            await api.projected()
            while not await erasures.is_done(api.database, address):
                await asyncio.sleep(0.05)
            return True
    return False


@delete("/conversations/{id:str}", status_code=202, responses={204: _DONE})
async def erase_conversation(
    request: ApiRequest, id: Id, tenant: Text = None
) -> Response[Erasing | None]:
    """Erase it and its forks, for good. Its user may, unless it holds another person's decision."""
    address = await request.address(id, tenant)
    await erase(request.gateway, request.user, address)
    if await _is_done_soon(request.api, address):
        return Response(None, status_code=204)
    return Response(Erasing(id), status_code=202)


HANDLERS: list[HTTPRouteHandler] = [erase_conversation]
