"""What a page's controls do. Their effects come back over the page's stream, like anyone's."""

from litestar import post
from litestar.params import FromQuery, JSONBody

from turnlog import wire
from turnlog.core.events import Decision
from turnlog.errors import Invalid
from turnlog_services.console import forms
from turnlog_services.gateway.http import MAX_UPLOAD_BYTES, ApiRequest, Id, Text

_C = "/c/{id:str}"


class DecisionForm(wire.Body):
    decision: Decision
    args: str = ""
    comment: wire.Comment = ""


@post(f"{_C}/messages", status_code=204, request_max_body_size=MAX_UPLOAD_BYTES)
async def send(
    request: ApiRequest, id: Id, data: JSONBody[wire.MessageBody], tenant: Text = None
) -> None:
    await request.api.post_message(request.user, await request.address(id, tenant), data)


@post(f"{_C}/cancel", status_code=204)
async def cancel(request: ApiRequest, id: Id, run: FromQuery[int], tenant: Text = None) -> None:
    await request.api.cancel(request.user, await request.address(id, tenant), run)


@post(f"{_C}/retry", status_code=204)
async def retry(request: ApiRequest, id: Id, tenant: Text = None) -> None:
    await request.api.retry(request.user, await request.address(id, tenant))


@post(f"{_C}/regenerate", status_code=204)
async def regenerate(request: ApiRequest, id: Id, run: FromQuery[int], tenant: Text = None) -> None:
    await request.api.regenerate(request.user, await request.address(id, tenant), run)


@post(f"{_C}/feedback", status_code=204)
async def feedback(
    request: ApiRequest, id: Id, data: JSONBody[wire.FeedbackBody], tenant: Text = None
) -> None:
    await request.api.give_feedback(request.user, await request.address(id, tenant), data)


@post(f"{_C}/calls/{{call:str}}/decision", status_code=204)
async def decide(
    request: ApiRequest, id: Id, call: Id, data: JSONBody[DecisionForm], tenant: Text = None
) -> None:
    args = None
    if data.decision == "edit":
        args = forms.as_json(data.args, "The arguments are not valid JSON")
        if not isinstance(args, dict):
            raise Invalid("The arguments must be a JSON object, in braces.")
    body = wire.DecisionBody(data.decision, args, data.comment.strip() or None)
    await request.api.decide(request.user, await request.address(id, tenant), call, body)


@post(f"{_C}/calls/{{call:str}}/resolution", status_code=204)
async def resolve(
    request: ApiRequest, id: Id, call: Id, data: JSONBody[wire.ResolutionBody], tenant: Text = None
) -> None:
    data.comment = (data.comment or "").strip() or None
    await request.api.resolve(request.user, await request.address(id, tenant), call, data)


HANDLERS = [send, cancel, retry, regenerate, feedback, decide, resolve]
