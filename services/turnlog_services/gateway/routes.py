"""The routes under /v1."""

import re
from datetime import datetime
from functools import partial
from typing import Annotated

from litestar import Response, Router, get, post
from litestar.openapi.datastructures import ResponseSpec
from litestar.params import FromQuery, JSONBody, QueryParameter

from turnlog import wire
from turnlog.core import view
from turnlog.core.conversation import Conversation
from turnlog.core.items import RunStatus
from turnlog.core.lifecycle import State
from turnlog.errors import Invalid
from turnlog.store.queries import CallFilter, ConversationFilter
from turnlog_services.frontends import routes as frontends
from turnlog_services.gateway import copies, erasure, evidence
from turnlog_services.gateway.http import (
    MAX_UPLOAD_BYTES,
    SSE,
    ApiRequest,
    Id,
    Text,
    file_response,
    require_bearer,
)
from turnlog_services.gateway.streams import EventStream

Seq = Annotated[int, QueryParameter(ge=0, le=2**63 - 2)]
At = Annotated[int | None, QueryParameter(ge=0, le=2**63 - 2)]
Limit = Annotated[int, QueryParameter(ge=1, le=1000)]
CallState = Annotated[State | None, QueryParameter(name="state")]

_UPDATES = ResponseSpec(
    view.Update, media_type=SSE, description="Updates.", generate_examples=False
)
_C = "/conversations/{id:str}"


def _ends_or_waits(run: int, c: Conversation) -> bool:
    if run >= len(c.runs) or c.runs[run].ended_at is not None:
        return True
    return c.active is not None and c.active.status == "waiting"


@post(
    f"{_C}/messages",
    status_code=202,
    responses={200: _UPDATES},
    request_max_body_size=MAX_UPLOAD_BYTES,
)
async def post_message(
    request: ApiRequest, id: Id, data: JSONBody[wire.MessageBody], tenant: Text = None
) -> Response[wire.Accepted]:
    """Send a message. With `Accept: text/event-stream`, follow its run until it ends or waits."""
    address, headers = await request.address(id, tenant), request.headers
    accepted = await request.api.post_message(
        request.user, address, data, headers.get("traceparent")
    )
    if SSE not in headers.get("accept", ""):
        return Response(accepted, status_code=202)
    watching = request.api.watch(request.user, address, 0, accepted)
    until = partial(_ends_or_waits, accepted.run)
    return EventStream(request.gateway.streams, watching, request.auth.expires_at, until=until)


@get(_C)
async def get_view(request: ApiRequest, id: Id, at: At = None, tenant: Text = None) -> view.View:
    """The conversation now, or as of the record `at`."""
    return await request.api.read(request.user, await request.address(id, tenant), at)


@get(f"{_C}/updates", media_type=SSE)
async def get_updates(
    request: ApiRequest, id: Id, after: Seq = 0, tenant: Text = None
) -> Response[view.Update]:
    """Follow the conversation from `Last-Event-ID`, or else from `after`."""
    watching = request.api.watch(
        request.user, await request.address(id, tenant), cursor(request, after)
    )
    return EventStream(request.gateway.streams, watching, request.auth.expires_at)


def cursor(request: ApiRequest, after: int) -> int:
    """A browser that reconnects sends the same URL, so its header is the later word."""
    last = request.headers.get("last-event-id") or str(after)
    if not re.fullmatch(r"[0-9]{1,19}", last):
        raise Invalid("Last-Event-ID must be the id of an update.")
    return int(last)


@get(f"{_C}/events")
async def get_events(
    request: ApiRequest,
    id: Id,
    after: Seq = 0,
    limit: Annotated[int, QueryParameter(ge=1, le=100_000)] = 10_000,
    tenant: Text = None,
) -> wire.Events:
    """The log's facts and the provider's frames. For operators."""
    return await request.api.events(request.user, await request.address(id, tenant), after, limit)


@post(f"{_C}/cancel", status_code=200)
async def cancel(
    request: ApiRequest, id: Id, data: JSONBody[wire.RunBody | None] = None, tenant: Text = None
) -> wire.Stopped:
    """Stop a run, by default the active one."""
    run = data.run if data else None
    return await request.api.cancel(request.user, await request.address(id, tenant), run)


@post(f"{_C}/retry", status_code=202)
async def retry(request: ApiRequest, id: Id, tenant: Text = None) -> wire.Accepted:
    """Start a run that goes on from where the last one failed."""
    return await request.api.retry(request.user, await request.address(id, tenant))


@post(f"{_C}/regenerate", status_code=202)
async def regenerate(
    request: ApiRequest, id: Id, data: JSONBody[wire.RunBody | None] = None, tenant: Text = None
) -> wire.Accepted:
    """Answer a run's message anew, by default the last. What followed it is superseded."""
    run = data.run if data else None
    return await request.api.regenerate(request.user, await request.address(id, tenant), run)


