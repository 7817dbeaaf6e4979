"""Reads a provider's stream from a file, as people save one."""

import re
from codecs import BOM_UTF8

import msgspec

from turnlog.core import frames
from turnlog.core.events import Format
from turnlog.errors import TurnlogError
from turnlog.providers import sse
from turnlog.providers.failures import classify
from turnlog.providers.values import Garbled, Json, mapping, string

_HTTP_HEAD = re.compile(rb"HTTP/[\d.]+ \d{3}.*?(\n\n\s*|\Z)", re.DOTALL)
_FIELD = re.compile(rb"(data|event|id|retry|error)?:")


def read_capture(data: bytes) -> tuple[Format, bytes]:
    """The format of `curl -N` or `curl -i` output, or of one JSON event a line, and its SSE."""
    text = b"\n".join(data.removeprefix(BOM_UTF8).strip().splitlines())
    start = 0
    while head := _HTTP_HEAD.match(text, start):
        start = head.end()
    body = text[start:]
    if not body:
        raise TurnlogError("The capture is empty: it holds no events.")
    if whole := _event(body):
        # One JSON value, which may be spread over lines.
        _refuse_unstreamed(whole)
    stream = _reframe(_lines(body))
    error = None
    for frame in frames.split(stream):
        event = _event(sse.fields(frame)[1])
        if format := _format_of(event):
            return format, stream
        error = error or event.get("error")
    if error:
        raise _only_error(error)
    raise TurnlogError(
        "The capture holds no event of Anthropic Messages, OpenAI Responses or Chat Completions. "
        "Save the stream as UTF-8, with `curl -N` or as one JSON event a line."
    )


def _lines(body: bytes) -> list[bytes]:
    """A JSON array of events gives one line for each."""
    try:
        events = msgspec.json.decode(body, type=list[msgspec.Raw])
    except (ValueError, RecursionError):
        return body.split(b"\n")
    return [bytes(event).replace(b"\n", b"") for event in events]


def _reframe(lines: list[bytes]) -> bytes:
    """One frame for each whole value, whether blank lines were lost or added."""
    out: list[bytes] = []
    data: list[bytes] = []
    for line in map(bytes.lstrip, lines):
        if not line:
            continue
        if not _FIELD.match(line):
            damaged = out and b'"' in line
            if not (damaged or line.startswith((b"{", sse.DONE))):
                continue  # Not the provider's: a prompt, or curl's progress meter.
            line = b"data: " + line
        field, _, value = line.partition(b":")
        if data and (field == b"event" or (field == b"data" and _is_whole(data))):
            out.append(b"")
            data = []
        out.append(line)
        if field == b"data":
            data.append(value.strip())
    return b"\n".join(out) + b"\n\n"


def _is_whole(data: list[bytes]) -> bool:
    last = data[-1]
    return last == sse.DONE or (last.endswith(b"}") and bool(_event(b"\n".join(data))))


def _event(data: bytes) -> Json:
    try:
        return mapping(sse.parse(data))
    except Garbled:
        return {}


def _format_of(event: Json) -> Format | None:
    type = string(event.get("type"))
    if type.startswith("response."):
        return "openai"
    if type.startswith(("message_", "content_block_")):
        return "anthropic"
    return "openai-chat" if "choices" in event else None


def _refuse_unstreamed(value: Json) -> None:
    if value.get("error") and not _format_of(value):
        raise _only_error(value["error"])
    if value.get("type") == "message" or value.get("object") in ("response", "chat.completion"):
        raise TurnlogError('The capture is a whole response. Request a stream: "stream": true.')


def _only_error(error: object) -> TurnlogError:
    return TurnlogError(f"The capture holds only the provider's error: {classify(error).detail!r}")
