"""What `serve` refuses, and what `doctor` finds."""

import asyncio
import json
import os
import subprocess

import pytest
from yarl import URL

from tests.cluster.nodes import Node
from tests.crashes.cluster import TURNLOG, until, verified
from tests.crashes.ledger_app import billing
from tests.identity.provider import Provider
from turnlog.app.app import App
from turnlog.errors import TurnlogError
from turnlog.log import bookmarks, changes, streams
from turnlog.log.broker import Broker, checked
from turnlog.log.log import Log
from turnlog.nats_options import NatsOptions
from turnlog.settings import Settings, without_credentials
from turnlog.store.database import Database
from turnlog.testing import Reply
from turnlog_services import runtime
from turnlog_services.doctor import jetstream, progress
from turnlog_services.doctor.examination import Examination

STREAM = streams.name(1)
SOUND = {
    "name": STREAM,
    "storage": "file",
    "retention": "limits",
    **streams.partition_config(1, streams.DEFAULT_PARTITIONS),
}


def environ(servers, **more):
    return {
        "TURNLOG_NATS_URL": servers.nats_url,
        "TURNLOG_DATABASE_URL": servers.database_url,
        "TURNLOG_SECRET": servers.secret,
        "OPENAI_API_KEY": "never-printed",
        **more,
    }


async def trouble(servers, **more):
    findings = await Examination().run(environ(servers, **more), None)
    assert all(each.fix for each in findings if each.level != "ok")
    return {(each.level, each.check): each.message for each in findings if each.level != "ok"}


async def doctor(variables, *arguments):
    clean = {k: v for k, v in os.environ.items() if "TURNLOG_" not in k and "_API_KEY" not in k}
    command = [*TURNLOG, "doctor", *arguments]
    return await asyncio.to_thread(
        subprocess.run, command, env=clean | variables, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("settings", "harm"),
    [
        ({"storage": "memory"}, "kept in memory"),
        ({"retention": "interest"}, "retention: interest"),
        ({"retention": "workqueue"}, "retention: workqueue"),
        ({"max_age": 10**15}, "max_age"),
        ({"max_bytes": 10**8, "discard": "old"}, "discard: old"),
        ({"max_msgs": 10**8, "discard": "old"}, "discard: old"),
        ({"max_msgs_per_subject": 100}, "one subject"),
        ({"sealed": True}, "sealed"),
        ({"no_ack": True}, "no_ack"),
        ({"mirror": {"name": streams.name(0)}, "subjects": None, "republish": None}, "mirror"),
        ({"sources": [{"name": streams.name(0)}]}, "other streams"),
        ({"republish": None}, "republish"),
        ({"description": "turnlog partition 1 of 2"}, "this log's partitions"),
    ],
)
async def test_unsafe_stream_settings_are_refused(turnlog_servers, settings, harm):
    async with Broker.open(turnlog_servers.nats_url) as broker:
        await broker.api(f"STREAM.DELETE.{STREAM}")
        # A stream can be sealed only once it exists.
        checked(await broker.api(f"STREAM.CREATE.{STREAM}", **SOUND | settings | {"sealed": False}))
        if "sealed" in settings:
            checked(await broker.api(f"STREAM.UPDATE.{STREAM}", **SOUND | settings))
    chosen = Settings(nats_url=turnlog_servers.nats_url, database_url=turnlog_servers.database_url)
    with pytest.raises(TurnlogError, match=f"{STREAM} .*{harm}.*`nats stream"):
        async with runtime.running(App([billing]), chosen, ["projector"]):
            pass


async def test_doctor_finds_them_too_and_a_full_stream(turnlog):
    await turnlog._empty_servers()
    async with Broker.open(turnlog.servers.nats_url) as broker:
        odd = {"storage": "memory", "max_msgs": 1, "deny_delete": True}
        checked(await broker.api(f"STREAM.CREATE.{STREAM}", **SOUND | odd))
        await streams.ensure(broker)
        checked(await broker.request(streams.subject(1, "default.c.frames"), b"filler"))
    found = await trouble(turnlog.servers)
    assert "kept in memory" in found["fault", "streams"]
    assert "deny_delete" in found["warning", "streams"]
    assert "max_msgs" in found["fault", "space"]


