"""Cutting a server-sent event stream into frames, without changing or losing a byte."""

import re

_FRAME_END = re.compile(rb"(\n\r?\n|\r\r\n?)")
# As a number: `in` first tries bytes as one, and makes an error of it, every time.
_CR = ord("\r")


def split(data: bytes) -> list[bytes]:
    """The frames of `data`, each with its blank line. They join to `data` again."""
    if _CR in data:
        *parts, rest = _FRAME_END.split(data)
        frames = [body + end for body, end in zip(parts[::2], parts[1::2], strict=True)]
    else:
        *parts, rest = data.split(b"\n\n")
        frames = [body + b"\n\n" for body in parts]
    return [*frames, rest] if rest else frames


class Splitter:
    """Takes a stream in arbitrary pieces and gives it back cut between frames."""

    __slots__ = ("rest",)

    def __init__(self) -> None:
        self.rest = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """The whole frames that `chunk` completes. What follows them waits in `rest`."""
        if not self.rest and chunk.endswith(b"\n\n"):
            return chunk
        start = max(len(self.rest) - 2, 0)
        self.rest += chunk
        found = ((self.rest.rfind(end, start), len(end)) for end in (b"\n\n", b"\n\r\n", b"\r\r"))
        cut = max((position + size for position, size in found if position >= 0), default=0)
        whole = bytes(self.rest[:cut])
        del self.rest[:cut]
        return whole
