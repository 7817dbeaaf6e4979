"""A server's result as a tool's result."""

import contextlib
from base64 import b64decode
from typing import Any

from mcp import types

from turnlog.attachment import Attachment
from turnlog.core import files, jsontext
from turnlog.errors import Refusal, ToolError

_MAX_ERROR = 16_000


def tool_error(message: str) -> ToolError:
    return ToolError(message[:_MAX_ERROR])


def value_of(result: types.CallToolResult) -> Any:
    """One part is the result itself, and several are a list. Structured content comes first."""
    structured, content = result.structured_content, result.content
    if result.is_error:
        texts = [part.text for part in content if isinstance(part, types.TextContent)]
        raise tool_error("\n".join(texts) or ("" if structured is None else _json(structured)))
    parts: list[Any] = [] if structured is None else [structured]
    repeats = set() if structured is None else _forms(structured)
    room = files.MAX_COUNT
    for part in content:
        if not (repeats and isinstance(part, types.TextContent) and _is_in(part.text, repeats)):
            parts.append(_part(part, room))
            room -= isinstance(parts[-1], Attachment)
    return parts[0] if len(parts) == 1 else parts or None


def _json(value: Any) -> str:
    return jsontext.dumps(jsontext.clean(value))


def _forms(structured: Any) -> set[str]:
    """For older clients, servers repeat it as text: whole, or its fields, or their items."""
    fields = list(structured.values()) if isinstance(structured, dict) else [structured]
    items = (item for field in fields if isinstance(field, list) for item in field)
    return set(map(_json, (structured, *fields, *items)))


def _is_in(text: str, forms: set[str]) -> bool:
    with contextlib.suppress(ValueError):
        return _json(text) in forms or _json(jsontext.loads(text)) in forms
    return False


def _part(part: types.ContentBlock, room: int) -> Any:
    if isinstance(part, types.TextContent):
        return part.text
    if isinstance(part, types.ResourceLink):
        return part.model_dump(include={"uri", "name", "description"}, exclude_none=True)
    if not isinstance(part, types.EmbeddedResource):
        return _file(part.data, None, part.mime_type, room)
    resource = part.resource
    if isinstance(resource, types.TextResourceContents):
        return {"uri": resource.uri, "text": resource.text}
    return _file(resource.blob, resource.uri.rpartition("/")[2], resource.mime_type, room)


def _file(data: str, name: str | None, media_type: str | None, room: int) -> Any:
    """The tool has run, so a file that cannot be kept does not cost the rest of its result."""
    why = f"A result can have {files.MAX_COUNT} files."
    try:
        if room:
            return Attachment(b64decode(data), name)
    except Refusal as error:
        why = str(error)
    except ValueError:
        why = "It is not valid base64."
    return {"file_left_out": why, "media_type": media_type}
