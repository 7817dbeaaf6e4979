"""Finding the work that a cluster's consumer has skipped.

On NATS 2.10, a consumer's leader that steps down and is elected again never delivers what it was
about to. So after an election a worker reads the recent log itself. Work that did come is found to
be done, or held.
"""

import contextlib
import time
from collections.abc import Callable

from turnlog.errors import Unavailable
from turnlog.log import streams
from turnlog.log.cursor import Cursor, Message
from turnlog.log.log import Log


class Skipped:
    def __init__(self, log: Log, delay: float, take: Callable[[int, Message], None]) -> None:
        self._log, self._delay, self._take = log, delay, take
        # Per partition, the furthest delivery, and from where and when to look again.
        self.seen = [0] * log.partitions
        self._doubts: dict[int, tuple[int, float]] = {}
        # Per partition, the sequences of found work that has to wait, and until when.
        self._owed: list[dict[int, float]] = [{} for _ in range(log.partitions)]

    def doubt(self, partition: int, after: int) -> None:
        earlier, due = self._doubts.get(partition, (after, time.monotonic() + self._delay))
        self._doubts[partition] = min(earlier, after), due

    def owe(self, partition: int, seq: int) -> None:
        """No consumer will bring it again."""
        self._owed[partition][seq] = time.monotonic() + self._delay

    async def look(self, partition: int) -> None:
        with contextlib.suppress(Unavailable):
            await self._take_owed(partition)
        if partition in self._doubts and time.monotonic() > self._doubts[partition][1]:
            after, _ = self._doubts.pop(partition)
            try:
                await self._take_after(partition, after)
            except Unavailable:
                self.doubt(partition, after)

    async def _take_owed(self, partition: int) -> None:
        owed, now = self._owed[partition], time.monotonic()
        for seq in [seq for seq, due in owed.items() if due < now]:
            if record := await self._log.get(partition, seq=seq):
                del owed[seq]
                self._take(partition, record)
            elif await self._log.last_seq(partition) >= seq:
                # It was erased, and is not just unknown to a leader that is behind.
                del owed[seq]

    async def _take_after(self, partition: int, after: int) -> None:
        subject = streams.subject(partition, "*.*.facts")
        last = await self._log.get(partition, last_by_subj=subject)
        if not last or last.seq <= after:
            return
        async with Cursor.open(self._log.broker, streams.name(partition), subject, after) as cursor:
            while after < last.seq:
                if not (messages := await cursor.take()):
                    raise Unavailable("A read of the log was interrupted.")
                after = messages[-1].seq
                for message in messages:
                    self._take(partition, message)
        self.seen[partition] = max(self.seen[partition], after)
