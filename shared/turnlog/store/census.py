"""How much is waiting for a person, in all tenants. Forks do not count."""

from typing import NamedTuple

from turnlog.store.database import Database

_COUNTS = """
    select
        (select count(*) from turnlog.calls
         where state = 'awaiting_approval' and origin is distinct from 'fork'),
        (select count(*) from turnlog.calls where unresolved and origin is distinct from 'fork'),
        (select count(*) from turnlog.conversations where set_aside is not null)"""


class Census(NamedTuple):
    waiting: int
    unresolved: int
    set_aside: int


async def take(database: Database) -> Census:
    return Census(*(await database.fetch(_COUNTS))[0])
