"""Tenants that share workers, and a log that is full."""

import asyncio
import dataclasses
import threading

import pytest

from tests.runs.talk import PATIENCE, Talk, eventually, texts
from turnlog import Agent, CallContext, tool
from turnlog.errors import NotFound, Unavailable
from turnlog.log import streams, work
from turnlog.permits import Permits
from turnlog.testing import Call, Reply, Wait
from turnlog_services.dispatcher import attempt
from turnlog_services.dispatcher import service as dispatcher
from turnlog_services.ingest import service as ingest

SLOTS = 30
gate, ran = threading.Semaphore(0), []


@tool
def slow(call: CallContext) -> str:
    ran.append(call.user.tenant)
    if call.user.tenant != "quiet":
        gate.acquire(timeout=60)
    return "done"


@tool(concurrency=1)
def single(call: CallContext) -> str:
    return slow(call)


AGENTS = [Agent("a", "anthropic:m", tools=[slow, single])]


@pytest.fixture(scope="module", autouse=True)
def few_slots():
    with pytest.MonkeyPatch.context() as patch:
        for service in (ingest, dispatcher):
            patch.setattr(service, "SLOTS", SLOTS)
        yield


def calling(name):
    ran.clear()
    return lambda request: Reply("Done.") if request.results else Reply(Call(name))


async def flood(app, tenant, count, name):
    client, ids = app.client("u", tenant=tenant), [f"{name}{n}" for n in range(count)]
    await asyncio.gather(*(client.send(id, "a", "Flood.") for id in ids))
    return [(client, id) for id in ids]


async def finish(flooded):
    async with asyncio.timeout(3 * PATIENCE):
        views = await asyncio.gather(*(client.wait(id) for client, id in flooded))
    assert {view.runs[0].status for view in views} == {"finished"}


async def quiet_is_answered(app, id):
    async with asyncio.timeout(PATIENCE):
        assert (await app.client("u", tenant="quiet").ask(id, "a", "Quiet.")).answer == "Done."


async def test_a_flood_of_slow_answers_leaves_room(shared_app):
    app, go = shared_app, asyncio.Event()
    app.provider.requests.clear()
    app.provider.script(lambda _: Reply(Wait(go), "Done."))
    flooded = await flood(app, "loud", SLOTS + 5, "answers")
    await eventually(lambda: len(app.provider.requests) == SLOTS * 0.8)
    app.provider.script(lambda _: Reply("Done."))
    await quiet_is_answered(app, "answers")
    go.set()
    await finish(flooded)


async def test_two_tenants_slow_tools_leave_room(shared_app, monkeypatch):
    monkeypatch.setattr(work, "_TENANT_SHARE", 0.5)
    shared_app.provider.script(calling("slow"))
    flooded = []
    for tenant, held in (("loud", 15), ("louder", 8)):
        flooded += await flood(shared_app, tenant, 16, "tools")
        await eventually(lambda tenant=tenant, held=held: ran.count(tenant) == held)
    await quiet_is_answered(shared_app, "tools")
    assert len(ran) == 15 + 8 + 1
    gate.release(len(flooded))
    await finish(flooded)


async def test_tenants_take_turns_at_a_tools_limit(shared_app, monkeypatch):
    asked = []

    class Noting(Permits):
        def acquire(self, tenant):
            asked.append(tenant)
            return super().acquire(tenant)

    monkeypatch.setattr(dispatcher, "Permits", Noting)
    shared_app.provider.script(calling("single"))
    flooded = await flood(shared_app, "loud", 6, "turns")
    await eventually(lambda: len(asked) == 6)
    flooded += await flood(shared_app, "quiet", 1, "turns")
    await eventually(lambda: len(asked) == 7)
    gate.release(6)
    await finish(flooded)
    assert ran.index("quiet") == 2


