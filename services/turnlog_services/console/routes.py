"""The console's routes, for the gateway to mount."""

import mimetypes

from litestar import Response, Router, get, post
from litestar.params import FromPath

from turnlog.errors import NotFound
from turnlog_services.console import (
    actions,
    conversation,
    copies,
    erasure,
    events,
    inquiries,
    lists,
    reports,
    session,
)
from turnlog_services.console.pages import refusal
from turnlog_services.console.rendering import ASSETS, ASSETS_VERSION
from turnlog_services.gateway.http import ApiRequest


@get("/static/{version:str}/{name:str}")
async def asset(version: FromPath[str], name: FromPath[str]) -> Response[bytes]:
    if name not in ASSETS:
        raise NotFound("There is no such file.")
    # During a deploy, another version's page may ask. It must not keep our file under its name.
    keep = {"cache-control": "max-age=31536000, immutable"} if version == ASSETS_VERSION else {}
    kind = mimetypes.guess_type(name)[0]
    return Response(ASSETS[name], media_type=kind, headers=session.HEADERS | keep)


@post("/sign-out", status_code=204)
async def sign_out(request: ApiRequest) -> Response[None]:
    return Response(None, cookies=[session.cookie(request, "", 0)])


def console() -> Router:
    modules = (lists, conversation, events, actions, inquiries, copies, erasure, reports)
    handlers = [handler for module in modules for handler in module.HANDLERS]
    signed_in = Router("/", route_handlers=[*handlers, sign_out], guards=[session.require_session])
    return Router(
        "/",
        route_handlers=[signed_in, asset],
        exception_handlers={session.SignedIn: session.trade_token, Exception: refusal},
        include_in_schema=False,
    )
