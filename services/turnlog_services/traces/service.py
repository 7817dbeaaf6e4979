"""Exporting the spans of the partitions that this process projects.

Facts say what has ended, and the rows say how it went. So the tracer folds nothing and keeps no
state but its bookmarks, and nothing waits for it.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial

import structlog

from turnlog import tasks
from turnlog.core import events as e
from turnlog.core.conversation import Unfoldable
from turnlog.errors import Invalid, Unavailable
from turnlog.log import codec, streams
from turnlog.log.bookmarks import Bookmark
from turnlog.log.cursor import Cursor, Message
from turnlog.log.log import Log
from turnlog.store import excerpts, projection
from turnlog.store.database import Database
from turnlog.store.excerpts import Excerpt
from turnlog_services.metrics import Metrics
from turnlog_services.traces.collector import Away, Refused, Send
from turnlog_services.traces.config import Tracing
from turnlog_services.traces.spans import Spans

logger = structlog.get_logger()

READER = "traces"
# Records to a request. Making its spans holds up the event loop for a few milliseconds.
_BATCH, _BATCH_WITH_CONTENT = 400, 50
# To a round, so that no partition keeps the others waiting, and a backlog stays in the log.
_ROUND, _ROUND_BYTES = 8000, 16 << 20
_EXIT_SECONDS = 3
_ENDS_A_STEP = (e.CallQueued, e.CallDecided, e.CallSucceeded, e.CallFailed, e.CallCancelled)


async def open_bookmarks(log: Log, database: Database) -> list[Bookmark]:
    """When traces are first turned on, they start with what has not been projected yet."""
    starts = {at.partition: (at.seq, at.stamp) for at in await projection.checkpoints(database)}
    bookmarks = [Bookmark(log, READER, partition) for partition in range(log.partitions)]
    for partition, bookmark in enumerate(bookmarks):
        await bookmark.begin(*starts.get(partition, (0, b"")))
    return bookmarks


class Tracer:
    def __init__(
        self,
        log: Log,
        database: Database,
        holder: str,
        tracing: Tracing,
        new_spans: Callable[[int], Spans],
        bookmarks: list[Bookmark],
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
            await tasks.end([task])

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
        for partition, until in (await projection.held_by(self._database, self._holder)).items():
            if self._done.get(partition) != until:
                if await self._catch_up(partition, until):
                    self._done[partition] = until
                else:
                    behind = True
        return behind

    async def _catch_up(self, partition: int, until: int) -> bool:
        after = await self._bookmarks[partition].read()
        waiting, is_all = await self._facts_between(partition, after, until)
        size = _BATCH_WITH_CONTENT if self._tracing.content else _BATCH
        for start in range(0, len(waiting), size):
            await self._export(partition, waiting[start : start + size])
        return is_all

    async def _facts_between(
        self, partition: int, after: int, until: int
    ) -> tuple[list[Message], bool]:
        """A round's records, and whether they are all. One read is far cheaper than following."""
        stream, subject = streams.name(partition), streams.subject(partition, "*.*.facts")
        found, size = list[Message](), 0
        async with Cursor.open(self._log.broker, stream, subject, after) as cursor:
            while cursor.pending and after < until:
                if len(found) >= _ROUND or size >= _ROUND_BYTES:
                    return found, False
                if not (messages := await cursor.take()):
                    raise Unavailable("A read of the log was interrupted.")
                after = messages[-1].seq
                found += (message for message in messages if message.seq <= until)
                size += sum(len(message.data) for message in messages)
        return found, True

    async def _export(self, partition: int, messages: list[Message]) -> None:
        spans, last = await self._spans(partition, messages), messages[-1]
        # The schema may have been dropped, or the partition taken over, while the rows were read.
        if (await projection.held_by(self._database, self._holder)).get(partition, 0) < last.seq:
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
                await self._export(partition, messages[:half])
                return await self._export(partition, messages[half:])
            logger.error("spans_refused", partition=partition, seq=last.seq, error=str(error))
            self._metrics.spans.labels("refused").inc(len(spans.spans))
        return await self._bookmarks[partition].move(last.seq, codec.first_line(last.data))

    async def _spans(self, partition: int, messages: list[Message]) -> Spans:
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
            if not isinstance(record, e.Facts):
                continue
            of, ids = known[subject], set()
            for fact in record.facts:
                if isinstance(fact, e.TurnEnded):
                    turns.add((of, fact.turn))
                    steps.append(partial(spans.add_turn, of, fact.turn, fact.status, seq))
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
