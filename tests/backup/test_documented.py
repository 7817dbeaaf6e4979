"""The commands of docs/backup.md, as they stand there."""

import asyncio
import itertools
import json
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import asyncpg
import pytest

from tests.backup.programs import postgres_programs
from tests.cli.process import Shell
from tests.crashes.cluster import until, verified
from tests.crashes.ledger_app import billing
from tests.crashes.traffic import Visit, answer_to, model
from tests.docs.pages import ROOT, blocks
from tests.formats import kept
from tests.proxy.program import PNG
from turnlog import Attachment
from turnlog.log.broker import Broker
from turnlog.testing.harness import Harness
from turnlog_services.servers import Servers

PAGE = ROOT / "docs/backup.md"
BACK_UP, RESTORE_STREAMS, RESTORE_ROWS, RECONCILE, LIST_RUNS = blocks(PAGE, "sh")


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("backup")) as servers:
        yield servers


@pytest.fixture
def run(servers, tmp_path):
    path = [Path(sys.executable).parent, postgres_programs(servers), os.environ["PATH"]]
    settings = {
        "PATH": os.pathsep.join(map(str, path)),
        "BACKUP": str(tmp_path / "backup"),
        "TURNLOG_NATS_URL": servers.nats_url,
        "TURNLOG_DATABASE_URL": servers.database_url,
    }
    return lambda script, **more: Shell(ROOT, settings | more)("-ec", script, program="sh")


def lose_the_log(servers):
    servers.nats.kill()
    shutil.rmtree(servers.nats.data)
    servers.nats.start()


async def lose_the_rows(servers):
    connection = await asyncpg.connect(servers.database_url)
    await connection.execute("drop schema turnlog cascade; drop role turnlog_reader")
    await connection.close()


async def test_a_restore_repeats_no_tool_that_postgres_saw_start(servers, run, ledger, tmp_path):
    harness, file = Harness(servers), Attachment(PNG + bytes(1_500_000))
    async with harness.serve(billing) as app:
        app.provider.script(model)
        await app.user.ask("done", "billing", "do A: pay", files=[file])
        (call,) = (await app.ask("do B: refund", "decided-later")).calls
        await app.ask("do C: refund", "waiting")
        await app.client("eve", tenant="other").ask("elsewhere", "billing", "do E: refund")
        done = await app.operator.view("done")
        assert (await verified(servers)).clean
        assert "Saved TURNLOG_LOG_3" in (await run(BACK_UP)).ok
        streams = await app.conversations.sources.log.broker.js.streams_info()
        await app.operator.approve("decided-later", call.id)
        await app.user.wait("decided-later")
        assert (await verified(servers)).clean

    # Every stream, in the order of the page's table.
    saved = json.loads((tmp_path / "backup/streams/streams.json").read_text())
    assert sorted(saved) == sorted(stream.config.name for stream in streams)
    kinds = list(dict.fromkeys(re.sub(r"_\d+$", "_0", name) for name in saved))
    assert kinds == re.findall(r"(?m)^\| `(\w+)`", PAGE.read_text())
    assert not any(path.stat().st_mode & 0o077 for path in (tmp_path / "backup").rglob("*"))
    assert "already has the stream" in (await run(RESTORE_STREAMS)).error

    await asyncio.to_thread(lose_the_log, servers)
    assert "Calls that the log had lost: 1." in (await run(RESTORE_STREAMS + RECONCILE)).ok
    async with harness.serve(billing) as app:
        app.provider.script(model)
        assert await app.operator.view("done") == done
        assert await app.user.file("done", file.file.id) == file.data
        assert (await app.user.view("decided-later")).calls[0].reason == "outcome_unknown"
        await app.operator.approve("waiting", call.id)
        assert (await app.user.wait("waiting")).answer == answer_to("C")
        assert (await verified(servers)).clean
    assert [entry["ref"] for entry in ledger.entries()] == ["A", "B", "C"]

    # With both servers lost, it is for the operator to stop what has run since.
    await asyncio.to_thread(lose_the_log, servers)
    await lose_the_rows(servers)
    assert "Rows mended: 0." in (await run(RESTORE_STREAMS + RESTORE_ROWS + RECONCILE)).ok
    async with harness.serve(billing, only=["gateway", "projector"]) as app:
        listed = (await run(LIST_RUNS, TURNLOG_URL=app.url, TURNLOG_SECRET=servers.secret)).ok
        assert "elsewhere" in listed
        for id in ("decided-later", "waiting"):
            assert id in listed
            await app.operator.cancel(id)
    async with harness.serve(billing) as app:
        app.provider.script(model)
        assert await app.operator.view("done") == done
        assert (await app.ask("do D: pay", "waiting")).answer == answer_to("D")
    assert [entry["ref"] for entry in ledger.entries()] == ["A", "B", "C", "D"]


