"""Reading a file that the user names."""

import sys
from pathlib import Path

from turnlog.errors import TurnlogError


def read_file(name: str) -> bytes:
    """`-` is standard input."""
    try:
        return sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise TurnlogError(f"Cannot read {name}: {error.strerror}.") from None
