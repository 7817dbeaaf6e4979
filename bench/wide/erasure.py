"""Erasing one long conversation, and retention over many short ones."""

import asyncio
from math import ceil
from uuid import uuid4

from bench.measures import checked_run, fresh_run
from bench.wide.case import Case, Trial
from bench.workload import expect
from turnlog import Client

_TURNS_PER_RUN = 3
_SECOND_IN_DAYS = 1 / 86400


async def long_conversation(trial: Trial) -> None:
    turnlog, conversation = trial.turnlog, uuid4().hex
    for _ in range(ceil(trial.size / _TURNS_PER_RUN)):
        await checked_run(turnlog, conversation)
    await turnlog.settle()
    async with Client(turnlog.url, turnlog.token, patience=1800) as client:
        await trial.time("erase, client", lambda: client.erase(conversation))
    left = await turnlog.postgres.fetch(
        "select from turnlog.turns where conversation = $1", conversation
    )
    expect(not left, "rows are left")


async def retention(trial: Trial) -> None:
    turnlog, count = trial.turnlog, "select count(*) from turnlog.erasures where wiped"
    for start in range(0, trial.size, 10):
        await asyncio.gather(*(fresh_run(turnlog) for _ in range(min(10, trial.size - start))))
    await turnlog.settle()
    known = await turnlog.postgres.fetchval("select count(*) from turnlog.conversations")
    wanted = known + await turnlog.postgres.fetchval(count)
    turnlog.environment["TURNLOG_RETENTION_DAYS"] = str(_SECOND_IN_DAYS)
    await turnlog.restart()

    async def all_gone() -> None:
        while await turnlog.postgres.fetchval(count) < wanted:
            await asyncio.sleep(0.2)

    await trial.time("retention erases them", all_gone)
    del turnlog.environment["TURNLOG_RETENTION_DAYS"]
    await turnlog.restart()


CASES = [
    Case("erase", 1000, "turns", long_conversation),
    Case("retention", 500, "idle conversations", retention),
]
