import os
import signal
import socket
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import asyncpg
import nats
import psutil
import pytest

from turnlog.errors import TurnlogError
from turnlog_services.servers import Servers
from turnlog_services.servers.cache import Cache, cache_folder
from turnlog_services.servers.programs import find_nats

OWNER = """
import signal, sys, time
from pathlib import Path
from turnlog_services.servers import Servers

signal.signal(signal.SIGINT, signal.default_int_handler)
with Servers(Path(sys.argv[1])) as servers:
    try:
        print(servers.nats_url, servers.database_url, flush=True)
        time.sleep(100)
    except KeyboardInterrupt:
        print("draining", flush=True)
        sys.stdin.read()
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """An awkward place: under a private folder, with odd characters, past Postgres's limit."""
    private = tmp_path_factory.mktemp("private")
    private.chmod(0o700)
    return private.joinpath("""it's "my" $data é""", *["long" * 50] * 6)


@pytest.fixture
def owner(directory):
    """Another process that runs the servers, in a process group of its own like a shell's job."""
    command = [sys.executable, "-c", OWNER, directory]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        process.nats_url, process.database_url = process.stdout.readline().split()
        process.family = psutil.Process(process.pid).children(recursive=True)
        yield process
        process.kill()


def alive(processes):
    def runs(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if runs(process)]


def wait_until_gone(processes):
    deadline = time.monotonic() + 30
    while alive(processes):
        assert time.monotonic() < deadline, alive(processes)
        time.sleep(0.01)


def family(server):
    leader = psutil.Process(server.pid)
    return [leader, leader.parent(), *leader.children()]


async def count_up(servers):
    """Add one record to each server, and return how many each now holds."""
    database = await asyncpg.connect(servers.database_url)
    await database.execute("create table if not exists marks (); insert into marks default values")
    rows = await database.fetchval("select count(*) from marks")
    await database.close()
    broker = await nats.connect(servers.nats_url)
    await broker.jetstream().add_stream(name="marks")
    stored = await broker.jetstream().publish("marks", b"")
    await broker.close()
    assert rows == stored.seq
    return rows


async def test_data_addresses_and_secret_survive_a_restart(directory):
    with Servers(directory) as first:
        count = await count_up(first)
    with Servers(directory) as second:
        assert await count_up(second) == count + 1
    assert (first.nats_url, first.database_url) == (second.nats_url, second.database_url)
    assert first.secret == second.secret
    assert len(bytes.fromhex(first.secret)) >= 32


async def test_postgres_is_durable_and_knows_unicode(directory):
    with Servers(directory) as servers:
        database = await asyncpg.connect(servers.database_url)
        for setting in ("fsync", "synchronous_commit", "full_page_writes"):
            assert await database.fetchval(f"show {setting}") == "on"
        assert await database.fetchval("show server_encoding") == "UTF8"
        assert await database.fetchval("select upper('é')") == "É"
        await database.close()


async def test_servers_listen_on_loopback_and_need_their_password(directory):
    with Servers(directory) as servers:
        for server in (servers.nats, servers.postgres):
            sockets = psutil.Process(server.pid).net_connections("tcp")
            assert [tuple(each.laddr) for each in sockets] == [("127.0.0.1", server.port)]
        with pytest.raises(asyncpg.InvalidPasswordError):
            await asyncpg.connect(servers.database_url, password="wrong")
        with pytest.raises(nats.errors.Error, match="Authorization"):
            await nats.connect(f"nats://127.0.0.1:{servers.nats.port}", allow_reconnect=False)


def test_secrets_are_private_and_no_folder_is_opened_up(directory, tmp_path_factory):
    with Servers(directory) as servers:
        assert psutil.Process(servers.postgres.pid).uids().effective != 0
    for name in ("credentials.json", "nats.conf"):
        assert stat.S_IMODE((directory / name).stat().st_mode) == 0o600
    for folder in (directory, directory.parents[6], tmp_path_factory.getbasetemp()):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert (directory / ".gitignore").read_text() == "*\n"


