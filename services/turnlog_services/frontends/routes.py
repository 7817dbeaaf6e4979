"""The front ends' routes: carry out what a post amounts to, then follow the conversation."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any

from litestar import Response, get, post
from litestar.openapi.datastructures import ResponseSpec
from litestar.params import FromQuery, JSONBody, QueryParameter
from msgspec.structs import asdict

from turnlog import wire
from turnlog.core.address import Address
from turnlog.core.conversation import Conversation
from turnlog.core.files import MAX_COUNT
from turnlog.core.runs import WhenBusy
from turnlog.errors import Conflict, Invalid
from turnlog.live.watch import Watch
from turnlog_services.frontends import posted
from turnlog_services.frontends.ag_ui import input as ag_ui
from turnlog_services.frontends.ag_ui.events import AgUiTeller
from turnlog_services.frontends.ai_sdk import input as ai_sdk
from turnlog_services.frontends.ai_sdk.chunks import AiSdkTeller
from turnlog_services.frontends.ai_sdk.messages import transcript
from turnlog_services.frontends.teller import Teller
from turnlog_services.gateway.http import MAX_UPLOAD_BYTES, SSE, ApiRequest, Id, Text
from turnlog_services.gateway.streams import EventStream

Wait = Annotated[bool, QueryParameter(description="Stay open while the run waits for others.")]
Sdk = Annotated[int, QueryParameter(ge=6, description="From 7, a retried turn is taken back.")]

_AI_SDK_HEADERS = [(b"cache-control", b"no-cache"), (b"x-vercel-ai-ui-message-stream", b"v1")]


class HistoryRequest(ApiRequest):
    async def json(self) -> Any:
        try:
            return posted.parse(await self.body())
        except ValueError as error:
            raise Invalid(f"The body is not valid: {error}.") from None


_POST: dict[str, Any] = {
    "status_code": 200,
    "media_type": SSE,
    "request_class": HistoryRequest,
    "request_max_body_size": MAX_UPLOAD_BYTES,
}


@post("/ag-ui/{agent:str}", **_POST)
async def run_ag_ui(
    request: ApiRequest,
    agent: Id,
    data: JSONBody[ag_ui.RunAgentInput],
    model: Text = None,
    when_busy: FromQuery[WhenBusy] = "queue",
    wait: Wait = False,
    tenant: Text = None,
) -> Response[str]:
    """Run the agent for an AG-UI client. The thread's id is the conversation's."""
    address, user = await request.address(data.thread_id, tenant), request.user
    async with request.api.looking(user, address, agent) as c:
        since, plan = c.head.seq, ag_ui.plan(c, user, data)
        options = {"agent": agent, "model": model, "when_busy": when_busy}
        accepted = await _carry_out(request, address, plan, data.tools or (), options)
    return _follow(
        request, address, since, accepted, lambda c: AgUiTeller(c, user, data, plan, accepted, wait)
    )


@post("/ai-sdk/{agent:str}", **_POST)
async def run_ai_sdk(
    request: ApiRequest,
    agent: Id,
    data: JSONBody[ai_sdk.ChatRequest],
    model: Text = None,
    when_busy: FromQuery[WhenBusy] = "queue",
    wait: Wait = False,
    sdk: Sdk = 6,
    tenant: Text = None,
) -> Response[str]:
    """Run the agent for an AI SDK chat. The chat's id is the conversation's."""
    address, user = await request.address(data.id, tenant), request.user
    async with request.api.looking(user, address, agent) as c:
        since, plan = c.head.seq, ai_sdk.plan(c, user, data)
        starts = plan.message or plan.regenerates is not None
        run, held = (0, []) if starts else ai_sdk.followed(c, data.subject)
        options = {"agent": agent, "model": model, "when_busy": when_busy}
        accepted = await _carry_out(request, address, plan, data.offered, options)

    def teller(c: Conversation) -> Teller:
        number = accepted.run if accepted else run
        return AiSdkTeller(c, user, number, since, held=held, can_reset=sdk >= 7, wait=wait)

    return _follow(request, address, since, accepted, teller, _AI_SDK_HEADERS)


@get(
    "/ai-sdk/{agent:str}/{id:str}/stream",
    media_type=SSE,
    responses={204: ResponseSpec(None, description="No run is active.")},
)
async def resume_ai_sdk(
    request: ApiRequest, agent: Id, id: Id, wait: Wait = False, sdk: Sdk = 6, tenant: Text = None
) -> Response[str]:
    """The active run's message, from its start."""
    address, user = await request.address(id, tenant), request.user
    async with request.api.looking(user, address, agent) as c:
        if c.active is None:
            return Response("", status_code=204)
        run, since = c.active.run, c.head.seq

    def teller(c: Conversation) -> Teller:
        return AiSdkTeller(c, user, run, since, replay=True, can_reset=sdk >= 7, wait=wait)

    return _follow(request, address, since, None, teller, _AI_SDK_HEADERS)


