"""What a front end posts, and the little of it that counts. The log is the history."""

import re
from base64 import b64decode
from codecs import BOM_UTF8
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Raw, Struct

from turnlog import wire
from turnlog.core import access, jsontext
from turnlog.core.conversation import Conversation
from turnlog.core.events import File, User
from turnlog.core.items import Call, Run
from turnlog.errors import Invalid

T = TypeVar("T")

# What a call waits for from the caller.
Task = Literal["decide", "run"]

_UNNAMED = re.compile(r"turnlog-message-([0-9]{1,9})")
_KEPT = re.compile(r"/v1/conversations/[\w-]+/files/([0-9a-f]{64})")


class Message(Struct, gc=False, rename="camel"):
    """A message of either protocol. Its content stays unparsed until it is needed."""

    role: str
    id: str = ""
    content: Raw = msgspec.field(default_factory=lambda: Raw(b"null"))
    parts: Raw = msgspec.field(default_factory=lambda: Raw(b"null"))
    tool_call_id: str | None = None
    error: str | None = None


class Tool(Struct):
    name: str = ""
    description: str = ""
    parameters: dict[str, Any] = {}


class Content(Struct):
    """Each file is an upload, or the id of one that the conversation has."""

    text: str
    files: list[wire.Upload | str] = []


class Plan(Struct):
    """The commands that a post amounts to. With none, it is a reconnect."""

    decisions: dict[str, wire.DecisionBody] = {}
    results: dict[str, wire.ResultBody] = {}
    message: tuple[str, Content] | None = None
    # The run whose message this one edits, and the run to answer anew.
    replaces: int | None = None
    regenerates: int | None = None


_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_messages = msgspec.json.Decoder(list[Message]).decode


def parse(body: bytes) -> dict[str, Any]:
    """A body's fields. Raises ValueError with the cause."""
    body = body.removeprefix(BOM_UTF8)
    try:
        return _parse(body)
    except (msgspec.DecodeError, RecursionError) as error:
        if isinstance(error, msgspec.ValidationError):
            raise
        # A page that cuts a text can leave half a surrogate pair, which only `loads` takes.
        return _parse(msgspec.json.encode(jsontext.loads(body)))


def _parse(body: bytes) -> dict[str, Any]:
    return {
        name: _messages(raw) if name == "messages" else jsontext.loads(bytes(raw))
        for name, raw in _fields(body).items()
        if name not in ("state", "context")
    }


def read(value: Any, type: type[T], what: str) -> T:
    try:
        plain = jsontext.loads(bytes(value)) if isinstance(value, Raw) else value
        return msgspec.convert(plain, type)
    except ValueError as error:
        raise Invalid(f"{what} is not valid: {error}.") from None


def upload(base64: str, name: str | None) -> wire.Upload:
    try:
        return wire.Upload(b64decode("".join(base64.split()), validate=True), name)
    except ValueError:
        raise Invalid("A file's data is not valid base64.") from None


def file_at(url: str, name: str | None) -> wire.Upload | str:
    """Nothing is fetched: the gateway can reach hosts that its callers must not."""
    if kept := _KEPT.fullmatch(url):
        return kept[1]
    head, _, data = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise Invalid("Send a file as base64 or in a base64 `data:` URL. No other URL is fetched.")
    return upload(data, name)


def url_of(conversation: str, file: File) -> str:
    return f"/v1/conversations/{conversation}/files/{file.id}"


def task(c: Conversation, call: Call, user: User) -> Task | None:
    if call.state == "awaiting_approval" and access.owns(c, call, user):
        return "decide"
    return "run" if call.state == "queued" and access.runs(c, call, user) else None


def tasks(c: Conversation, user: User) -> dict[str, Task]:
    """The calls that wait for this user. Only these can be answered."""
    return {call.id: found for call in c.open_calls if (found := task(c, call, user))}


def last_of(messages: Sequence[Message], role: str) -> Message:
    for message in reversed(messages):
        if message.role == role:
            return message
    raise Invalid(f"There is no message with the role {role!r}.")


def message_id(run: Run) -> str:
    return run.message_id or f"turnlog-message-{run.run}"


def run_of_message(c: Conversation, id: str) -> Run | None:
    if id not in c.messages and (unnamed := _UNNAMED.fullmatch(id)):
        number = int(unnamed[1])
        return c.runs[number] if number < len(c.runs) and c.runs[number].retry_of is None else None
    return c.messages.get(id)


def queued(c: Conversation) -> list[Run]:
    """The runs whose messages have no turn yet."""
    return [run for run in c.queue if run.retry_of is None]


def latest(c: Conversation) -> int:
    """The run that will be the last to end."""
    return next((run.run for run in reversed(c.runs) if run.started_at or not run.ended_at), 0)
