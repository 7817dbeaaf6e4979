"""The routes that export, import and fork."""

from typing import Annotated

from litestar import Response, get, post
from litestar.handlers import HTTPRouteHandler
from litestar.params import JSONBody, QueryParameter

from turnlog import export, wire
from turnlog.core import access
from turnlog.errors import Invalid
from turnlog_services.gateway.copying import Copying
from turnlog_services.gateway.http import ApiRequest, Id, Text

MAX_IMPORT_BYTES = 256 << 20


def download(data: bytes, id: str) -> Response[bytes]:
    headers = {"content-disposition": f'attachment; filename="{id}.jsonl"'}
    return Response(data, media_type=export.MEDIA_TYPE, headers=headers)


@get("/conversations/{id:str}/export", media_type=export.MEDIA_TYPE)
async def get_export(request: ApiRequest, id: Id, tenant: Text = None) -> Response[bytes]:
    """The conversation's records, as JSON Lines. For operators."""
    address = await request.address(id, tenant)
    return download(await Copying(request.api, request.user).export(address), id)


@post("/imports", status_code=200, request_max_body_size=MAX_IMPORT_BYTES)
async def post_import(
    request: ApiRequest,
    format: Annotated[wire.HistoryFormat | None, QueryParameter(name="from")] = None,
    id: Text = None,
    user: Text = None,
    agent: Text = None,
    tenant: Text = None,
) -> wire.Copied:
    """Load the export in the body, under its own id or as `id`. For operators.

    With `from`, the body is a history of messages, which becomes a conversation of `user` (by
    default the caller) with `agent` (by default the app's first).
    """
    copying = Copying(request.api, request.user)
    # Before a body of this size is read.
    access.require_operator_role(request.user)
    if format:
        return await copying.import_history(await request.body(), format, id, tenant, user, agent)
    if user or agent:
        raise Invalid("An export names its own user and agent. Those options need `from`.")
    return await copying.import_file(await request.export(), id, tenant)


@post("/conversations/{id:str}/forks", status_code=201)
async def post_fork(
    request: ApiRequest, id: Id, data: JSONBody[wire.ForkBody], tenant: Text = None
) -> wire.Copied:
    """Try again from a turn, in a sandbox of the caller's own. For operators."""
    return await Copying(request.api, request.user).fork(await request.address(id, tenant), data)


HANDLERS: list[HTTPRouteHandler] = [get_export, post_import, post_fork]
