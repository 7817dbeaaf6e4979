"""How long frames wait to be packed: not at all when the process is idle, longer as it fills.

Each record costs a publish, an echo, a write to every viewer and a pass through the projector. A
busy process therefore lets frames gather, and sends those of many turns in one write.
"""

import asyncio
import math
from collections.abc import Callable

# Long enough to pair the deltas of a usual model, and too short for a reader to notice.
MAX_HOLD_SECONDS = 0.022
# The provider chunks a second, over all turns, at which frames wait that long.
_FULL_RATE = 5_000
_WINDOW_SECONDS = 0.1
_TICK_SECONDS = 0.003


class Pacer:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._hold, self.is_holding = 0.0, False
        # Writers count here what they get from providers.
        self.chunks, self._window = 0, self._loop.time()
        self._due: dict[int, list[Callable[[], None]]] = {}

    def due_at(self) -> float:
        """When to send what begins to gather now."""
        now = self._loop.time()
        if now - self._window > _WINDOW_SECONDS:
            load = min(self.chunks / (now - self._window) / _FULL_RATE, 1)
            self._hold, self.chunks, self._window = load * MAX_HOLD_SECONDS, 0, now
            self.is_holding = self._hold >= _TICK_SECONDS
        return now + self._hold

    def schedule(self, send: Callable[[], None], at: float) -> None:
        if at < self._loop.time() + _TICK_SECONDS:
            return send()
        tick = math.ceil(at / _TICK_SECONDS)
        if tick not in self._due:
            self._due[tick] = []
            self._loop.call_at(tick * _TICK_SECONDS, self._run, tick)
        return self._due[tick].append(send)

    def _run(self, tick: int) -> None:
        for send in self._due.pop(tick):
            send()
