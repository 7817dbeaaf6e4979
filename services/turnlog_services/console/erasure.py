"""Erasing a conversation, after a page that asks."""

from litestar import get, post

from turnlog.core import erasure
from turnlog_services.console.pages import Page, tab, transcript_of
from turnlog_services.gateway.erasure import erase, fork_deciders
from turnlog_services.gateway.http import ApiRequest, Id, Text


@get("/c/{id:str}/erase")
async def erase_form(request: ApiRequest, id: Id, tenant: Text = None) -> Page:
    api, user, address = request.api, request.user, await request.address(id, tenant)
    async with api.reading(user, address) as (replica, _):
        in_forks = await fork_deciders(api, user, address)
        erasure.require_eraser(replica.conversation, user, in_forks)
    return await tab(request, "erase.html", await transcript_of(request, id, tenant))


@post("/c/{id:str}/erase", status_code=204)
async def confirm(request: ApiRequest, id: Id, tenant: Text = None) -> None:
    await erase(request.gateway, request.user, await request.address(id, tenant))


HANDLERS = [erase_form, confirm]
