"""What a process and its descendants have used."""

import time
from contextlib import suppress
from pathlib import Path

import psutil


def family(pid: int) -> list[psutil.Process]:
    leader = psutil.Process(pid)
    return [leader, *leader.children(recursive=True)]


def cpu_seconds(pid: int) -> float:
    """All threads and children, those that have exited too."""
    total = 0.0
    for process in family(pid):
        with suppress(OSError, psutil.NoSuchProcess):
            times = process.cpu_times()
            # The id of that process's CPU clock, which counts nanoseconds and not 10 ms ticks.
            own = time.clock_gettime(~process.pid << 3 | 2)
            total += own + times.children_user + times.children_system
    return total


def rss_bytes(pid: int, *, peak: bool = False) -> int:
    field, total = "VmHWM:" if peak else "VmRSS:", 0
    for process in family(pid):
        with suppress(OSError, IndexError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            total += int(status.partition(field)[2].split()[0]) * 1024
    return total