@get("/ai-sdk/{agent:str}/{id:str}/messages")
async def get_ai_sdk_messages(
    request: ApiRequest, agent: Id, id: Id, tenant: Text = None
) -> list[dict[str, Any]]:
    """The transcript as the SDK's `UIMessage`s. It is empty for an id that is free."""
    address = await request.address(id, tenant)
    async with request.api.looking(request.user, address, agent) as c:
        return transcript(c, id, request.user) if c.runs else []


async def _carry_out(
    request: ApiRequest,
    address: Address,
    plan: posted.Plan,
    tools: Sequence[posted.Tool],
    options: dict[str, Any],
) -> wire.Accepted | None:
    """Returns the run that the plan starts, if any."""
    api, user, body = request.api, request.user, None
    if plan.message:
        id, content = plan.message
        uploads = [
            each if isinstance(each, wire.Upload) else await api.upload_of(user, address, each)
            for each in content.files[: MAX_COUNT + 1]
        ]
        # A page lists every tool that it can run, also those that the agent declares for it.
        declared = api.app.agent(options["agent"]).tools
        offered = [
            asdict(t)
            for t in tools
            if not (t.name in declared and declared[t.name].options.external)
        ]
        fields: dict[str, Any] = {
            "id": id or None,
            "text": content.text,
            "files": uploads,
            "tools": offered,
        }
        fields |= {"replaces": plan.replaces, **options}
        body = posted.read(fields, wire.MessageBody, "The message")
    # An answer that loses a race is no error: the stream tells what became of the call.
    for call, decision in plan.decisions.items():
        with suppress(Conflict):
            await api.decide(user, address, call, decision)
    for call, result in plan.results.items():
        with suppress(Conflict):
            await api.post_result(user, address, call, result)
    if plan.regenerates is not None:
        return await api.regenerate(user, address, plan.regenerates)
    if body is None:
        return None
    return await api.post_message(user, address, body, request.headers.get("traceparent"))


def _follow(
    request: ApiRequest,
    address: Address,
    since: int,
    accepted: wire.Accepted | None,
    make: Callable[[Conversation], Teller],
    headers: Sequence[tuple[bytes, bytes]] = (),
) -> EventStream:
    teller: Teller | None = None

    def render(watch: Watch) -> bytes:
        nonlocal teller
        c = watch.replica.conversation
        teller = teller or make(c)
        return teller.tell(c, watch.take())

    return EventStream(
        request.gateway.streams,
        request.api.watch(request.user, address, since, accepted),
        request.auth.expires_at,
        until=lambda _: teller is not None and teller.over,
        render=render,
        cut=lambda why: teller.cut(why) if teller else b"",
        headers=headers,
    )


HANDLERS = [run_ag_ui, run_ai_sdk, resume_ai_sdk, get_ai_sdk_messages]
