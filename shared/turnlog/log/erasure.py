"""Overwriting what NATS holds of an erased conversation.

A purge would be quicker, and would leave the text in the store's files. Each step can repeat.
"""

import asyncio
from collections.abc import Sequence

from turnlog.core.address import Address
from turnlog.core.changes import ERASED
from turnlog.log import changes, objects, streams
from turnlog.log.broker import NO_MESSAGE, NO_STREAM, Broker, checked
from turnlog.log.cursor import Cursor
from turnlog.log.log import Log

# A deletion holds its stream's lock, so the appends of other conversations wait for these.
_AT_ONCE = 2


async def wipe(log: Log, address: Address, tombstone: int, until: int) -> None:
    """All but the record `tombstone` and its change. Records after `until` are left for later."""
    broker, partition = log.broker, log.of(address).partition
    tokens = f"{address.tenant}.{address.conversation}"
    told = changes.subject(ERASED, address.tenant, address.conversation)
    found = await _find(broker, changes.STREAM, changes.subject(">", *tokens.split(".")))
    await _overwrite(broker, changes.STREAM, [seq for seq, subject in found if subject != told])
    stream = streams.name(partition)
    found = await _find(broker, stream, streams.subject(partition, f"{tokens}.*"))
    await _overwrite(broker, stream, [seq for seq, _ in found if tombstone != seq <= until])
    for bucket in (streams.OBJECTS, changes.OBJECTS):
        stream = streams.of_bucket(bucket)
        chunks = await _find(broker, stream, objects.chunks_subject(bucket, f"{tokens}.>"))
        # The chunks go last, since only they lead to the descriptions.
        for described in {objects.described_at(bucket, subject) for _, subject in chunks}:
            found = await _find(broker, stream, described)
            await _overwrite(broker, stream, [seq for seq, _ in found])
        await _overwrite(broker, stream, [seq for seq, _ in chunks])


async def _find(broker: Broker, stream: str, subject: str) -> list[tuple[int, str]]:
    """The sequence and subject of each message."""
    found: list[tuple[int, str]] = []
    while True:
        # The leader says when there is no more. A cursor's count can be behind deletions.
        after = found[-1][0] if found else 0
        first = await broker.api(f"STREAM.MSG.GET.{stream}", seq=after + 1, next_by_subj=subject)
        if first.get("error", {}).get("err_code") in (NO_MESSAGE, NO_STREAM):
            return found
        before = checked(first)["message"]["seq"] - 1
        async with Cursor.open(broker, stream, subject, before) as cursor:
            while messages := await cursor.take():
                found += ((message.seq, message.subject) for message in messages)
                if not cursor.pending:
                    break


async def _overwrite(broker: Broker, stream: str, seqs: Sequence[int]) -> None:
    async def delete(seq: int) -> None:
        answer = await broker.api(f"STREAM.MSG.DELETE.{stream}", seq=seq)
        if "error" in answer:
            # Servers differ in what they call a message that is gone already.
            left = await broker.api(f"STREAM.MSG.GET.{stream}", seq=seq)
            if left.get("error", {}).get("err_code") != NO_MESSAGE:
                checked(answer)

    for start in range(0, len(seqs), _AT_ONCE):
        await asyncio.gather(*map(delete, seqs[start : start + _AT_ONCE]))
