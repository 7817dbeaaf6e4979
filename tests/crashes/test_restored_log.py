"""The log is put back to an earlier copy, while Postgres remembers what came after."""

import asyncio
import shutil

import pytest
from structlog.testing import capture_logs

from tests.crashes.cluster import breaking_off, until, verified
from tests.crashes.ledger_app import MODELS, billing
from tests.crashes.traffic import model
from turnlog.errors import NotFound, TurnlogError, Unavailable
from turnlog.repair.commands import rebuild
from turnlog.testing import Call, Reply, Text, Wait

WITHOUT_DISPATCHER = ("ingest", "projector", "approvals", "gateway")


class Backup:
    def __init__(self, nats, folder):
        self._nats, self._folder = nats, folder / "backup"

    def take(self):
        self._nats.stop()
        shutil.copytree(self._nats.data, self._folder)
        self._nats.start()

    def put_back(self):
        self._nats.kill()
        shutil.rmtree(self._nats.data)
        shutil.copytree(self._folder, self._nats.data)
        self._nats.start()


@pytest.fixture
def backup(servers, tmp_path):
    return Backup(servers.nats, tmp_path)


def is_halted(app):
    sources = app.conversations.sources
    try:
        for partition in range(sources.log.partitions):
            sources.admit(partition)
    except Unavailable as error:
        return "turnlog rebuild" in str(error)
    return False


async def rebuilt(app, **options):
    sources = app.conversations.sources
    return await rebuild(sources.log, sources.database, **options)


async def finished(app, id):
    async def ended():
        view = await app.user.view(id)
        return view.runs[-1].ended_at and view

    return await until(ended)


@pytest.mark.parametrize("chosen", MODELS)
async def test_no_call_runs_again_whatever_the_log_has_lost(turnlog, ledger, backup, chosen):
    gate = asyncio.Event()

    def held_model(request):
        if "mid-turn" in request.user_text and not request.results:
            return Reply(Text(["Half", Wait(gate), "."]), Call("pay", {"ref": "mid-turn"}))
        return model(request)

    async def send(app, id, tools, ref=None):
        text = f"do {ref or id}: {tools}"
        await app.user.send(id, "billing", text, id=ref or id, model=chosen)

    async def state_is(app, id, state):
        return [call.state for call in (await app.user.view(id)).calls] == [state]

    async with turnlog.serve(billing, lease_seconds=2, only=WITHOUT_DISPATCHER) as app:
        app.provider.script(held_model)
        # Each conversation is named for how far it gets before the copy is taken.
        for id, tools in {"queued": "pay", "waiting": "refund", "earlier-run": ""}.items():
            await send(app, id, tools, "first" if id == "earlier-run" else None)
        await send(app, "mid-turn", "pay")
        await until(lambda: state_is(app, "queued", "queued"))
        await app.user.wait("waiting")
        await app.user.wait("earlier-run")
        await until(lambda: len(app.provider.requests) == 4)
        await asyncio.to_thread(backup.take)
        gate.set()

        async with turnlog.serve(billing, lease_seconds=2, only=["dispatcher"]):
            await send(app, "earlier-run", "pay")
            await send(app, "nothing", "refund")
            for id in ("waiting", "nothing"):
                (call,) = (await app.user.wait(id)).calls
                await app.operator.approve(id, call.id, args={"ref": f"{id}-edited"})
            ids = ["earlier-run", "mid-turn", "nothing", "queued", "waiting"]
            for id in ids:
                await finished(app, id)
            assert (await verified(turnlog.servers)).clean
            before = ledger.entries()
            assert len(before) == 5

            with capture_logs() as logs:
                await asyncio.to_thread(backup.put_back)
                await until(lambda: is_halted(app))
            assert "log_behind_postgres" in [entry["event"] for entry in logs]
            assert (await verified(turnlog.servers)).log_behind

            steps = set()

            def interrupt_each_step_once(step, done, total):
                if step not in steps:
                    steps.add(step)
                    raise InterruptedError

            while True:
                try:
                    await rebuilt(app, progress=interrupt_each_step_once)
                    break
                except (InterruptedError, Unavailable):
                    pass
            assert len(steps) > 4

            unresolved = [call async for call in app.operator.calls(unresolved=True)]
            assert sorted(call.conversation for call in unresolved) == ids
            assert all("succeeded" in call.detail for call in unresolved)
            for id in ids:
                view = await app.user.view(id)
                (call,) = view.calls
                assert (call.reason, view.runs[-1].reason) == ("outcome_unknown", "log_restored")
                if call.approval:
                    assert call.args["ref"] == f"{id}-edited"
                    await app.operator.approve(id, call.id, args=call.args)
            # A caller that repeats its message is given the run that it already had.
            await send(app, "nothing", "refund")
            assert len((await app.user.view("nothing")).runs) == 1

            for id in ids:
                await app.operator.retry(id)
                assert (await finished(app, id)).runs[-1].status == "finished"
                assert "may have taken effect" in app.provider.requests[-1].results[0].content
            assert ledger.entries() == before
            assert not any(request.refused for request in app.provider.requests)
            await send(app, "queued", "pay", "new")
            assert (await finished(app, "queued")).calls[-1].state == "succeeded"
            assert (await verified(turnlog.servers)).clean