@pytest.mark.parametrize(
    "settings", [{"persist_mode": "async"}, {"subject_transform": {"src": ">", "dest": "x.>"}}]
)
def test_so_are_those_of_newer_servers(settings):
    (finding,) = jetstream.check_settings({STREAM: {"config": SOUND | settings}})
    assert finding.level == "fault" and next(iter(settings)) in finding.message + finding.fix


@pytest.mark.parametrize(
    ("version", "alone", "in_cluster"),
    [
        ("2.8.4", "fault", "fault"),
        ("2.9.10", "ok", "fault"),
        ("2.10.22", "ok", "fault"),
        ("2.10.23", "ok", "ok"),
        ("2.12.0-RC.1", "ok", "ok"),
    ],
)
def test_versions(version, alone, in_cluster):
    assert jetstream.check_version(version, in_cluster=False).level == alone
    assert jetstream.check_version(version, in_cluster=True).level == in_cluster


async def test_replicas_need_a_cluster(turnlog):
    with pytest.raises(TurnlogError, match="TURNLOG_REPLICAS is 3, and NATS is a single server"):
        async with Log.open(turnlog.servers.nats_url, NatsOptions(replicas=3)):
            pass


async def test_it_creates_nothing(turnlog):
    servers = turnlog.servers
    await turnlog._empty_servers()
    assert set(await trouble(servers)) == {("warning", "streams"), ("warning", "schema")}
    async with Broker.open(servers.nats_url) as broker:
        assert await broker.js.streams_info() == []
    async with Database.open_unmigrated(servers.database_url) as database:
        assert (await database.fetch("select to_regnamespace('turnlog')"))[0][0] is None


async def test_the_command(turnlog):
    servers = turnlog.servers
    async with turnlog.serve(billing) as app:
        app.provider.script(Reply("Hello."))
        await app.ask("Hi")
        done = await doctor(environ(servers), "--json")
        report = json.loads(done.stdout)
        assert (done.returncode, report["healthy"]) == (0, True), done.stdout
        assert {each["check"] for each in report["findings"] if each["level"] == "ok"} >= {
            *("nats", "streams", "postgres", "schema", "partitions"),
            *("lag", "workers", "set aside", "secret", "keys"),
        }

        await app.conversations.sources.database.fetch(
            "update turnlog.conversations set set_aside = 'odd \x1b[2J record'"
        )
        done = await doctor(environ(servers, TURNLOG_SECRET="short"), "tests.crashes.ledger_app")
    assert (done.returncode, done.stderr) == (1, "")
    for said in ("turnlog rebuild test", "odd \\x1b[2J", "TURNLOG_SECRET", "ANTHROPIC_API_KEY"):
        assert said in done.stdout
    assert "never-printed" not in done.stdout


async def test_lag_missing_workers_and_a_halted_partition(turnlog):
    servers = turnlog.servers
    async with turnlog.serve(billing, only=["gateway"]) as app:
        await app.user.send("c", "billing", "Hi")
        found = await trouble(servers, TURNLOG_PARTITIONS="8")
        assert set(found) == {("fault", "lag"), ("warning", "workers"), ("warning", "streams")}
    async with turnlog.serve(billing, only=["projector"]) as app:

        async def caught_up():
            return ("fault", "lag") not in await trouble(servers)

        await until(caught_up)
    async with Database.open(servers.database_url) as database:
        await database.fetch("update turnlog.checkpoints set seq = seq + 9 where seq > 0")
    assert "behind Postgres" in (await trouble(servers))["fault", "partitions"]


async def test_changes_that_are_held_back_and_each_fix(turnlog, monkeypatch):
    monkeypatch.setattr(progress, "LAG_SECONDS", 0)

    async def fixes():
        findings = await Examination().run(environ(turnlog.servers), None)
        return " ".join(each.fix for each in findings if each.level == "fault")

    async def limit(broker, messages):
        config = (await streams.info(broker, changes.STREAM))["config"] | {"max_msgs": messages}
        checked(await broker.api(f"STREAM.UPDATE.{changes.STREAM}", **config))

    async with turnlog.serve(billing) as app:
        await limit(app.conversations.sources.log.broker, 1)
        app.provider.script(Reply("Hello."))
        await app.ask("Hi")
        assert (await verified(turnlog.servers)).clean
        assert "Make room in TURNLOG_CHANGES" in (said := await fixes())
        assert "Raise max_msgs" in said
    async with Broker.open(turnlog.servers.nats_url) as broker:
        await limit(broker, -1)
    assert await fixes() == "Start a projector."

    async def is_mended():
        return not await fixes()

    async with turnlog.serve(billing):
        await until(is_mended)


