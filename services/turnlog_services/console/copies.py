"""For operators: forking, exporting and importing."""

from litestar import Response, get, post
from litestar.params import FromQuery, JSONBody

from turnlog import wire
from turnlog.core import access
from turnlog.errors import Invalid
from turnlog_services.console import forms, session
from turnlog_services.console.pages import Page, page, tab, transcript_of
from turnlog_services.console.scene import Scene
from turnlog_services.gateway.copies import MAX_IMPORT_BYTES, download
from turnlog_services.gateway.copying import Copying
from turnlog_services.gateway.http import ApiRequest, Id, Text

_C = "/c/{id:str}"


class ForkForm(wire.Body):
    turn: int
    model: str = ""
    instructions: str = ""
    # The call whose result is changed, and that result as JSON.
    call: str = ""
    result: str = ""
    live: bool = False


def _copying(request: ApiRequest) -> Copying:
    return Copying(request.api, request.user)


def _go_to(request: ApiRequest, copy: wire.Copied) -> Response[None]:
    return Response(None, headers={"location": Scene(copy.id, request.user, copy.tenant).url()})


@get(f"{_C}/fork")
async def fork_form(
    request: ApiRequest, id: Id, turn: FromQuery[int | None] = None, tenant: Text = None
) -> Page:
    transcript = await transcript_of(request, id, tenant, operators_only=True)
    models = {model for agent in request.api.agents().agents for model in agent.models}
    return await tab(request, "fork.html", transcript, chosen=turn, models=sorted(models))


@post(f"{_C}/forks", status_code=204)
async def fork(
    request: ApiRequest, id: Id, data: JSONBody[ForkForm], tenant: Text = None
) -> Response[None]:
    body = wire.ForkBody(data.turn, model=data.model.strip() or None, live=data.live)
    body.instructions = data.instructions if data.instructions.strip() else None
    if data.call:
        body.results = {data.call: forms.as_json(data.result, "The result is not valid JSON")}
    elif data.result.strip():
        raise Invalid("Choose the call that is to have this result.")
    return _go_to(request, await _copying(request).fork(await request.address(id, tenant), body))


@get(f"{_C}/export")
async def export(request: ApiRequest, id: Id, tenant: Text = None) -> Response[bytes]:
    response = download(await _copying(request).export(await request.address(id, tenant)), id)
    response.headers.update(session.HEADERS)
    return response


@get("/import")
async def import_form(request: ApiRequest) -> Page:
    access.require_operator_role(request.user)
    return await page(request, "import.html", limit=MAX_IMPORT_BYTES)


@post("/imports", status_code=204, request_max_body_size=MAX_IMPORT_BYTES)
async def import_file(request: ApiRequest) -> Response[None]:
    copying, asked = _copying(request), forms.asked_of(request, "as", "tenant")
    # Before a body of this size is read.
    access.require_operator_role(request.user)
    data = await request.export()
    return _go_to(request, await copying.import_file(data, asked.get("as"), asked.get("tenant")))


HANDLERS = [fork_form, fork, export, import_form, import_file]
