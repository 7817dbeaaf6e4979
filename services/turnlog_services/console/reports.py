"""For operators: the statistics, and the audit trail of approvals."""

from typing import get_args
from urllib.parse import urlencode

from litestar import get
from litestar.params import FromQuery
from litestar.response import Stream

from turnlog.evidence.audit import AuditEntry, Format
from turnlog.evidence.statistics import Interval
from turnlog.store.audit import AuditFilter
from turnlog.store.period import Period
from turnlog_services.console import forms, plots, session
from turnlog_services.console.pages import Page, page
from turnlog_services.console.scene import Scene
from turnlog_services.gateway.evidence import audit_file, inquiry_of
from turnlog_services.gateway.http import ApiRequest

_PREVIEW = 100


class _Plotted(Period, kw_only=True):
    interval: Interval | None = None


@get("/stats")
async def statistics(request: ApiRequest) -> Page:
    asked = forms.asked_of(request, *_Plotted.__struct_fields__)
    wanted = forms.as_filter(asked, _Plotted)
    stats = await inquiry_of(request).stats(wanted, wanted.interval)
    return await page(
        request, "stats.html", stats=stats, plots=plots, asked=asked, intervals=get_args(Interval)
    )


@get("/audit")
async def audit(request: ApiRequest) -> Page:
    asked = forms.asked_of(request, *AuditFilter.__struct_fields__)
    entries: list[AuditEntry] = []
    async for found in await inquiry_of(request).audit(forms.as_filter(asked, AuditFilter)):
        entries += found
        if len(entries) > _PREVIEW:
            break
    return await page(
        request,
        "audit.html",
        rows=[(e, Scene(e.conversation, request.user, e.tenant)) for e in entries[:_PREVIEW]],
        more=len(entries) > _PREVIEW,
        asked=asked,
        files={f: "/audit/file?" + urlencode({**asked, "format": f}) for f in get_args(Format)},
    )


@get("/audit/file")
async def audit_download(request: ApiRequest, format: FromQuery[Format] = "csv") -> Stream:
    wanted = forms.as_filter(forms.asked_of(request, *AuditFilter.__struct_fields__), AuditFilter)
    response = await audit_file(inquiry_of(request), wanted, format)
    response.headers.update(session.HEADERS)
    return response


HANDLERS = [statistics, audit, audit_download]