async def test_a_server_that_refuses_leaves_the_other_checks(turnlog):
    url = turnlog.servers.database_url.replace("turnlog:", "turnlog:wrong", 1)
    found = await trouble(turnlog.servers, TURNLOG_DATABASE_URL=url, TURNLOG_SECRET="")
    assert "wrong" not in found["fault", "postgres"]
    assert ("fault", "secret") in found


async def test_a_missing_approval_service(turnlog, capsys):
    async with turnlog.serve(billing, only=set(runtime.SERVICES) - {"approvals"}):
        assert "approval service" in (await trouble(turnlog.servers))["warning", "workers"]
        async with turnlog.serve(billing, only=["approvals"]):
            assert ("warning", "workers") not in await trouble(turnlog.servers)
    assert "decision_failed" not in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("stream", "check"),
    [(f"OBJ_{streams.OBJECTS}", "streams"), (STREAM, "streams"), (streams.name(0), "partitions")],
)
async def test_a_lost_stream_is_a_fault(turnlog, stream, check):
    async with turnlog.serve(billing) as app:
        app.provider.script(Reply("Hello."))
        await app.ask("Hi")
        assert (await verified(turnlog.servers)).clean
    async with Broker.open(turnlog.servers.nats_url) as broker:
        await broker.js.delete_stream(stream)
    assert ("fault", check) in await trouble(turnlog.servers)


async def test_a_role_that_only_reads(turnlog):
    url = turnlog.servers.database_url
    async with Database.open(url) as database:
        await database.fetch("create role onlooker login password 'p' in role pg_read_all_data")
        try:
            theirs = str(URL(url).with_user("onlooker").with_password("p"))
            found = await trouble(turnlog.servers, TURNLOG_DATABASE_URL=theirs)
        finally:
            await database.fetch("drop role onlooker")
    assert "may not write" in found["fault", "schema"]


async def test_a_server_at_its_limit_and_trial_writes_that_leave_nothing(turnlog, tmp_path):
    with Node(tmp_path / "nats", jetstream={"store_dir": ".", "max_file_store": 1 << 20}) as node:
        async with Log.open(node.url) as log:
            await bookmarks.Bookmark(log, "reader", 0).read()
            assert ("fault", "space") not in await trouble(
                turnlog.servers, TURNLOG_NATS_URL=node.url
            )
            assert not any(each.state.messages for each in await log.broker.js.streams_info())
            filler = streams.subject(1, "default.c.frames"), bytes(100_000)
            while "error" not in await log.broker.request(*filler):
                pass
        found = await trouble(turnlog.servers, TURNLOG_NATS_URL=node.url)
    assert "insufficient resources" in found["fault", "space"]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:hunter,hunter@{}/x",
        "postgresql://u:hunter/hunter@{}/x",
        "postgresql://u:hunter?hunter@{}/x",
        "postgresql://u:hunter#hunter@{}/x",
        "postgresql://{}/x?user=u&password=hunter@hunter",
        "postgresql://u:hunter@127.0.0.1:99999/x",
        "u:hunter@{}/x",
        "host=127.0.0.1 password=hunter",
    ],
)
async def test_no_url_shows_its_password(turnlog_servers, url):
    url = url.format(f"127.0.0.1:{turnlog_servers.postgres.port}")
    found = await trouble(turnlog_servers, TURNLOG_DATABASE_URL=url)
    assert "TURNLOG_DATABASE_URL" in found["fault", "postgres"] and "hunter" not in str(found)


def test_nor_does_a_list_of_nodes():
    assert without_credentials("nats://u:a,b@h:1, tls://token@i:2") == "nats://h:1,tls://i:2"
    assert without_credentials("u:hunter@h:1") == "h:1"


@pytest.mark.parametrize(("version", "warned"), [("2.10.27", True), ("2.15.1", False)])
def test_a_cluster_that_a_full_disk_can_empty(version, warned):
    assert bool(jetstream.check_forgetting(version)) == warned


async def test_the_identity_providers_keys(turnlog_servers):
    async with Provider().serving() as idp:

        async def fault():
            return (await trouble(turnlog_servers, **idp.env())).get(("fault", "identity"))

        assert await fault() is None
        idp.withdraw("first")
        assert "no key" in await fault()
        idp.status = 500
        assert "HTTP 500" in await fault()
    assert "cannot be fetched" in await fault()
