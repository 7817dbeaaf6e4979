"""What one caller may use of a gateway: requests, viewers and active runs."""

import asyncio
import contextlib
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from turnlog.core.events import User
from turnlog.errors import TooMany, Unavailable
from turnlog.settings import Settings
from turnlog.store import activity
from turnlog.store.database import Database

_FORGET_SECONDS = 600
# Started runs are remembered in so many batches, however high the limit is.
_BATCHES = 100


class _Batch(NamedTuple):
    """Runs of one partition. They are counted here until the last of them has been projected."""

    runs: int
    last: int


class Allowance:
    """One caller's."""

    __slots__ = ("_active", "_counting", "_of", "_started", "_starting", "at", "credit", "viewers")

    def __init__(self, of: "Allowances") -> None:
        self._of = of
        self.credit, self.at = float(of.settings.max_requests_per_second), time.monotonic()
        self.viewers = 0
        # Their sum stands in for the active runs, so nothing is counted until it reaches the limit.
        self._active = self._starting = 0
        # By partition, those of `_active` that no count has seen.
        self._started: dict[int, list[_Batch]] = {}
        self._counting: asyncio.Task[None] | None = None

    def request(self) -> None:
        """A bucket that holds one second's requests."""
        rate, now = self._of.settings.max_requests_per_second, time.monotonic()
        self.credit, self.at = min(rate, self.credit + (now - self.at) * rate), now
        if self.credit < 1:
            raise TooMany(f"You have made more than the limit of {rate} requests a second.")
        self.credit -= 1

    def require_room_to_view(self) -> None:
        if self.viewers >= (limit := self._of.settings.max_viewers):
            raise TooMany(f"You have reached the limit of {limit} open streams.")

    @contextlib.contextmanager
    def viewing(self) -> Iterator[None]:
        self.viewers += 1
        try:
            yield
        finally:
            self.viewers -= 1

    @property
    def _is_full(self) -> bool:
        return self._active + self._starting >= self._of.settings.max_active_runs

    async def require_room_to_run(self, user: User) -> None:
        if not self._is_full:
            return
        if self._counting is None or self._counting.done():
            self._counting = asyncio.create_task(self._count(user))
        await asyncio.shield(self._counting)
        if self._is_full:
            limit = self._of.settings.max_active_runs
            raise TooMany(f"You have reached the limit of {limit} active runs.")

    @contextlib.contextmanager
    def starting(self) -> Iterator[Callable[[int, int], None]]:
        """Holds a place. Call what it gives with the partition and sequence of a run's record."""
        self._starting += 1
        try:
            yield self._note
        finally:
            self._starting -= 1

    def _note(self, partition: int, seq: int) -> None:
        self._active += 1
        batches = self._started.setdefault(partition, [])
        has_room = batches and batches[-1].runs < self._of.settings.max_active_runs // _BATCHES
        runs, last = batches.pop() if has_room else (0, 0)
        batches.append(_Batch(runs + 1, max(last, seq)))

    async def _count(self, user: User) -> None:
        try:
            await self._of.projected()
            running, reached = await activity.running(self._of.database, user)
        except Unavailable:
            # Runs go on without Postgres.
            self._active, self._started = 0, {}
            return
        for partition, batches in self._started.items():
            batches[:] = [each for each in batches if each.last > reached.get(partition, 0)]
        unseen = sum(each.runs for batches in self._started.values() for each in batches)
        self._active = running + unseen


class Allowances:
    def __init__(
        self, settings: Settings, database: Database, projected: Callable[[], Awaitable[None]]
    ) -> None:
        self.settings, self.database, self.projected = settings, database, projected
        # The least recently heard first.
        self._callers = OrderedDict[tuple[str, str], Allowance]()

    def of(self, user: User) -> Allowance:
        key = user.tenant, user.subject
        if allowance := self._callers.get(key):
            self._callers.move_to_end(key)
            return allowance
        self._forget_idle()
        allowance = self._callers[key] = Allowance(self)
        return allowance

    def _forget_idle(self) -> None:
        # Two for each that comes, so that they shrink and no request pays for all.
        for _ in range(min(2, len(self._callers))):
            key, oldest = next(iter(self._callers.items()))
            if oldest.viewers:
                self._callers.move_to_end(key)
            elif time.monotonic() - oldest.at > _FORGET_SECONDS:
                del self._callers[key]
