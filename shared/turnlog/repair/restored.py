"""Bringing a partition back into use after its log was put back to an earlier copy.

The rows are the only evidence of what the log lost, so they are replaced only after that is in the
log. The checkpoint moves last: until then the partition takes no work, and each step can repeat.
"""

import structlog

from turnlog import clock
from turnlog.core.address import Address
from turnlog.core.conversation import Unfoldable
from turnlog.core.events import CallFailed, Facts
from turnlog.core.fold import Fold, erased_head
from turnlog.core.recovery import recover
from turnlog.errors import Invalid
from turnlog.log import codec, work
from turnlog.providers import open_reader
from turnlog.repair.report import Forgotten
from turnlog.repair.survey import Job, Survey
from turnlog.store import comparison, erasures, projection
from turnlog.store.comparison import Name
from turnlog.store.rows import Erasure, Rows

logger = structlog.get_logger()

_WRITER = "rebuild"


async def reconcile(job: Job, partition: int) -> None:
    log, database = job.log, job.database
    async with database.connection() as connection, connection.transaction():
        # A projector may still hold records of the lost tail, and must not add them from now on.
        await comparison.fence(connection, partition)
    await _erase_again(job, partition)
    seq = await log.last_seq(partition)
    async with Survey.open(job, partition, seq) as survey:
        for page in survey.pages("Finding lost calls in"):
            for name in page:
                try:
                    await _record_forgotten(survey, name, seq)
                except (Unfoldable, Invalid, ValueError) as error:
                    logger.error("cannot_recover", conversation=name.conversation, error=str(error))
        seq, subject, data = await log.last(partition)
        await survey.spool.reach(seq)
        await survey.compare(mend=True, until=seq)
    await work.offer_again(log, partition)
    async with database.connection() as connection, connection.transaction():
        lost = await comparison.fence(connection, partition)
        found = lost._replace(seq=seq, stamp=codec.first_line(data), subject=subject)
        await projection.write(connection, lost, found, Rows())


async def _erase_again(job: Job, partition: int) -> None:
    """The earlier copy may hold conversations that have been erased since."""
    after = None
    while page := await erasures.of_partition(job.database, partition, after):
        erased = {}
        for after, head in page.items():
            assert head.erased
            log = job.log.of(after)
            tombstone = await log.bury(_WRITER, head.erased)
            erased[after] = Erasure(erased_head(tombstone), await log.last_seq())
        async with job.database.connection(None) as connection, connection.transaction():
            await erasures.note(connection, partition, erased)


async def _record_forgotten(survey: Survey, name: Name, seq: int) -> None:
    job, address = survey.job, Address(*name)
    seen, _ = await projection.load(job.database, address)
    # The same rows give the same id, by which a repeated rebuild knows its own record.
    id = f"after-{seen.head.facts_id}"
    ids = {r.id async for r in survey.spool.records(name, seq) if isinstance(r, Facts)}
    if not seen.runs or ids & {id, seen.head.facts_id}:
        return
    log = job.log.of(address)
    while True:
        c = Fold(open_reader).resume(await log.read()).conversation
        facts = recover(c, seen)
        if not facts:
            return
        record = Facts(0, max(clock.now(), c.head.at), _WRITER, id, tuple(facts))
        if await log.append(record, c.head.facts_seq):
            break
    job.report.forgotten += [Forgotten(*name, f.call) for f in facts if isinstance(f, CallFailed)]
