"""For operators: what backs an answer, why a call is in its state, and what a model was sent."""

import asyncio
import contextlib

import msgspec
from litestar import Response, get
from litestar.params import FromPath

from turnlog.errors import NotFound
from turnlog_services.console import session
from turnlog_services.console.explained import Explained
from turnlog_services.console.pages import Page, tab, transcript_of
from turnlog_services.gateway.evidence import inquiry_of
from turnlog_services.gateway.http import ApiRequest, Id, Text

_C = "/c/{id:str}"


@get(f"{_C}/explain")
async def explain(request: ApiRequest, id: Id, tenant: Text = None) -> Page:
    # First, so that the transcript has every block that it speaks of.
    told = await inquiry_of(request).explain(await request.address(id, tenant))
    transcript = Explained(await transcript_of(request, id, tenant), told)
    return await tab(request, "explain.html", transcript, told=told)


@get(f"{_C}/calls/{{call:str}}/explain")
async def explain_call(request: ApiRequest, id: Id, call: Id, tenant: Text = None) -> Page:
    told = await inquiry_of(request).explain_call(await request.address(id, tenant), call)
    return await tab(request, "steps.html", await transcript_of(request, id, tenant), told=told)


@get(f"{_C}/turns/{{turn:int}}/request")
async def sent(request: ApiRequest, id: Id, turn: FromPath[int], tenant: Text = None) -> Page:
    body = await inquiry_of(request).request(await request.address(id, tenant), turn)
    text = (await asyncio.to_thread(msgspec.json.format, body)).decode()
    transcript = await transcript_of(request, id, tenant)
    return await tab(request, "request.html", transcript, turn=turn, text=text, size=len(body))


@get(f"{_C}/turns/{{turn:int}}/request.json")
async def sent_bytes(
    request: ApiRequest, id: Id, turn: FromPath[int], tenant: Text = None
) -> Response[bytes]:
    body = await inquiry_of(request).request(await request.address(id, tenant), turn)
    return Response(body, media_type="application/json", headers=session.HEADERS)


@get(f"{_C}/diff")
async def compare(request: ApiRequest, id: Id, other: Text = None, tenant: Text = None) -> Page:
    """A fork is compared with its original, unless another conversation is named."""
    transcript = await transcript_of(request, id, tenant, operators_only=True)
    scene, diff = transcript.scene, None
    if other := (other or "").strip() or (scene.fork.of if scene.fork else None):
        addresses = [await request.address(each, scene.tenant) for each in (other, id)]
        # A slip of the finger, or an original that was erased: the form says so.
        with contextlib.suppress(NotFound):
            diff = await inquiry_of(request).diff(*addresses)
    return await tab(request, "diff.html", transcript, diff=diff, other=other)


HANDLERS = [explain, explain_call, sent, sent_bytes, compare]
