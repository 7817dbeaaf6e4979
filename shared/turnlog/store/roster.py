"""Which projectors are running. It only spreads the work: the checkpoints keep the rows right."""

from datetime import timedelta

from turnlog.store.database import Database

_ATTEND = """
    with renewed as (
        insert into turnlog.projectors values ($1, now() + $2)
        on conflict (holder) do update set alive_until = excluded.alive_until),
    gone as (
        delete from turnlog.projectors where holder in (
            select holder from turnlog.projectors where alive_until < now() and holder <> $1
            for update skip locked))
    select holder from turnlog.projectors where alive_until >= now() and holder <> $1"""


async def attend(database: Database, holder: str, seconds: float) -> list[str]:
    """Count as running for `seconds`. Returns all who do, in order."""
    others = await database.fetch(_ATTEND, holder, timedelta(seconds=seconds), timeout=seconds)
    return sorted([holder, *(row[0] for row in others)])


async def leave(database: Database, holder: str) -> None:
    await database.fetch("delete from turnlog.projectors where holder = $1", holder, timeout=1)


async def hand_over(database: Database, holder: str, partition: int) -> None:
    query = "update turnlog.checkpoints set held_until = '-infinity'"
    await database.fetch(f"{query} where holder = $1 and partition = $2", holder, partition)


async def count(database: Database) -> int:
    query = "select count(*) from turnlog.projectors where alive_until >= now()"
    return int((await database.fetch(query))[0][0])
