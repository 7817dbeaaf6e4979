"""Many calls that wait for one person."""

import asyncio
import json
import time

from bench.deployment import path
from bench.formats import Block
from bench.limits import DONE
from bench.measures import since
from bench.wide.case import CONSTANT, Case, Trial
from bench.workload import ARGUMENTS, expect

_WAITING = "select count(*) from turnlog.calls where state = 'awaiting_approval'"
_IDLE_SECONDS = 5


async def approvals(trial: Trial) -> None:
    turnlog, client, fetch = trial.turnlog, trial.client, trial.turnlog.http.fetch
    turnlog.script("anthropic", [Block("call", ARGUMENTS, "get_invoice")], DONE)
    more, start = trial.size - await turnlog.postgres.fetchval(_WAITING), time.monotonic()
    await turnlog.fill("scripted-approval", more, "waiting")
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
    expect(len({call.conversation for call in inbox}) == trial.size, "the inbox lacks calls")
    listed = await trial.time("approvals --json", lambda: trial.cli("approvals", "--json"))
    expect(inbox[0].conversation.encode() in listed, "the CLI's inbox lacks the oldest call")

    # The oldest, which no cache holds any more.
    oldest, decided = iter(inbox), []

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
        expect((await client.wait(call.conversation)).answer == "Done.", "an approved run is stuck")


CASES = [
    Case("approvals", 10_000, "waiting approvals", approvals),
    Case("many-approvals", 100_000, "waiting approvals", approvals, slow=True),
]
