"""The frame of every page, and its navigation.

To add a page: write a template that extends `layout.html`, or `conversation_layout.html` for a tab
of a conversation, and a handler that returns `await page(...)` or `await tab(...)`. List it in
`routes.py`, and give it an entry in `NAVIGATION` or `TABS`.
"""

import asyncio
from http import HTTPStatus
from typing import Any, NamedTuple

from litestar import Request, Response

from turnlog.core import access, files, jsontext, show
from turnlog_services.console import session
from turnlog_services.console.rendering import ASSETS, ASSETS_VERSION, document
from turnlog_services.console.scene import Scene
from turnlog_services.console.transcript import Transcript, title
from turnlog_services.gateway.http import (
    MAX_UPLOAD_BYTES,
    REFUSAL_HEADERS,
    ApiRequest,
    describe,
    problem,
)


class Entry(NamedTuple):
    label: str
    path: str
    icon: str = ""
    operators_only: bool = False


NAVIGATION = [
    Entry("Conversations", "/", "conversations"),
    Entry("Inbox", "/inbox", "inbox"),
    Entry("Statistics", "/stats", "statistics", operators_only=True),
    Entry("Audit", "/audit", "audit", operators_only=True),
]
# For operators. Their paths follow /c/{id}.
TABS = [
    Entry("Transcript", ""),
    Entry("Explain", "/explain"),
    Entry("Events", "/events"),
    Entry("Fork", "/fork"),
    Entry("Diff", "/diff"),
]

_FILE_LIMITS = {"count": files.MAX_COUNT, "each": files.MAX_BYTES, "body": MAX_UPLOAD_BYTES}

Page = Response[str]


def _page(request: Request[Any, Any, Any], template: str, status: int, **values: Any) -> Page:
    user = request.scope.get("user")
    operator = user is not None and access.is_operator(user)
    html = document(
        template,
        user=user,
        operator=operator,
        actor=user and session.actor(user),
        can_sign_out=not session.from_login_proxy(request),
        path=request.url.path,
        assets=f"/static/{ASSETS_VERSION}",
        modules=[name for name in ASSETS if name.endswith(".js")],
        navigation=[entry for entry in NAVIGATION if operator or not entry.operators_only],
        tabs=TABS,
        file_limits=_FILE_LIMITS,
        all_tenants=user is not None and user.tenant == access.ALL_TENANTS,
        **values,
    )
    headers = session.HEADERS | REFUSAL_HEADERS.get(status, {})
    return Response(str(html), status_code=status, media_type="text/html", headers=headers)


async def page(request: ApiRequest, template: str, **values: Any) -> Page:
    """Rendered in a thread, so that a long conversation does not hold up other people's streams."""
    return await asyncio.to_thread(_page, request, template, 200, **values)


def refusal(request: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    """A problem document for the script, and a page for a person."""
    if session.ACTOR in request.headers:
        return problem(request, error)
    status, detail = describe(request, error)
    detail = jsontext.clean_text(detail[:2000])
    if status == 401:
        why = None if isinstance(error, session.SignedOut) else detail
        welcome = why is None and request.url.path == "/"
        return _page(request, "signed_out.html", 200 if welcome else 401, why=why)
    phrase = HTTPStatus(status).phrase
    return _page(
        request, "refused.html", status, title=phrase, detail=detail, missing=status == 404
    )


async def tab(request: ApiRequest, template: str, transcript: Transcript, **values: Any) -> Page:
    values |= {"scene": transcript.scene, "title": title(transcript.view)}
    return await page(request, template, transcript=transcript, **values)


async def transcript_of(
    request: ApiRequest,
    id: str,
    tenant: str | None,
    *,
    live: bool = False,
    operators_only: bool = False,
) -> Transcript:
    """Raises NotFound unless the viewer may read the conversation."""
    address, user = await request.address(id, tenant), request.user
    async with request.api.reading(user, address) as (replica, audience):
        c = replica.conversation
        if operators_only:
            access.require_operator(c, user)
        scene = Scene(id, user, address.tenant, live=live).within(c)
        return Transcript(show.whole(c, id, audience), scene)
