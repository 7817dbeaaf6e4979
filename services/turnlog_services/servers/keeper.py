"""Runs one program and stops it when turnlog asks or dies, even by `kill -9`.

This file is run as a script, without site packages, so that it starts in milliseconds:
`keeper.py PARENT_PID ACCOUNT DESCRIPTORS PROGRAM...`. It prints the program's pid, sends the
program's output to stderr, and exits when the program does.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import threading
import time

GRACE_SECONDS = 20
PR_SET_PDEATHSIG = 1


def die_with_keeper() -> None:
    """Covers the keeper being killed along with turnlog, as by a kill of every Python."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def stop_when_released(parent: int, program: int) -> None:
    # A fork of turnlog can hold the pipe open after its death, so watch the parent as well.
    while os.getppid() == parent and not select.select([0], [], [], 0.2)[0]:
        pass
    with contextlib.suppress(ProcessLookupError):
        os.killpg(program, signal.SIGINT)
        os.killpg(program, signal.SIGCONT)
        time.sleep(GRACE_SECONDS)
        os.killpg(program, signal.SIGKILL)


def main(parent: str, account: str, descriptors: str, *command: str) -> int:
    uid, gid = map(int, account.split(":")) if account else (None, None)
    # An ignored SIGINT, as in a background job, would be inherited by the program.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        program = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            pass_fds=[int(descriptor) for descriptor in descriptors.split()],
            user=uid,
            group=gid,
            extra_groups=[] if account else None,
            process_group=0,
            preexec_fn=die_with_keeper,
        )
    except OSError as error:
        print(error, file=sys.stderr)
        return 127
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: program.send_signal(signal.SIGINT))
    watch = (int(parent), program.pid)
    threading.Thread(target=stop_when_released, args=watch, daemon=True).start()
    with contextlib.suppress(BrokenPipeError):
        os.write(1, b"%d\n" % program.pid)
    return program.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
