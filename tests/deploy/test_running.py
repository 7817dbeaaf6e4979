"""deploy/, run as processes. `make test-deploy` runs it, and docs/deploy.md says what it needs."""

import asyncio
import contextlib
import os
import subprocess

import aiohttp
import asyncpg
import pytest
from yarl import URL

from tests.crashes.cluster import until
from tests.deploy import image, manifests
from tests.deploy.containers import Machine
from tests.docs.pages import ROOT, blocks
from turnlog import Client, mint_token
from turnlog.testing import Call, Reply, ScriptedProvider, Text, Wait

pytestmark = [
    pytest.mark.skipif(not os.environ.get("TEST_DEPLOY"), reason="`make test-deploy` runs it"),
    pytest.mark.timeout(900),
]
SERVICES = ("gateway", "ingest", "dispatcher", "approvals", "projector")
METRICS = ("/metrics", "/metrics/", "//metrics", "/%6Detrics", "/%2Fmetrics", "/metrics%20")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return image.build(tmp_path_factory.mktemp("image"))


@pytest.fixture
def secrets(tmp_path):
    """By the documented commands."""
    (tmp_path / "deploy").mkdir()
    subprocess.run(
        ["sh", "-ec", blocks(ROOT / "docs/deploy.md", "sh")[0]], cwd=tmp_path, check=True
    )
    made = dict(line.split("=") for line in (tmp_path / "deploy/.env").read_text().split())
    # NATS would take this for a number.
    return made | {"NATS_PASSWORD": "12e" + made["NATS_PASSWORD"]}


async def create_database(servers, variables):
    """As the Postgres image does."""
    user, password = variables["POSTGRES_USER"], variables["POSTGRES_PASSWORD"]
    connection = await asyncpg.connect(servers.database_url)
    await connection.execute(f"drop database if exists {user} with (force)")
    await connection.execute(f"create database {user}")
    await connection.close()
    assert URL(servers.database_url).user == user and URL(servers.database_url).password == password


def test_the_image_has_its_bytecode(built):
    assert list(built[1].parent.glob("opt/turnlog/lib/*/site-packages/turnlog/__pycache__/*.pyc"))


def test_compose_has_no_default_for_a_secret(secrets):
    for name in secrets:
        refused = manifests.compose("config", **secrets | {name: ""})
        assert refused.returncode and name in refused.stderr


def test_the_manifests_fit_the_schemas_of_kubernetes(tmp_path):
    (file := tmp_path / "all.yaml").write_text(manifests.kustomized())
    command = ["uv", "tool", "run", "kubernetes-validate@1.37.0", "--strict", file]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.stdout.count(" passed for ") == file.read_text().count("\nkind: "), checked


@pytest.mark.parametrize("read", [manifests.of_compose, manifests.of_kubernetes])
async def test_it_serves_drains_and_survives(read, built, secrets, turnlog_servers, tmp_path):
    secrets["POSTGRES_PASSWORD"] = URL(turnlog_servers.database_url).password
    by_name = {each.name: each for each in read(secrets)}
    await create_database(turnlog_servers, by_name.pop("postgres").variables)
    brokers = [each for name, each in by_name.items() if name.startswith("nats")]
    services, edge = [by_name[name] for name in SERVICES], by_name["edge"]
    gateway, ingest = services[:2]
    assert len(by_name) == len(brokers) + len(services) + 1
    assert built[2] == gateway.command[:-2]

    async with ScriptedProvider() as provider, contextlib.AsyncExitStack() as stack:
        enter, machine = stack.enter_async_context, Machine(tmp_path, built, provider.env, stack)
        machine.forward("postgres", 5432, turnlog_servers.postgres.port)
        for group in (brokers, services, [edge]):
            await machine.up(group)
        url, http = (
            f"http://127.0.0.1:{machine.port('edge', 8080)}",
            await enter(aiohttp.ClientSession()),
        )

        async def client(*arguments):
            token = (await machine.run(gateway, "turnlog", "token", *arguments)).stdout.strip()
            return await enter(Client(url, token))

        user, finance = await client("ada"), await client("bob", "--role", "finance")
        # Nearly the longest token that the console takes, and one with many groups.
        long, longer = (
            mint_token("ada", roles=["x" * 200] * count, secret=secrets["TURNLOG_SECRET"])
            for count in (14, 50)
        )
        async with http.get(url, params={"token": long}, allow_redirects=False) as response:
            assert response.status == 303
        bearer = {"Authorization": f"Bearer {longer}"}
        async with http.get(f"{url}/v1/approvals", headers=bearer) as response:
            assert response.status == 200
        for check in (each for each in gateway.probes if isinstance(each, list)):
            # It becomes a free port of loopback.
            proxy = "http_proxy=http://nowhere:3128"
            assert (await machine.run(gateway, "env", proxy, *check)).returncode == 0
        for path in METRICS:
            async with http.get(URL(url + path, encoded=True)) as response:
                assert response.status == 404, path
        async with http.get(
            f"http://127.0.0.1:{machine.port('gateway', 8000)}/metrics"
        ) as response:
            assert response.status == 200
        for broker in brokers:
            async with http.get(f"http://127.0.0.1:{machine.port(broker.name, 8222)}/varz") as varz:
                about = await varz.json()
                assert about["auth_required"] and about["jetstream"]["config"]["sync_always"]

        # The half arrives through nginx, and the stopping worker finishes its turn.
        gate, refund = asyncio.Event(), Call("refund", {"id": "INV-1", "amount": 5})
        provider.script(Reply(Text(["Half", Wait(gate), "."]), refund), Reply("Done."))
        await user.send("c", "refunds", "Refund it.")
        async for view in user.follow("c"):
            if view.answer == "Half":
                break
        stopping = asyncio.create_task(asyncio.to_thread(machine.stop, ingest))
        probe = f"http://127.0.0.1:{machine.port('ingest', 8000)}/readyz"

        async def is_draining():
            async with http.get(probe) as response:
                return response.status == 503

        await until(is_draining)
        gate.set()
        assert await stopping == 0
        waiting = await user.wait("c")
        assert [turn.status for turn in waiting.turns] == ["complete", "complete"]

        for each in (*brokers, *services):
            machine.kill(each)
        for group in (brokers, services):
            await machine.up(group)
        assert await user.view("c") == waiting
        await until(lambda: finance.approve("c", waiting.calls[0].id))
        assert (await user.wait("c")).answer == "Done."

        snapshots = "../opt/turnlog/snapshots.py"
        for command in ("turnlog doctor", f"python {snapshots} save /tmp/backup"):
            done = await machine.run(gateway, *command.split())
            assert done.returncode == 0, done.stdout + done.stderr
        assert {machine.stop(each) for each in (edge, *services)} == {0}
        for each in brokers:
            machine.stop(each)
            (machine.root(each) / "data").rename(machine.root(each) / "lost")
        await machine.up(brokers)
        for command in (f"python {snapshots} restore /tmp/backup", "turnlog rebuild"):
            done = await machine.run(gateway, *command.split())
            assert done.returncode == 0, done.stdout + done.stderr
        await machine.up([gateway, edge])
        assert (await user.view("c")).answer == "Done."
        assert not any("Traceback" in machine.log(each) for each in services)
