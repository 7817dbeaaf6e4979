"""Runs a stdio server, and ends it and its children when turnlog dies, even by `kill -9`.

This file is run as a script, and leads a new process group: `guard.py PARENT_PID PROGRAM...`.
Closing a server's input is not enough, since one that is busy does not read it.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

# Starts the line on stderr that says how the program ended.
LAST_WORD = "turnlog: "
_GRACE_SECONDS = 2


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(0, signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def _run(parent: str, *command: str) -> str:
    # A handler, since ignoring the signal would be inherited.
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        program = subprocess.Popen(command)
    except OSError as error:
        return f"its program {os.path.basename(command[0])!r} cannot be run ({error.strerror})"
    threading.Thread(target=_end_with, args=[int(parent)], daemon=True).start()
    status = program.wait()
    return f"it exited with status {status}" if status >= 0 else f"signal {-status} killed it"


if __name__ == "__main__":
    ending = _run(*sys.argv[1:])
    with contextlib.suppress(OSError):
        os.write(2, f"\n{LAST_WORD}{ending}\n".encode(errors="replace"))
    os.killpg(0, signal.SIGKILL)
