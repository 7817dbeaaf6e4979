"""Many calls that wait for one person."""

import asyncio
import json
import time
from functools import partial

from bench.deployment import path
from bench.formats import Block
from bench.limits import DONE
from bench.measures import since
from bench.wide.case import CONSTANT, Case, Trial
from bench.workload import ARGUMENTS, expect

_WAITING = "select count(*) from turnlog.calls where state = 'awaiting_approval'"
_IDLE_SECONDS = 3


async def approvals(trial: Trial, each: int) -> None:
    """Each conversation has `each` waiting calls."""
    turnlog, client, fetch = trial.turnlog, trial.client, trial.turnlog.http.fetch
    turnlog.script("anthropic", [Block("call", ARGUMENTS, "get_invoice")] * each, DONE)
    more, start = trial.size - await turnlog.postgres.fetchval(_WAITING), time.monotonic()
    await turnlog.fill("scripted-approval", more // each, "waiting")
    trial.record("adding one", (time.monotonic() - start) / more * 1e3, "ms", CONSTANT)

    # Postgres has no target: it vacuums and checkpoints for a while after so many inserts.
    cpu = turnlog.cpu_seconds()
    await asyncio.sleep(_IDLE_SECONDS)
    idle = since(cpu, turnlog.cpu_seconds(), 1e3 / _IDLE_SECONDS)
    trial.record("idle CPU, services and NATS", idle["services"] + idle["nats"], "ms/s", CONSTANT)
    trial.record("idle CPU, Postgres", idle["postgres"], "ms/s", growth="")
    trial.record("the services' memory", turnlog.rss_bytes() / 1e6, "MB", growth="1.2")

    async def whole_inbox() -> list:
        return [call async for call in client.approvals()]

    page = await trial.time("inbox page, HTTP", lambda: fetch("/v1/approvals"), CONSTANT, repeat=5)
    expect(len(json.loads(page)["approvals"]) == min(trial.size, 100), "the page is short")
    inbox = await trial.time("whole inbox, client", whole_inbox)
    distinct = {(call.conversation, call.id) for call in inbox}
    expect(len(distinct) == await turnlog.postgres.fetchval(_WAITING), "the inbox lacks calls")
    expect(len(distinct) > trial.size - each, "too few calls wait")
    listed = await trial.time("approvals --json", lambda: trial.cli("approvals", "--json"))
    expect(inbox[0].conversation.encode() in listed, "the CLI's inbox lacks the oldest call")

    # The oldest, which no cache holds any more.
    oldest, decided = iter({call.conversation: call for call in inbox}.values()), []

    def take() -> tuple[str, str]:
        decided.append(call := next(oldest))
        return call.conversation, call.id

    async def by_http() -> None:
        conversation, call = take()
        await fetch(path(conversation, f"/calls/{call}/decision"), {"decision": "approve"})

    await trial.time("a decision, HTTP", by_http, CONSTANT, repeat=5)
    await trial.time("a decision, client", lambda: client.approve(*take()), CONSTANT, repeat=5)
    await trial.time("approve", lambda: trial.cli("approve", *take()), CONSTANT)
    for call in decided:
        async with asyncio.timeout(60):
            while (await client.call(call.conversation, call.id)).state != "succeeded":
                await asyncio.sleep(0.02)


CASES = [
    Case("approvals", 100_000, "waiting approvals, 50 a run", partial(approvals, each=50)),
    Case(
        "many-approvals",
        100_000,
        "waiting approvals, one a run",
        partial(approvals, each=1),
        slow=True,
    ),
]
