"""Printing. Text from users, models and tools goes through `safe` or `one_line`."""

import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

# Controls but tab and newline, the marks that reorder or break a line, and lone surrogates.
_ACTIVE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)
_ACTIVE_IN_JSON = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def safe(text: str) -> str:
    """Text that cannot drive a terminal. A carriage return is dropped, other controls are shown."""
    return _ACTIVE.sub(lambda found: "" if found[0] == "\r" else ascii(found[0])[1:-1], text)


def one_line(text: str, limit: int | None = None) -> str:
    """Safe text with no line break, and of at most `limit` characters."""
    line = safe(text).replace("\n", "\\n").replace("\t", "\\t")
    return line if limit is None or len(line) <= limit else f"{line[: limit - 1]}…"


def note(message: str) -> None:
    """Say something on stderr, which leaves stdout to the data."""
    print(safe(message), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    """On one line. Takes whatever msgspec encodes."""
    import msgspec

    text = msgspec.json.encode(value).decode()
    print(_ACTIVE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text), flush=True)


def print_bytes(data: bytes) -> None:
    """Only a terminal gets anything but the exact bytes."""
    if sys.stdout.isatty():
        print(safe(data.decode()).removesuffix("\n"))
    else:
        sys.stdout.buffer.write(data)


def cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    return "-" if value is None else one_line(str(value))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str) -> None:
    """One line a row, never wrapped or cut, so that an id can be copied or piped."""
    from rich.cells import cell_len

    lines = [[heading.upper() for heading in headings], *([cell(v) for v in row] for row in rows)]
    if len(lines) == 1:
        note(empty)
        return
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (t + " " * (width - cell_len(t)) for t, width in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())
