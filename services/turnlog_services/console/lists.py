"""The list of conversations, and the inbox."""

import secrets
import time
from typing import NamedTuple, get_args
from urllib.parse import urlencode

from litestar import Response, get

from turnlog import wire
from turnlog.core.items import RunStatus
from turnlog.core.lifecycle import State
from turnlog.store import search
from turnlog.store.queries import ConversationFilter
from turnlog_services.console import forms, session
from turnlog_services.console.pages import Page, page
from turnlog_services.console.scene import Scene
from turnlog_services.gateway.http import ApiRequest, Text

_PAGE = 50
# A search reads this many conversations at a time, and starts no batch after this long.
_BATCH, _SEARCH_SECONDS = 2500, 0.2


class Found(NamedTuple):
    conversations: list[wire.ConversationEntry]
    next: str | None
    # The words around each match, by tenant and id.
    excerpts: dict[tuple[str, str], str]
    # The search ran out of time before it had a page.
    unfinished: bool = False


async def _search(
    request: ApiRequest, wanted: ConversationFilter, text: str, after: str | None
) -> Found:
    """Look through what the viewer's list holds, newest first."""
    api, deadline = request.api, time.monotonic() + _SEARCH_SECONDS
    while True:
        batch = await api.list_conversations(request.user, wanted, after, _BATCH)
        excerpts = await search.excerpts(api.database, batch.conversations, text)
        hits = [n for n, c in enumerate(batch.conversations) if (c.tenant, c.id) in excerpts]
        if len(hits) > _PAGE:
            batch = await api.list_conversations(request.user, wanted, after, hits[_PAGE])
        matches = [c for c in batch.conversations if (c.tenant, c.id) in excerpts]
        after = batch.next
        if matches or after is None or time.monotonic() > deadline:
            return Found(matches, after, excerpts, after is not None and len(matches) < _PAGE)


@get("/")
async def conversations(request: ApiRequest, after: Text = None) -> Page:
    asked = forms.asked_of(request, "q", *ConversationFilter.__struct_fields__)
    wanted = forms.as_filter(asked, ConversationFilter)
    if "q" in asked:
        found = await _search(request, wanted, asked["q"], after)
    else:
        listed = await request.api.list_conversations(request.user, wanted, after, _PAGE)
        found = Found(listed.conversations, listed.next, {})
    return await page(
        request,
        "conversations.html",
        found=found,
        rows=[
            (entry, Scene(entry.id, request.user, entry.tenant)) for entry in found.conversations
        ],
        asked=asked,
        older=found.next and "/?" + urlencode({**asked, "after": found.next}),
        agents=request.api.agents().agents,
        statuses=get_args(RunStatus),
        states=get_args(State),
        fresh=Scene(secrets.token_hex(6), request.user),
    )


@get("/inbox")
async def inbox(request: ApiRequest, after: Text = None) -> Page:
    waiting = await request.api.list_approvals(request.user, None, after, _PAGE)

    def scene(call: wire.CallEntry) -> Scene:
        user, owned = request.user, frozenset([call.id])
        mine = (call.user, call.tenant) == (user.subject, user.tenant)
        return Scene(call.conversation, user, call.tenant, mine, live=True, owned=owned)

    return await page(
        request,
        "inbox.html",
        entries=[(call, scene(call)) for call in waiting.approvals],
        newer=waiting.next and "/inbox?" + urlencode({"after": waiting.next}),
    )


@get("/inbox/count")
async def inbox_count(request: ApiRequest) -> Response[str]:
    waiting = await request.api.list_approvals(request.user, None, None, _PAGE)
    count = f"{len(waiting.approvals) or ''}{'+' if waiting.next else ''}"
    return Response(count, media_type="text/plain", headers=session.HEADERS)


HANDLERS = [conversations, inbox, inbox_count]