@get(f"{_C}/files/{{file:str}}", media_type="application/octet-stream")
async def get_file(request: ApiRequest, id: Id, file: Id, tenant: Text = None) -> Response[bytes]:
    """An image or a PDF of a message or a result."""
    address = await request.address(id, tenant)
    return file_response(*await request.api.file(request.user, address, file))


@get(f"{_C}/calls/{{call:str}}")
async def get_call(request: ApiRequest, id: Id, call: Id, tenant: Text = None) -> view.Call:
    """One card. The owner of its approval may read it too."""
    return await request.api.call(request.user, await request.address(id, tenant), call)


@post(f"{_C}/calls/{{call:str}}/decision", status_code=200)
async def decide(
    request: ApiRequest, id: Id, call: Id, data: JSONBody[wire.DecisionBody], tenant: Text = None
) -> view.Call:
    """Approve, reject or edit a call that waits for the caller."""
    return await request.api.decide(request.user, await request.address(id, tenant), call, data)


@post(f"{_C}/calls/{{call:str}}/result", status_code=200, request_max_body_size=MAX_UPLOAD_BYTES)
async def post_result(
    request: ApiRequest, id: Id, call: Id, data: JSONBody[wire.ResultBody], tenant: Text = None
) -> view.Call:
    """The outcome of a call that the caller was to run. The first one wins."""
    address = await request.address(id, tenant)
    return await request.api.post_result(request.user, address, call, data)


@post(f"{_C}/calls/{{call:str}}/resolution", status_code=200)
async def resolve(
    request: ApiRequest, id: Id, call: Id, data: JSONBody[wire.ResolutionBody], tenant: Text = None
) -> view.Call:
    """Record whether a call that may have run took effect. For operators."""
    return await request.api.resolve(request.user, await request.address(id, tenant), call, data)


@post(f"{_C}/feedback", status_code=200)
async def give_feedback(
    request: ApiRequest, id: Id, data: JSONBody[wire.FeedbackBody], tenant: Text = None
) -> wire.Noted:
    """Record that the user opened a card, or found an answer wrong. The model is not told."""
    return await request.api.give_feedback(request.user, await request.address(id, tenant), data)


@get("/conversations")
async def list_conversations(
    request: ApiRequest,
    tenant: Text = None,
    user: Text = None,
    agent: Text = None,
    status: FromQuery[RunStatus | None] = None,
    tool: Text = None,
    call_state: CallState = None,
    since: FromQuery[datetime | None] = None,
    until: FromQuery[datetime | None] = None,
    trace: Text = None,
    after: Text = None,
    limit: Limit = 100,
) -> wire.Conversations:
    """The caller's conversations, or for an operator the tenant's. Most recently active first."""
    wanted = ConversationFilter(
        tenant=tenant,
        user=user,
        agent=agent,
        status=status,
        tool=tool,
        state=call_state,
        since=since,
        until=until,
        trace=trace,
    )
    return await request.api.list_conversations(request.user, wanted, after, limit)


@get("/approvals")
async def list_approvals(
    request: ApiRequest, tenant: Text = None, after: Text = None, limit: Limit = 100
) -> wire.Approvals:
    """The calls that wait for the caller's decision, oldest first."""
    return await request.api.list_approvals(request.user, tenant, after, limit)


@get("/work")
async def list_work(
    request: ApiRequest, tenant: Text = None, after: Text = None, limit: Limit = 100
) -> wire.Calls:
    """The calls that wait for the caller to run them, oldest first."""
    return await request.api.list_work(request.user, tenant, after, limit)


@get("/calls")
async def list_calls(
    request: ApiRequest,
    tenant: Text = None,
    conversation: Text = None,
    tool: Text = None,
    call_state: CallState = None,
    unresolved: FromQuery[bool] = False,
    after: Text = None,
    limit: Limit = 100,
) -> wire.Calls:
    """The tenant's calls, oldest first. `unresolved` ones may have run. For operators."""
    wanted = CallFilter(
        tenant=tenant, conversation=conversation, tool=tool, state=call_state, unresolved=unresolved
    )
    return await request.api.list_calls(request.user, wanted, after, limit)


@get("/agents")
async def list_agents(request: ApiRequest) -> wire.Agents:
    """The agents that a message can name."""
    return request.api.agents()


def v1() -> Router:
    handlers = [
        post_message,
        get_view,
        get_updates,
        get_events,
        cancel,
        retry,
        regenerate,
        get_file,
        get_call,
        decide,
        post_result,
        resolve,
        give_feedback,
        list_conversations,
        list_approvals,
        list_work,
        list_calls,
        list_agents,
        *evidence.HANDLERS,
        *copies.HANDLERS,
        *erasure.HANDLERS,
        *frontends.HANDLERS,
    ]
    return Router(
        "/v1", route_handlers=handlers, guards=[require_bearer], security=[{"bearer": []}]
    )
