"""A conversation's page, its stream and its files, and a call on a page of its own."""

import asyncio
from typing import Any

from litestar import Response, get
from litestar.types import Message, Receive, Scope, Send

from turnlog.core import access
from turnlog.errors import NotFound
from turnlog_services.console import session, wording
from turnlog_services.console.pages import Page, page, tab, transcript_of
from turnlog_services.console.patches import Patcher
from turnlog_services.console.scene import Scene
from turnlog_services.gateway.http import ApiRequest, Id, Text, file_response
from turnlog_services.gateway.routes import Seq
from turnlog_services.gateway.streams import EventStream

_FRAME_SECONDS = 0.04


class _PacedStream(EventStream):
    """What arrives during a pause goes into one patch. No eye is faster than that."""

    def to_asgi_response(self, *args: Any, **kwargs: Any) -> Any:
        stream = super().to_asgi_response(*args, **kwargs)

        async def paced(scope: Scope, receive: Receive, send: Send) -> None:
            async def send_and_pause(message: Message) -> None:
                await send(message)
                if message["type"] == "http.response.body" and message["body"].endswith(b"\n\n"):
                    await asyncio.sleep(_FRAME_SECONDS)

            await stream(scope, receive, send_and_pause)

        return paced


@get("/c/{id:str}")
async def conversation(request: ApiRequest, id: Id, tenant: Text = None) -> Page:
    transcript = await transcript_of(request, id, tenant, live=True)
    return await tab(request, "conversation.html", transcript, agents=request.api.agents().agents)


@get("/c/{id:str}/patches")
async def patches(
    request: ApiRequest, id: Id, after: Seq = 0, tenant: Text = None
) -> Response[Any]:
    address = await request.address(id, tenant)
    scene = Scene(id, request.user, address.tenant, live=True)
    watching = request.api.watch(request.user, address, after)
    streams, expires_at = request.gateway.streams, request.auth.expires_at
    return _PacedStream(streams, watching, expires_at, render=Patcher(scene).event)


@get("/c/{id:str}/calls/{call:str}")
async def one_call(request: ApiRequest, id: Id, call: Id, tenant: Text = None) -> Page:
    """All that an approval's owner may see of the conversation."""
    address, user = await request.address(id, tenant), request.user
    async with request.api.conversations.hold(address) as replica:
        card = await request.api.call(user, address, call)
        c = replica.conversation
        found, audience = access.visible_call(c, call, user)
        run, readable = c.run_of(found), audience != "owner" or access.is_user(c, user)
        scene = Scene(id, user, address.tenant, live=True).within(c)
    return await page(
        request,
        "call.html",
        scene=scene,
        call=card,
        asker=run.user.subject,
        agent=run.agent,
        readable=readable,
    )


@get("/c/{id:str}/calls/{call:str}/values/{part:str}")
async def value(
    request: ApiRequest, id: Id, call: Id, part: Id, tenant: Text = None
) -> Response[str]:
    """The whole of a value whose start is on the card."""
    card = await request.api.call(request.user, await request.address(id, tenant), call)
    found = wording.parts(card).get(part)
    if found is None:
        raise NotFound(f"Call {card.id} has no such value.")
    return Response(wording.pretty(found), media_type="text/plain", headers=session.HEADERS)


@get("/c/{id:str}/files/{file:str}")
async def attached(request: ApiRequest, id: Id, file: Id, tenant: Text = None) -> Response[bytes]:
    address = await request.address(id, tenant)
    response = file_response(*await request.api.file(request.user, address, file))
    response.headers = session.HEADERS | response.headers
    return response


HANDLERS = [conversation, patches, one_call, value, attached]
