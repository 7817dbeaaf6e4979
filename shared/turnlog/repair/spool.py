"""A partition's records, sorted by conversation.

The log interleaves conversations, and reading them one at a time costs a consumer each. So it is
read once, into a temporary SQLite file that has no name and a small cache. That bounds memory.
"""

import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Iterator

from turnlog.core.address import Address
from turnlog.core.events import Facts, Record
from turnlog.errors import Invalid, Unavailable
from turnlog.log import codec, streams
from turnlog.log.cursor import Cursor, Message
from turnlog.log.log import Log
from turnlog.store.comparison import Name

_PAGE_COUNT, _PAGE_BYTES = 250, 4 << 20
_SCHEMA = """
    pragma journal_mode = off;
    create table records (tenant, conversation, seq, message);
    create index by_name on records (tenant, conversation, seq, length(message));"""


class Spool:
    """With `only`, it holds one conversation. `advance` is told how far the log has been read."""

    def __init__(
        self, log: Log, partition: int, only: Address | None, advance: Callable[[int], None]
    ) -> None:
        self._log, self._partition, self._advance = log, partition, advance
        self._tokens = f"{only.tenant}.{only.conversation}.*" if only else ">"
        self._seq = 0
        self._file = sqlite3.connect("")
        self._file.executescript(_SCHEMA)

    def close(self) -> None:
        self._file.close()

    async def reach(self, seq: int) -> None:
        """Read on, until every record up to `seq` is here."""
        if self._seq >= seq:
            return
        stream = streams.name(self._partition)
        subject = streams.subject(self._partition, self._tokens)
        async with Cursor.open(self._log.broker, stream, subject, self._seq) as cursor:
            last = await self._log.get(self._partition, last_by_subj=subject)
            while self._seq < min(seq, last.seq if last else 0):
                messages = await cursor.take()
                if not (messages or cursor.pending):
                    raise Unavailable("The log changed while it was being read. Try again.")
                self._add(_rows(messages))
                self._seq = messages[-1].seq if messages else self._seq
                self._advance(self._seq)
        self._seq = max(self._seq, seq)

    def note(self, names: Iterable[Name]) -> None:
        """Have these conversations in the pages, whether or not the log knows them."""
        self._add((*name, 0, b"") for name in names)

    def _add(self, rows: Iterable[tuple[str, str, int, bytes]]) -> None:
        self._file.executemany("insert into records values (?, ?, ?, ?)", rows)

    def count(self) -> int:
        query = "select count(*) from (select distinct tenant, conversation from records)"
        return int(self._file.execute(query).fetchone()[0])

    def pages(self) -> Iterator[list[Name]]:
        """Every conversation, in groups that are small enough to fold at once."""
        query = (
            "select tenant, conversation, sum(length(message)) from records"
            " where (tenant, conversation) >= (?, ?) group by 1, 2 order by 1, 2 limit ?"
        )
        first = Name("", "")
        while True:
            page: list[Name] = []
            size = 0
            for *name, length in self._file.execute(query, (*first, _PAGE_COUNT + 1)):
                if len(page) == _PAGE_COUNT or (page and size + length > _PAGE_BYTES):
                    first = Name(*name)
                    break
                page.append(Name(*name))
                size += length
            else:
                yield page
                return
            yield page

    def tombstone(self, name: Name, until: int) -> Facts | None:
        query = (
            "select seq, message from records where tenant = ? and conversation = ?"
            " and seq between 1 and ? and instr(message, ?)"
        )
        found = self._file.execute(query, (*name, until, b" erased\n"))
        return next(filter(None, (codec.tombstone(*row) for row in found)), None)

    async def records(self, name: Name, until: int) -> AsyncIterator[Record]:
        query = (
            "select seq, message from records"
            " where tenant = ? and conversation = ? and seq between 1 and ? order by seq"
        )
        for seq, message in self._file.execute(query, (*name, until)):
            yield await self._log.record(seq, message)


def _rows(messages: list[Message]) -> Iterator[tuple[str, str, int, bytes]]:
    addresses: dict[str, Address] = {}
    for seq, subject, data in messages:
        try:
            address = addresses.get(subject) or streams.address_of(subject)
        except Invalid:
            continue  # It belongs to no conversation, and the projector passes over it too.
        addresses[subject] = address
        yield address.tenant, address.conversation, seq, data