async def test_a_tenants_backlog_of_work_and_requests_lets_another_go_first(
    shared_app, monkeypatch
):
    starts, app = Permits(0), shared_app
    app.provider.requests.clear()
    app.provider.script(lambda _: Reply("Done."))
    monkeypatch.setattr(app.conversations, "starts", starts)
    # Each permit is used once, and its holder is then done with it.
    monkeypatch.setattr(starts, "enter", starts.acquire)

    async def let_in(**waiting):
        await eventually(lambda: {t: len(q) for t, q in starts._waiting.items()} == waiting)
        starts.release()

    async with asyncio.TaskGroup() as group:
        loud = group.create_task(flood(app, "loud", 3, "backlog"))
        await let_in(**{"loud requests": 3})
        await let_in(**{"loud requests": 2, "loud": 1})
        await eventually(lambda: len(starts._waiting.get("loud", ())) == 2)
        group.create_task(app.client("u", tenant="quiet").send("backlog", "a", "Quiet."))
        await let_in(**{"loud": 2, "loud requests": 1, "quiet requests": 1})
        await let_in(**{"loud": 1, "loud requests": 1, "quiet requests": 1})
        await let_in(**{"loud": 2, "quiet requests": 1})
        await let_in(loud=2, quiet=1)
        await let_in(loud=1, quiet=1)
        await eventually(lambda: len(app.provider.requests) == 3)
        assert "Quiet." in [request.user_text for request in app.provider.requests]
        monkeypatch.undo()
        starts.release()
    await finish(loud.result())


async def test_only_so_many_enter_in_one_pass_of_the_loop():
    permits, entered = Permits(3), []

    async def enter(tenant):
        await permits.enter(tenant)
        entered.append(tenant)

    tasks = [asyncio.create_task(enter(tenant)) for tenant in ["loud"] * 50 + ["quiet"]]
    await asyncio.sleep(0)
    assert len(entered) == 3
    await asyncio.gather(*tasks)
    assert entered.index("quiet") == 4


async def test_a_permit_outlives_a_waiter_that_is_cancelled():
    permits = Permits(1)
    await permits.acquire("a")
    early, late, patient = (asyncio.create_task(permits.acquire(name)) for name in "abc")
    await asyncio.sleep(0)
    early.cancel()
    permits.release()
    late.cancel()
    await asyncio.wait_for(patient, PATIENCE)


async def test_a_long_backlog_comes_back_spaced_out(shared_app):
    feed = work.WorkFeed(shared_app.conversations.sources.log, "ingest", "w", 10, SLOTS)
    delays = [feed._put_off("loud") for _ in range(100_000)]
    assert delays[-1] > 30 and feed._put_off("quiet") == pytest.approx(0.25)


async def test_a_full_log_refuses_new_work_and_loses_nothing(shared_app):
    app, go = shared_app, asyncio.Event()
    log = app.conversations.sources.log

    async def limit(size):
        for partition in range(log.partitions):
            name = streams.name(partition)
            info = await log.broker.api(f"STREAM.INFO.{name}")
            config = info["config"] | {"max_bytes": size(info["state"]["bytes"])}
            assert "error" not in await log.broker.api(f"STREAM.UPDATE.{name}", **config)

    app.provider.script(calling("slow"))
    working, streaming = Talk(app, "working"), Talk(app, "streaming")
    await working.send()
    await eventually(lambda: ran)
    app.provider.script(Reply("Before. ", Wait(go), "After."), lambda _: Reply("Done."))
    await streaming.send()
    await streaming.until(lambda view: "Before. " in texts(view))

    await limit(lambda used: used + 1)
    go.set()
    gate.release()
    with pytest.raises(Unavailable, match="The log is full"):
        await app.user.send("new", "a", "Refused.")
    assert texts(await app.user.view("streaming")) == ["Go.", "Before. "]
    assert (await app.user.view("working")).calls[0].state == "running"

    await limit(lambda _: -1)
    assert texts(await streaming.wait()) == ["Go.", "Before. ", "After."]
    view = await working.wait()
    assert (texts(view), view.calls[0].result, ran) == (["Go.", "Done."], "done", ["default"])
    with pytest.raises(NotFound):
        await app.user.view("new")
    assert (await app.ask("Again.", "new")).answer == "Done."


def test_a_result_is_measured_in_bytes():
    assert attempt._storable("é" * 499, 1000, [])
    with pytest.raises(ValueError, match="limit of 1000 bytes"):
        attempt._storable("é" * 499 + "x", 1000, [])


@dataclasses.dataclass
class Holder:
    text: str


@pytest.mark.parametrize("wrap", [str, Holder, lambda t: {"a": [(t,)]}, lambda t: {t: 1}])
def test_a_huge_result_is_refused_before_it_is_encoded(wrap, monkeypatch):
    assert attempt._storable(wrap("x" * 980), 1000, [])
    monkeypatch.delattr(attempt, "msgspec")
    with pytest.raises(ValueError, match="larger than the limit"):
        attempt._storable(wrap("x" * 1001), 1000, [])