@pytest.mark.parametrize("end", ["stop", "kill"])
async def test_a_server_comes_back_on_its_port_with_its_data(directory, end):
    with Servers(directory) as servers:
        count = await count_up(servers)
        for server in (servers.nats, servers.postgres):
            processes = family(server)
            getattr(server, end)()
            wait_until_gone(processes)
            with pytest.raises(TurnlogError, match="not running"):
                _ = server.pid
            server.start()
        assert await count_up(servers) == count + 1
        assert ("not properly shut down" in servers.postgres.log.read_text()) == (end == "kill")


def test_an_exception_stops_the_servers_even_frozen_ones(directory):
    with pytest.raises(ZeroDivisionError), Servers(directory) as servers:
        processes = family(servers.nats) + family(servers.postgres)
        os.kill(servers.nats.pid, signal.SIGSTOP)
        raise ZeroDivisionError
    assert not alive(processes)


async def test_ctrl_c_leaves_the_servers_up_until_their_owner_has_drained(owner):
    count = await count_up(owner)
    os.killpg(owner.pid, signal.SIGINT)
    assert owner.stdout.readline() == "draining\n"
    assert await count_up(owner) == count + 1
    owner.stdin.close()
    assert owner.wait() == 0
    assert not alive(owner.family)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_servers_end_with_their_owner(owner, number):
    assert len(alive(owner.family)) >= 4
    owner.send_signal(number)
    wait_until_gone(owner.family)


@pytest.mark.skipif(sys.platform != "linux", reason="needs the parent-death signal")
def test_the_servers_end_when_their_keepers_are_killed_too(owner):
    for keeper in psutil.Process(owner.pid).children():
        keeper.kill()
    owner.kill()
    wait_until_gone(owner.family)


@pytest.mark.parametrize("everything", [False, True])
async def test_a_start_straight_after_a_kill_finds_the_data(owner, directory, everything):
    count = await count_up(owner)
    for process in reversed(owner.family) if everything else []:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    owner.kill()
    owner.wait()
    with Servers(directory) as servers:
        assert servers.database_url == owner.database_url
        assert await count_up(servers) == count + 1


async def test_a_second_user_of_a_folder_is_refused_and_the_first_goes_on(directory):
    with Servers(directory) as servers:
        with pytest.raises(TurnlogError, match="in use by another turnlog"), Servers(directory):
            pass
        assert await count_up(servers)


async def test_a_port_that_was_taken_meanwhile_is_replaced(directory):
    with Servers(directory) as first:
        count = await count_up(first)
    with socket.create_server(("127.0.0.1", first.postgres.port)), Servers(directory) as second:
        assert second.postgres.port != first.postgres.port
        assert second.nats.port == first.nats.port
        assert await count_up(second) == count + 1


def test_a_failed_start_quotes_the_log(directory):
    with Servers(directory) as servers:
        for server in (servers.nats, servers.postgres):
            server.stop()
            taken = socket.create_server(("127.0.0.1", server.port))
            with taken, pytest.raises(TurnlogError, match=r"(?i)address already in use"):
                server.start()


def test_sync_always_is_configured_or_refused(directory):
    servers = Servers(directory, sync_always=True)
    if find_nats(Cache(cache_folder(), progress=False)).version < (2, 10):
        with pytest.raises(TurnlogError, match=r"needs nats-server 2\.10"), servers:
            pass
    else:
        with servers:
            assert '"sync_interval": "always"' in (directory / "nats.conf").read_text()


def test_lost_or_damaged_credentials_are_reported_and_not_replaced(directory):
    with Servers(directory):
        pass
    file = directory / "credentials.json"
    saved = file.read_bytes()
    try:
        file.write_text("{")
        with pytest.raises(TurnlogError, match="is damaged"), Servers(directory):
            pass
        file.unlink()
        with pytest.raises(TurnlogError, match="is missing"), Servers(directory):
            pass
    finally:
        file.write_bytes(b"\xef\xbb\xbf" + saved.replace(b"\n", b"\r\n"))
    with Servers(directory):
        assert file.read_bytes() == saved


def test_a_file_in_place_of_the_folder_is_reported():
    with pytest.raises(TurnlogError, match="File exists"), Servers(Path(__file__)):
        pass


def test_the_documented_example_runs(directory, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "local-servers.md").read_text()
    example = page.split("```python")[1].split("```")[0]
    with Servers(directory):
        (tmp_path / ".turnlog").symlink_to(directory)
    output = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, text=True)
    assert output.startswith("nats://turnlog:")
