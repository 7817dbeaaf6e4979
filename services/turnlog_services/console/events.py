"""For operators: the log beside the transcript, as of any record."""

from bisect import bisect_right
from typing import Annotated

from litestar import Response, get
from litestar.params import FromPath, PathParameter

from turnlog.core import access
from turnlog.errors import NotFound
from turnlog_services.console import session
from turnlog_services.console.pages import Page, tab
from turnlog_services.console.scene import Scene
from turnlog_services.console.transcript import Transcript
from turnlog_services.console.wording import pretty
from turnlog_services.gateway.http import ApiRequest, Id, Text
from turnlog_services.gateway.routes import At

# The records that are listed on each side of the chosen one.
_AROUND = 25

Record = Annotated[int, PathParameter(ge=1, le=2**63 - 2)]


@get("/c/{id:str}/events")
async def events(request: ApiRequest, id: Id, at: At = None, tenant: Text = None) -> Page:
    api, user, address = request.api, request.user, await request.address(id, tenant)
    async with api.reading(user, address) as (replica, _):
        access.require_operator(replica.conversation, user)
        scene = Scene(id, user, address.tenant, timings=True).within(replica.conversation)
        # A partition numbers the records of all its conversations, so these have gaps.
        seqs = [record.seq for record in await replica.log.read()]
    position = len(seqs) - 1 if at is None else max(bisect_right(seqs, at) - 1, 0)
    shown = await api.read(user, address, seqs[position])

    def before(position: int) -> int:
        return seqs[max(position, 0)] - 1

    # From the chosen record on first, so that it is listed however large its neighbours are.
    following = (await api.events(user, address, before(position), 4 * _AROUND)).events
    earlier = (await api.events(user, address, before(position - _AROUND), 40 * _AROUND)).events
    return await tab(
        request,
        "events.html",
        Transcript(shown, scene),
        seqs=seqs,
        position=position,
        events=[event for event in earlier if event.seq < seqs[position]] + following,
    )


@get("/c/{id:str}/events/{seq:int}/{offset:int}")
async def event(
    request: ApiRequest, id: Id, seq: Record, offset: FromPath[int], tenant: Text = None
) -> Response[str]:
    """The whole of an event that is too long for the list."""
    listed = await request.api.events(request.user, await request.address(id, tenant), seq - 1, 1)
    for each in listed.events:
        if (each.seq, each.offset) == (seq, offset):
            return Response(pretty(each.data), media_type="text/plain", headers=session.HEADERS)
    raise NotFound(f"This conversation has no event {seq}.{offset}.")


HANDLERS = [events, event]
