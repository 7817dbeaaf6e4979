"""Comparing one partition's rows with a fold of its log, and mending those that differ.

Rows are always as of their partition's checkpoint. So a page of conversations is compared within
one snapshot, with the log folded to that snapshot's checkpoint, and live traffic changes nothing.
"""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from turnlog.core.address import Address
from turnlog.core.conversation import Conversation, Unfoldable
from turnlog.core.events import Facts, Record
from turnlog.core.fold import Fold
from turnlog.log import streams
from turnlog.log.log import Log
from turnlog.providers import open_reader
from turnlog.repair.report import Progress, Report, SetAside
from turnlog.repair.spool import Spool
from turnlog.store import comparison, projection
from turnlog.store.comparison import Difference, Name, Summary
from turnlog.store.database import Connection, Database
from turnlog.store.rows import Rows


class Job(NamedTuple):
    log: Log
    database: Database
    only: Address | None
    progress: Progress
    report: Report

    @property
    def partitions(self) -> list[int]:
        return [self.log.of(self.only).partition] if self.only else [*range(self.log.partitions)]


class Survey:
    def __init__(self, job: Job, partition: int, total: int) -> None:
        self.job, self.partition = job, partition
        step = f"Reading partition {partition}"
        self.spool = Spool(
            job.log, partition, job.only, lambda seq: job.progress(step, min(seq, total), total)
        )

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, job: Job, partition: int, seq: int) -> AsyncIterator["Survey"]:
        """Of the conversations that have rows, or records up to `seq`."""
        survey = cls(job, partition, seq)
        with contextlib.closing(survey.spool) as spool:
            await spool.reach(seq)
            if job.only:
                spool.note([Name(job.only.tenant, job.only.conversation)])
            else:
                await survey._note_stored()
            yield survey

    async def _note_stored(self) -> None:
        count = self.job.log.partitions
        async with self.job.database.connection(None) as connection:
            async for page in comparison.names(connection):
                ours = (n for n in page if streams.partition_by_name(*n, count) == self.partition)
                self.spool.note(ours)

    def pages(self, doing: str) -> Iterator[list[Name]]:
        step, done, total = f"{doing} partition {self.partition}", 0, self.spool.count()
        for page in self.spool.pages():
            yield page
            done += len(page)
            self.job.progress(step, min(done, total), total)

    async def compare(self, *, mend: bool, until: int | None = None) -> None:
        """`until` takes the place of a checkpoint that the log does not have."""
        report = self.job.report
        for page in self.pages("Rebuilding" if mend else "Comparing"):
            async with (
                self.job.database.connection(None) as connection,
                connection.transaction(isolation="repeatable_read"),
            ):
                at = await comparison.checkpoint(connection, self.partition)
                stored = await comparison.summaries(connection, page)
                due = await self._due(page, stored, at.seq if until is None else until)
                found = await _differences(connection, page, stored, due)
            report.conversations += len({*stored, *(r[:2] for r in due.tables["conversations"])})
            report.add(found)
            report.set_aside += [
                SetAside(address.tenant, address.conversation, why)
                for address, why in due.set_aside.items()
            ]
            if mend and found:
                names = {Name(each.tenant, each.conversation) for each in found}
                await self._mend(names, due.set_aside, until)

    async def _mend(self, names: set[Name], aside: dict[Address, str], until: int | None) -> None:
        """One short transaction, so that readers see the old rows or the new."""
        async with self.job.database.connection(None) as connection, connection.transaction():
            at = await comparison.fence(connection, self.partition)
            stored = await comparison.summaries(connection, names)
            foldable = [*names - _names(aside)]
            due = await self._due(foldable, stored, at.seq if until is None else until)
            due.set_aside.update(aside)
            await comparison.replace(connection, at, names - _names(due.set_aside), due)

    async def _due(self, names: list[Name], stored: dict[Name, Summary], seq: int) -> Rows:
        await self.spool.reach(seq)
        rows = Rows()
        for name in names:
            try:
                c = await self.fold(name, seq, stored[name].seq if name in stored else seq)
                if c.runs:
                    rows.add_all(Address(*name), c)
            except Unfoldable as error:
                # It may have been erased since `seq`, under our reading.
                if not await self.job.log.of(Address(*name)).tombstone():
                    rows.set_aside[Address(*name)] = str(error)
        return rows

    async def fold(self, name: Name, seq: int, frames_until: int) -> Conversation:
        """The projector writes an open turn only now and then, as of `frames_until`."""
        fold = Fold(open_reader)
        if tombstone := self.spool.tombstone(name, seq):
            return fold.resume([tombstone]).conversation
        held: list[Record] = []
        async for record in self.spool.records(name, seq):
            held.append(record)
            if isinstance(record, Facts) or record.seq <= frames_until:
                for each in held:
                    fold.apply(each)
                held.clear()
        return fold.conversation


def _names(aside: dict[Address, str]) -> set[Name]:
    return {Name(address.tenant, address.conversation) for address in aside}


async def _differences(
    connection: Connection, page: list[Name], stored: dict[Name, Summary], due: Rows
) -> list[Difference]:
    """Moves to `due.set_aside` the conversations whose rows Postgres refuses."""
    doubted = {name for name, summary in stored.items() if summary.set_aside}
    await _set_aside_refused(connection, due, doubted)
    try:
        async with connection.transaction():
            found = await comparison.differences(connection, {*page} - _names(due.set_aside), due)
    except projection.BAD_ROW:
        await _set_aside_refused(connection, due, {*page})
        found = await comparison.differences(connection, {*page} - _names(due.set_aside), due)
    unmarked = sorted(_names(due.set_aside) - doubted)
    return found + [Difference(*name, "conversations", "", "is not set aside") for name in unmarked]


async def _set_aside_refused(connection: Connection, due: Rows, names: set[Name]) -> None:
    for name in names - _names(due.set_aside):
        own = Rows()
        own.tables = {t: [row for row in rows if row[:2] == name] for t, rows in due.tables.items()}
        if why := await projection.refusal(connection, own):
            due.set_aside[Address(*name)] = why
            due.tables = {t: [r for r in rows if r[:2] != name] for t, rows in due.tables.items()}
