"""The bodies of the HTTP API, besides the view. The gateway and the client share them."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct

from turnlog.core import files, view
from turnlog.core.events import Decision, FrontTool, Origin
from turnlog.core.feed import Event
from turnlog.core.items import RunStatus
from turnlog.core.runs import WhenBusy

Comment = Annotated[str, Meta(max_length=10_000)]

# The formats of the message histories that can be imported.
HistoryFormat = Literal["anthropic", "openai-chat"]

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def traceparent_of(header: str) -> str | None:
    return header if _TRACEPARENT.fullmatch(header) else None


class Body(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A misspelt field is refused: ignoring `arg` for `args` would run the wrong call."""


class Upload(Body):
    """An image or a PDF. In JSON, `data` is base64."""

    data: bytes
    name: str | None = None


Uploads = Annotated[list[Upload], Meta(max_length=files.MAX_COUNT)]


class MessageBody(Body):
    """`tools` are run by the sender. `replaces` is the run whose message this one edits."""

    agent: str
    text: Annotated[str, Meta(max_length=8 << 20)]
    id: Annotated[str, Meta(min_length=1, max_length=256)] | None = None
    model: str | None = None
    when_busy: WhenBusy = "queue"
    files: Uploads = []
    tools: Annotated[list[FrontTool], Meta(max_length=128)] = []
    replaces: int | None = None


class RunBody(Body):
    run: int | None = None


class ResultBody(Body):
    """Either `result`, which may be null and may have `files`, or `error`."""

    result: Any = UNSET
    error: Annotated[str, Meta(min_length=1)] | None = None
    files: Uploads = []


class DecisionBody(Body):
    decision: Decision
    args: dict[str, Any] | None = None
    comment: Comment | None = None


class ResolutionBody(Body):
    ran: bool
    comment: Comment | None = None


class FeedbackBody(Body):
    kind: Literal["expanded", "wrong"]
    call: str | None = None
    run: int | None = None


class ForkBody(Body):
    """`results` replaces the results of calls, by their ids. `live` lets tools have effects."""

    turn: int
    id: str | None = None
    model: str | None = None
    instructions: str | None = None
    results: dict[str, Any] = {}
    live: bool = False


class Copied(Struct):
    """A fork or an import. `created` is false if that very file was there already."""

    tenant: str
    id: str
    created: bool


class Accepted(Struct):
    """A run, and the record that asked for it."""

    run: int
    seq: int


class Stopped(Struct):
    """The run that was meant, if there was one. It is `running` while a tool has its grace."""

    run: int | None
    status: RunStatus | None
    seq: int


class Noted(Struct):
    seq: int


class AgentEntry(Struct):
    name: str
    models: list[str]
    tools: list[str]


class Agents(Struct):
    agents: list[AgentEntry]


class ConversationEntry(Struct):
    tenant: str
    id: str
    user: str | None
    agent: str | None
    status: RunStatus | None
    # The start of its first message.
    title: str | None
    created_at: datetime
    updated_at: datetime
    seq: int
    # Why the projector cannot fold it, for operators.
    set_aside: str | None
    origin: Origin | None


class CallEntry(view.Call, tag="call"):
    """A card outside its conversation."""

    tenant: str
    conversation: str
    agent: str
    user: str


class Conversations(Struct):
    """Each page has `next`: pass it as `after` for the following one. It is null on the last."""

    conversations: list[ConversationEntry]
    next: str | None


class Approvals(Struct):
    approvals: list[CallEntry]
    next: str | None


class Calls(Struct):
    calls: list[CallEntry]
    next: str | None


class Events(Struct):
    events: list[Event]
    next: int | None


class Problem(Struct):
    """An error, as `application/problem+json`."""

    status: int
    title: str
    detail: str