async def test_lost_copies_come_back_only_for_their_own_calls_and_forks_stay_hidden(
    turnlog, ledger, backup
):
    async with turnlog.serve(billing, lease_seconds=2) as app:
        app.provider.script(model)
        await app.ask("do A: pay", "original")
        file = await app.operator.export("original")
        with breaking_off(after=5), pytest.raises(TurnlogError):
            await app.operator.import_file(file, id="half")
    await asyncio.to_thread(backup.take)

    async with turnlog.serve(billing, lease_seconds=2) as app:
        app.provider.script(model)
        for id in ("half", "continued", "untouched"):
            await app.operator.import_file(file, id=id)
        for id in ("half", "continued"):
            await app.ask(f"do {id}: pay", id)
        await app.operator.fork("original", 2, id="sandbox")
        await app.operator.wait("sandbox")
        app.provider.script(Reply(Call("pay", {"ref": "B"})), Reply("Paid."))
        await app.operator.fork("original", 2, id="live", live=True)
        await app.operator.wait("live")
        assert (await verified(turnlog.servers)).clean
    await asyncio.to_thread(backup.put_back)

    async with turnlog.serve(billing, lease_seconds=2) as app:
        report = await rebuilt(app)
        assert sorted(each.conversation for each in report.forgotten) == [
            "continued",
            "half",
            "live",
        ]
        listed = sorted([each.id async for each in app.user.conversations()])
        assert listed == ["continued", "half", "original"]
        with pytest.raises(NotFound):
            await app.user.view("live")
        for id, ref in {"continued": "continued", "half": "half", "live": "B"}.items():
            call = (await app.operator.view(id)).calls[-1]
            assert (call.args["ref"], call.reason) == (ref, "outcome_unknown")
        assert (await verified(turnlog.servers)).clean
        assert (len(ledger.entries()), app.provider.requests) == (4, [])


async def test_a_restored_log_takes_no_work_from_the_start_or_with_postgres_away(
    turnlog, ledger, backup
):
    async with turnlog.serve(billing, only=WITHOUT_DISPATCHER) as app:
        app.provider.script(model)
        await app.user.send("c", "billing", "do A: pay")

        async def queued():
            return [call.state for call in (await app.user.view("c")).calls] == ["queued"]

        await until(queued)
    await asyncio.to_thread(backup.take)
    async with turnlog.serve(billing, lease_seconds=1) as app:
        app.provider.script(model)
        await app.user.wait("c")
        assert (await verified(turnlog.servers)).clean
    await asyncio.to_thread(backup.put_back)

    async with turnlog.serve(billing, lease_seconds=1) as app:
        assert is_halted(app)
        await asyncio.to_thread(turnlog.servers.postgres.kill)
        await asyncio.to_thread(backup.put_back)
        with pytest.raises(Unavailable, match="turnlog rebuild"):
            await app.user.cancel("c")
        await asyncio.to_thread(turnlog.servers.postgres.start)
        report = await until(lambda: rebuilt(app))
        assert [each.call for each in report.forgotten] == ["1.1"]
        assert len(ledger.entries()) == 1
