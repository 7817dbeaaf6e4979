"""How much one user has going on."""

from turnlog.core.events import User
from turnlog.store.database import Database

# One statement, so that the count is that of these very checkpoints.
_RUNNING = """
select partition, seq, (
    select count(*) from turnlog.conversations
    where user_id = $1 and tenant = $2 and status = 'running'
) from turnlog.checkpoints
"""


async def running(database: Database, user: User) -> tuple[int, dict[int, int]]:
    """The user's runs that are running, and how far each partition has been projected."""
    rows = await database.fetch(_RUNNING, user.subject, user.tenant, timeout=2)
    return rows[0][2] if rows else 0, {partition: seq for partition, seq, _ in rows}
