"""Postgres behind PgBouncer in transaction mode. `make test-pgbouncer` runs it."""

import asyncio
import contextlib
import os
import random
import subprocess
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from tests.crashes import test_chaos as chaos
from tests.crashes.cluster import Cluster, free_port, verified
from tests.crashes.traffic import model
from turnlog.log.log import Log
from turnlog.repair.commands import rebuild
from turnlog.store.database import Database
from turnlog.testing import ScriptedProvider
from turnlog_services.doctor.examination import Examination
from turnlog_services.runtime import SERVICES

# Few sessions, taken in turn, so that no client gets the one that it had before.
CONFIGURATION = """
[databases]
turnlog = host={0.hostname} port={0.port} user={0.username} password={0.password} dbname={name}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 6
server_round_robin = 1
"""


@pytest.fixture
async def cluster(turnlog, tmp_path):
    await turnlog._empty_servers()
    local, port, file = turnlog.servers, free_port(), tmp_path / "pgbouncer.ini"
    direct = urlsplit(local.database_url)
    file.write_text(CONFIGURATION.format(direct, name=direct.path[1:], port=port))
    user = ["--user", "nobody"] if os.geteuid() == 0 else []
    servers = SimpleNamespace(
        nats_url=local.nats_url,
        database_url=f"postgresql://turnlog@127.0.0.1:{port}/turnlog",
        secret=local.secret,
    )
    async with ScriptedProvider() as provider, contextlib.AsyncExitStack() as stack:

        async def start():
            command = ["pgbouncer", "--quiet", *user, file]
            servers.pgbouncer = await asyncio.to_thread(subprocess.Popen, command)
            stack.enter_context(servers.pgbouncer)
            stack.callback(servers.pgbouncer.kill)

        servers.start_pgbouncer = start
        await start()
        provider.script(model)
        yield Cluster(servers, provider, tmp_path, stack)


@pytest.mark.timeout(600)
async def test_everything_works_through_it(cluster):
    servers, pick = cluster.servers, random.Random(chaos.SEED)
    await cluster.start(*SERVICES, "projector", lease=3)

    async def kill(_, name):
        if name != "pgbouncer":
            await chaos.inflict(cluster, pick, "kill", name)
            return
        servers.pgbouncer.kill()
        servers.pgbouncer.wait()
        await servers.start_pgbouncer()

    count = await chaos.endure(cluster, pick, [("kill", "pgbouncer"), ("kill", "projector")], kill)
    assert count["runs finished"] and not count["runs failed"]

    operator = cluster.client(cluster.running("gateway")[0], "boss", ["operator"])
    listed = [each.id async for each in operator.conversations()]
    async with Log.open(servers.nats_url) as log, Database.open(servers.database_url) as database:
        await database.fetch("drop schema turnlog cascade")
        await rebuild(log, database)
    report = await verified(servers)
    assert report.clean and report.conversations == len(listed)

    variables = {
        "TURNLOG_NATS_URL": servers.nats_url,
        "TURNLOG_DATABASE_URL": servers.database_url,
        "TURNLOG_SECRET": servers.secret,
    }
    findings = await Examination().run(variables, None)
    assert not [each for each in findings if each.level == "fault"]
    assert any("behind a pooler" in each.message for each in findings)
    for service in cluster.services:
        assert "Traceback" not in service.log.read_text(), service.log.read_text()[-4000:]
