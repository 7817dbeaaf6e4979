"""The fields of one server-sent event, and the JSON in it."""

import json
from codecs import BOM_UTF8
from typing import Any

import msgspec

from turnlog.providers.values import Garbled

DONE = b"[DONE]"
_decode = msgspec.json.Decoder().decode


def fields(frame: bytes) -> tuple[bytes, bytes]:
    """A frame's event name and its data."""
    name, data = b"", []
    frame = frame.removeprefix(BOM_UTF8).strip()
    if frame.startswith(b"{"):
        # Some servers answer 200 with a bare JSON error.
        return name, frame
    for line in frame.splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value)
        elif field == b"event":
            name = value.strip()
        elif field == b"error":
            # llama.cpp has reported errors in a field of this name.
            name = field
            data.append(value)
    return name, b"\n".join(data).strip()


def parse(data: bytes) -> Any:
    """The value of `data`. Its texts may hold lone surrogates, for the next delta to complete."""
    try:
        try:
            return _decode(data)
        except ValueError:
            return json.loads(data.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError) as error:
        raise Garbled(f"a frame is not JSON: {error}") from None
