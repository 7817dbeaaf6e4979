"""The routes with which an operator finds out why an answer was wrong."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any

from litestar import Response, get
from litestar.handlers import HTTPRouteHandler
from litestar.openapi.datastructures import ResponseSpec
from litestar.params import FromPath, FromQuery
from litestar.response import Stream

from turnlog.evidence import audit
from turnlog.evidence.diff import Diff
from turnlog.evidence.explanation import Explanation
from turnlog.evidence.statistics import Interval, Stats
from turnlog.evidence.steps import CallExplanation
from turnlog.store.audit import AuditFilter
from turnlog.store.period import Period
from turnlog_services.gateway.http import ApiRequest, Id, Text
from turnlog_services.gateway.inquiry import Inquiry

Time = FromQuery[datetime | None]

_C = "/conversations/{id:str}"
_JSON = "application/json"
_BODY = ResponseSpec(dict[str, Any], description="The request.", generate_examples=False)
_ENTRIES = ResponseSpec(list[audit.AuditEntry], description="Approvals.", generate_examples=False)


def inquiry_of(request: ApiRequest) -> Inquiry:
    return Inquiry(request.api, request.user)


@get(f"{_C}/explanation")
async def explain(request: ApiRequest, id: Id, tenant: Text = None) -> Explanation:
    """What backs the identifiers, amounts and dates in each answer. For operators."""
    return await inquiry_of(request).explain(await request.address(id, tenant))


@get(f"{_C}/calls/{{call:str}}/explanation")
async def explain_call(
    request: ApiRequest, id: Id, call: Id, tenant: Text = None
) -> CallExplanation:
    """Each state of a call, with its event, its writer and the time between. For operators."""
    return await inquiry_of(request).explain_call(await request.address(id, tenant), call)


@get(f"{_C}/turns/{{turn:int}}/request", responses={200: _BODY})
async def get_request(
    request: ApiRequest, id: Id, turn: FromPath[int], tenant: Text = None
) -> Response[bytes]:
    """The body that the provider was sent for a turn, byte for byte. For operators."""
    body = await inquiry_of(request).request(await request.address(id, tenant), turn)
    return Response(body, media_type=_JSON)


@get(f"{_C}/diff/{{other:str}}")
async def get_diff(request: ApiRequest, id: Id, other: Id, tenant: Text = None) -> Diff:
    """How two conversations differ. For operators."""
    addresses = await request.address(id, tenant), await request.address(other, tenant)
    return await inquiry_of(request).diff(*addresses)


@get("/stats")
async def get_stats(
    request: ApiRequest,
    since: Time = None,
    until: Time = None,
    interval: FromQuery[Interval | None] = None,
    tenant: Text = None,
) -> Stats:
    """Figures for each tool and model, and how often cards are opened. For operators."""
    return await inquiry_of(request).stats(
        Period(tenant=tenant, since=since, until=until), interval
    )


@get("/audit", responses={200: _ENTRIES})
async def get_audit(
    request: ApiRequest,
    since: Time = None,
    until: Time = None,
    tool: Text = None,
    person: Text = None,
    format: FromQuery[audit.Format] = "json",
    tenant: Text = None,
) -> Stream:
    """Every approval that was asked for, and what became of it. For operators."""
    wanted = AuditFilter(tenant=tenant, since=since, until=until, tool=tool, person=person)
    return await audit_file(inquiry_of(request), wanted, format)


async def audit_file(inquiry: Inquiry, wanted: AuditFilter, format: audit.Format) -> Stream:
    chunks = audit.encode(await inquiry.audit(wanted), format)
    # Read before the status goes out, so that a refusal or an outage is answered as one.
    first = await anext(chunks)

    async def whole() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    return Stream(
        whole(),
        media_type="text/csv" if format == "csv" else _JSON,
        headers={"content-disposition": f'attachment; filename="approvals.{format}"'},
    )


HANDLERS: list[HTTPRouteHandler] = [
    explain,
    explain_call,
    get_request,
    get_diff,
    get_stats,
    get_audit,
]
