"""Locks and secret files."""

import fcntl
import os
import time
from pathlib import Path
from typing import IO


def lock(path: Path, *, patience: float) -> IO[bytes] | None:
    """Lock a file, or give up after `patience` seconds.

    The lock lasts until the file is closed here and in every process that inherited it.
    """
    deadline = time.monotonic() + patience
    file = path.open("ab")
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                file.close()
                return None
            time.sleep(0.01)
        else:
            return file


def write_secret(path: Path, content: bytes) -> None:
    """Replace a file in one step with one that only its owner can read."""
    draft = path.with_name(f"{path.name}.new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
