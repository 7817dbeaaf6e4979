"""Traffic under faults. `make chaos` sets CHAOS_RUNS, and CHAOS_SEED picks plans and faults."""

import asyncio
import functools
import itertools
import json
import os
import random
import time
from collections import Counter, defaultdict

import pytest

from tests.crashes.cluster import restart, until, verified
from tests.crashes.traffic import Visit, answer_to, insist, model
from turnlog.log import changes
from turnlog.log.broker import Broker
from turnlog.log.cursor import Cursor

RUNS = int(os.environ.get("CHAOS_RUNS", 60))
SEED = int(os.environ.get("CHAOS_SEED", 1))
ROUNDS = 1 + RUNS // 400
AT_ONCE = 16
LEASE = 1.5
SERVICES = [*["ingest", "dispatcher", "gateway"] * 2, "approvals", "projector"]
FAULTS = [
    *(("kill", name) for name in [*dict.fromkeys(SERVICES), "nats", "postgres"]),
    *(("freeze", name) for name in ("ingest", "dispatcher")),
]


async def busy_dispatcher(cluster):
    """One that has just started a tool which must not be repeated."""
    known = len(cluster.ledger.entries())

    def starter():
        started = [e for e in cluster.ledger.entries()[known:] if e["tool"] != "sync"]
        return started and cluster.with_pid(started[-1]["pid"])

    return await until(starter)


async def inflict(cluster, pick, fault, name):
    if name in ("nats", "postgres"):
        await restart(getattr(cluster.servers, name))
        return
    await cluster.ready(cluster.running(name))
    victim = pick.choice(cluster.running(name))
    if name == "dispatcher":
        victim = await busy_dispatcher(cluster)
    elif name == "ingest":
        asked = len(cluster.provider.requests)
        await until(lambda: len(cluster.provider.requests) > asked + 8)
    if fault == "kill":
        victim.kill()
        victim.start()
    else:
        with victim.frozen():
            await asyncio.sleep(2.5 * LEASE)


def check_ledger(entries, visits):
    starts = defaultdict(list)
    for entry in entries:
        starts[entry["tool"], entry["ref"]].append(entry)
    twice = [key for key, each in starts.items() if key[0] != "sync" and len(each) > 1]
    assert not twice, f"Tools that are not idempotent started twice: {twice}"
    for each in starts.values():
        assert len({entry["key"] for entry in each}) == 1, f"A retry had another key: {each}"
    for entry in entries:
        if entry["tool"] == "refund":
            approved = visits[entry["conversation"]].approved_at.get(entry["call"])
            assert approved and approved < entry["at"], f"Started without its approval: {entry}"


def check_visit(visit, view, started):
    assert {run.message_id: run.run for run in view.runs} == visit.messages
    assert all(run.ended_at for run in view.runs)
    assert all(view.runs[run].status == "cancelled" for run in visit.stopped)
    calls = {call.id: call for call in view.calls}
    assert {id: calls[id].approval.decision for id in visit.decisions} == visit.decisions
    for call in view.calls:
        assert call.state in ("succeeded", "failed", "cancelled")
        ran = (visit.id, call.id) in started
        told = call.state == "succeeded" or call.may_have_run
        assert told or not ran, f"It ran, and its card does not say so: {call}"
        assert ran or call.state != "succeeded", f"It never ran: {call}"
    for run in view.runs:
        if run.status == "finished":
            turns = {turn.turn for turn in view.turns if turn.run == run.run}
            texts = [b.text for b in view.transcript if b.turn in turns and b.kind == "text"]
            assert texts.count(answer_to(run.message_id)) == 1, texts


def tally(views):
    count = Counter()
    for view in views:
        count.update(f"runs {run.status}" for run in view.runs)
        for turn in view.turns:
            count["superseded turns"] += turn.status == "superseded"
            count["turns taken over"] += "worker" in (turn.error or "")
        for call in view.calls:
            unknown = call.reason == "outcome_unknown"
            count["unknown outcomes"] += unknown
            retries = max(sum(step.state == "queued" for step in call.history) - 1, 0)
            count["calls taken over"] += unknown + retries
            count["late results"] += len(call.resolutions)
            count["decisions"] += bool(call.approval and call.approval.decision)
    return count


async def announced_ends(servers):
    """The runs whose end is in the changes stream."""
    ends = set()
    async with (
        Broker.open(servers.nats_url) as broker,
        Cursor.open(broker, changes.STREAM, changes.subject("run.*"), 0) as cursor,
    ):
        while cursor.pending:
            for message in await cursor.take():
                change = json.loads(message.data)
                ends.add((change["conversation"], change["item"]["run"], change["item"]["status"]))
    return ends


async def endure(cluster, pick, plan, cause):
    """Keep visiting while each fault of the plan is caused, then check every promise."""
    gateways, began = cluster.running("gateway"), time.monotonic()
    users = [cluster.client(each) for each in gateways]
    operators = [cluster.client(each, "boss", ["operator", "finance"]) for each in gateways]
    visits, numbers, faults = {}, itertools.count(), Counter()

    def runs():
        return sum(len(visit.messages) for visit in visits.values())

    async def cause_faults():
        planned = (f for _ in itertools.count() for f in pick.sample(plan, len(plan)))
        while faults.total() < ROUNDS * len(plan) or runs() < RUNS:
            fault = next(planned)
            await asyncio.sleep(pick.uniform(0.2, 1))
            await cause(*fault)
            faults[" ".join(fault)] += 1
            check_ledger(cluster.ledger.entries(), visits)
        await cluster.ready()

    async def keep_visiting():
        while not faulting.done():
            visit = Visit(f"c{next(numbers)}", SEED, users, operators)
            visits[visit.id] = visit
            await visit.play()

    faulting = asyncio.create_task(cause_faults())
    tasks = [faulting, *(asyncio.create_task(keep_visiting()) for _ in range(AT_ONCE))]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()

    views = [await insist(operators, lambda c, id=id: c.view(id)) for id in visits]
    count, entries = tally(views), cluster.ledger.entries()
    print(f"\nSeed {SEED}: {runs()} runs, {len(entries)} tool starts", end=" ")
    print(f"in {time.monotonic() - began:.0f} s")
    for counter in (faults, count):
        print(", ".join(f"{name}: {number}" for name, number in sorted(counter.items())))

    check_ledger(entries, visits)
    started = {(entry["conversation"], entry["call"]) for entry in entries}
    for view in views:
        check_visit(visits[view.id], view, started)
    assert [request.refused for request in cluster.provider.requests if request.refused] == []
    report = await verified(cluster.servers)
    assert report.clean, report
    assert report.conversations == len(visits)
    for service in cluster.services:
        assert "Traceback" not in service.log.read_text(), service.log.read_text()[-4000:]
    ends = {(view.id, run.run, run.status) for view in views for run in view.runs}

    async def every_end_is_announced():
        return ends <= await announced_ends(cluster.servers)

    # A cluster can hold a change back for its window of repeats, which is two minutes.
    await until(every_end_is_announced, 150)
    return count


@pytest.mark.timeout(300 + RUNS)
async def test_no_fault_breaks_a_promise(cluster):
    cluster.provider.script(model)
    await cluster.start(*SERVICES, lease=LEASE)
    pick = random.Random(SEED)
    count = await endure(cluster, pick, FAULTS, functools.partial(inflict, cluster, pick))
    # Otherwise the faults missed the work, and the rest proves little.
    assert count["unknown outcomes"] and count["turns taken over"] and count["decisions"]
