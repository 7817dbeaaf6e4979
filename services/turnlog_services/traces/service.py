"""Exporting the spans of the partitions that this process projects.

Facts say what has ended, and the rows say how it went. So the tracer folds nothing and keeps no
state but its bookmarks, and nothing waits for it.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial

import structlog

from turnlog.core import events as e
from turnlog.core.conversation import Unfoldable
from turnlog.errors import Invalid, Unavailable
from turnlog.log import streams
from turnlog.log.bookmarks import Bookmark, Bookmarks, facts_between, time_of
from turnlog.log.cursor import Message
from turnlog.log.log import Log
from turnlog.store import excerpts, projection
from turnlog.store.database import Database
from turnlog.store.excerpts import Excerpt
from turnlog_services.metrics import Metrics
from turnlog_services.traces.collector import Away, Refused, Send
from turnlog_services.traces.config import Tracing
from turnlog_services.traces.spans import Spans

logger = structlog.get_logger()

BUCKET = "TURNLOG_TRACES"
# Records to a request. Making its spans holds up the event loop for a few milliseconds.
_BATCH, _BATCH_WITH_CONTENT = 400, 50
# Records to a round, so that no partition keeps the others waiting.
_ROUND = 8000
_EXIT_SECONDS = 3
_ENDS_A_STEP = (e.CallQueued, e.CallDecided, e.CallSucceeded, e.CallFailed, e.CallCancelled)


async def open_bookmarks(log: Log, database: Database) -> Bookmarks:
    """When traces are first turned on, they start with what has not been projected yet."""
    starts = {each.partition: each.seq for each in await projection.checkpoints(database)}
    return await Bookmarks.open(log, BUCKET, starts)


class Tracer:
    def __init__(
        self,
        log: Log,
        database: Database,
        holder: str,
        tracing: Tracing,
        new_spans: Callable[[int], Spans],
        bookmarks: Bookmarks,
        send: Send,
        metrics: Metrics,
    ) -> None:
        self._log, self._database, self._holder = log, database, holder
        self._tracing, self._bookmarks, self._send = tracing, bookmarks, send
        self._new_spans = new_spans
        self._metrics = metrics
        self._stopping = asyncio.Event()
        self._away = False
        # By partition, the checkpoint up to which all is exported.
        self._done: dict[int, int] = {}

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._keep())
        try:
            yield
        finally:
            # A request that was cut off would be sent again after the restart.
            self._stopping.set()
            await asyncio.wait([task], timeout=_EXIT_SECONDS)
            task.cancel()
            await asyncio.wait([task])

    async def _keep(self) -> None:
        while True:
            last, behind = self._stopping.is_set(), False
            try:
                behind = await self._round()
            except Away as error:
                if not self._away:
                    logger.warning("collector_away", error=str(error))
                self._away = True
                self._metrics.export_failures.inc()
            except Unavailable:
                pass
            except Exception:
                logger.exception("tracing_failed")
                self._metrics.export_failures.inc()
            if last:
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0 if behind else self._tracing.delay_seconds):
                    await self._stopping.wait()

    async def _round(self) -> bool:
        """Returns whether more is waiting."""
        behind = False
        for partition, until in (await excerpts.projected(self._database, self._holder)).items():
            if self._done.get(partition) != until:
                if await self._catch_up(partition, until):
                    self._done[partition] = until
                else:
                    behind = True
        return behind

    async def _catch_up(self, partition: int, until: int) -> bool:
        mark, waiting = await self._bookmarks.get(partition), []
        async with contextlib.aclosing(
            facts_between(self._log, partition, mark.seq, until)
        ) as read:
            async for messages in read:
                waiting += messages
                if len(waiting) >= _ROUND:
                    break
        size = _BATCH_WITH_CONTENT if self._tracing.content else _BATCH
        for start in range(0, len(waiting), size):
            await self._export(partition, waiting[start : start + size], mark.skip_until)
        return len(waiting) < _ROUND

    async def _export(self, partition: int, messages: list[Message], skip_until: int) -> None:
        spans, last = await self._spans(partition, messages, skip_until), messages[-1]
        # The schema may have been dropped, or the partition taken over, while the rows were read.
        if (await excerpts.projected(self._database, self._holder)).get(partition, 0) < last.seq:
            raise Unavailable("The rows are behind.")
        try:
            if spans.spans:
                await self._send(spans.request)
                self._metrics.spans.labels("exported").inc(len(spans.spans))
                if self._away:
                    logger.info("collector_back")
                self._away = False
        except Refused as error:
            if half := len(messages) // 2:
                await self._export(partition, messages[:half], skip_until)
                return await self._export(partition, messages[half:], skip_until)
            logger.error("spans_refused", partition=partition, seq=last.seq, error=str(error))
            self._metrics.spans.labels("refused").inc(len(spans.spans))
        return await self._bookmarks.move(partition, Bookmark(last.seq, time_of(last), skip_until))

    async def _spans(self, partition: int, messages: list[Message], skip_until: int) -> Spans:
        spans = self._new_spans(partition)
        known: dict[str, Excerpt] = {}
        runs, turns = set[tuple[Excerpt, int]](), set[tuple[Excerpt, int]]()
        calls = set[tuple[Excerpt, int, int]]()
        steps: list[Callable[[], None]] = []
        for seq, subject, data in messages:
            try:
                record = await self._log.record(seq, data)
                if subject not in known:
                    known[subject] = Excerpt(streams.address_of(subject))
            except (Unfoldable, Invalid):
                continue  # The projector has reported it.
            if not isinstance(record, e.Facts) or record.at <= skip_until:
                continue
            of, ids = known[subject], set()
            for fact in record.facts:
                if isinstance(fact, e.TurnEnded):
                    turns.add((of, fact.turn))
                    steps.append(partial(spans.add_turn, of, fact.turn, seq))
                elif isinstance(fact, e.RunEnded):
                    runs.add((of, fact.run))
                    steps.append(partial(spans.add_run, of, fact.run, seq))
                elif isinstance(fact, _ENDS_A_STEP) and fact.call not in ids:
                    ids.add(fact.call)
                    turn, _, index = fact.call.partition(".")
                    if turn.isdecimal() and index.isdecimal():
                        calls.add((of, int(turn), int(index)))
                        steps.append(partial(spans.add_call, of, (int(turn), int(index)), seq))
        await excerpts.fill(self._database, runs, turns, calls, content=self._tracing.content)
        for step in steps:
            try:
                step()
            except (ValueError, OverflowError):
                # Such as a token count past 64 bits. It must not hold up the spans after it.
                logger.exception("span_failed", partition=partition)
        return spans