async def test_a_damaged_or_unfinished_backup_is_refused(run, tmp_path):
    (folder := tmp_path / "backup/streams").mkdir(parents=True)
    (folder / "TURNLOG_LOG_0.s2").write_bytes(b"half")
    assert "not a whole backup" in (await run(RESTORE_STREAMS)).error
    (folder / "streams.json").write_text('{"TURNLOG_LOG_0": {"sha256": "0"}}')
    assert "TURNLOG_LOG_0.s2 is damaged" in (await run(RESTORE_STREAMS)).error


@pytest.mark.skipif(not os.environ.get("TEST_BACKUP"), reason="`make test-backup` runs it")
@pytest.mark.timeout(600)
async def test_a_backup_taken_under_traffic_ends_every_run_and_repeats_no_tool(
    servers, run, ledger
):
    harness, numbers = Harness(servers), itertools.count()
    async with harness.serve(billing) as app:
        app.provider.script(model)

        async def keep_visiting():
            while not saving.done():
                await Visit(f"c{next(numbers)}", 1, [app.user], [app.operator]).play()

        async def save():
            await until(lambda: len(ledger.entries()) > 10)
            return (await run(BACK_UP)).ok

        saving = asyncio.create_task(save())
        await asyncio.gather(saving, *(keep_visiting() for _ in range(12)))
        assert (await verified(servers)).clean

    await asyncio.to_thread(lose_the_log, servers)
    assert "Calls that the log had lost" in (await run(RESTORE_STREAMS + RECONCILE)).ok
    async with harness.serve(billing, lease_seconds=2) as app:
        app.provider.script(model)
        ids = [each.id async for each in app.operator.conversations()]
        assert len(ids) >= 12
        for id in ids:
            await app.operator.wait(id)
        assert (await verified(servers)).clean
    starts = Counter((e["tool"], e["ref"]) for e in ledger.entries() if e["tool"] != "sync")
    assert max(starts.values()) == 1


@pytest.mark.skipif(not os.environ.get("OLDER_NATS"), reason="It needs a second nats-server")
async def test_a_backup_moves_a_released_log_to_another_version_of_nats(run, tmp_path_factory):
    def at(servers):
        return {"TURNLOG_NATS_URL": servers.nats_url, "TURNLOG_DATABASE_URL": servers.database_url}

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TURNLOG_NATS_SERVER", os.environ["OLDER_NATS"])
        with Servers(tmp_path_factory.mktemp("older")) as older:
            await Harness(older)._empty_servers()
            await kept.load(kept.FOLDERS[0], older)
            assert "Saved" in (await run(BACK_UP, **at(older))).ok
            before = await version_of(older), await verified_alone(older)
    with Servers(tmp_path_factory.mktemp("newer")) as newer:
        restored = await run(RESTORE_STREAMS + RESTORE_ROWS + RECONCILE, **at(newer))
        assert "Rows mended: 0." in restored.ok
        assert await version_of(newer) != before[0]
        assert await verified_alone(newer) == before[1] > 10


async def version_of(servers):
    async with Broker.open(servers.nats_url) as broker:
        return broker.nc._server_info["version"]


async def verified_alone(servers):
    report = await verified(servers)
    assert report.clean, report
    return report.conversations
