import functools
import hashlib
import http.server
import os
import platform
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from turnlog.errors import TurnlogError
from turnlog_services.servers import install_nats, programs
from turnlog_services.servers.cache import SYSTEM_CACHE, Cache
from turnlog_services.servers.process import Account


def program(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{version}'\n")
    path.chmod(0o755)
    return path


def postgres(folder, version):
    program(folder / "initdb", "")
    return program(folder / "postgres", f"postgres (PostgreSQL) {version}")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache on a machine that has no servers and no package manager."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("TURNLOG_NATS_SERVER", raising=False)
    monkeypatch.delenv("TURNLOG_POSTGRES_BIN", raising=False)
    monkeypatch.setattr(programs, "NATS_FOLDERS", ())
    monkeypatch.setattr(programs, "POSTGRES_FOLDERS", ())
    monkeypatch.setattr(programs, "postgres_account", lambda data: None)
    return Cache(tmp_path / "the [cache]", progress=True)


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A release laid out like the makers', on a local HTTP server."""
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    name = f"nats-server-{install_nats.VERSION}-linux-arm64"
    archive = tmp_path / f"{name}.tar.gz"
    with tarfile.open(archive, "w:gz") as members:
        members.add(program(tmp_path / name / "nats-server", "nats-server: v2.15.1").parent, name)
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    (tmp_path / "SHA256SUMS").write_text(f"{'0' * 64}  other.zip\n{digest}  {archive.name}\n")
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(install_nats, "RELEASE", f"http://127.0.0.1:{server.server_port}")
        server.archive, server.requests = archive, requests
        yield server
        server.shutdown()


def test_the_release_is_installed_once_however_many_ask_at_once(cache, release):
    with ThreadPoolExecutor(4) as pool:
        found = set(pool.map(programs.find_nats, [cache] * 4))
    assert found == {(cache.folder / "nats-server" / "nats-server", (2, 15))}
    assert release.requests == ["/SHA256SUMS", f"/{release.archive.name}"]


def test_progress_shows_on_stderr_and_only_while_installing(cache, release, capsys):
    programs.find_nats(cache)
    output = capsys.readouterr()
    assert f"Installing nats-server in {cache.folder}" in output.err
    assert not output.out
    programs.find_nats(cache)
    assert not capsys.readouterr().err


def test_a_release_that_fails_its_checksum_is_refused_and_can_be_tried_again(cache, release):
    whole = release.archive.read_bytes()
    release.archive.write_bytes(whole[:-1])
    with pytest.raises(TurnlogError, match="does not match its published checksum"):
        programs.find_nats(cache)
    assert not list(cache.folder.glob("nats-server/*"))
    release.archive.write_bytes(whole)
    assert programs.find_nats(cache).version == (2, 15)


def test_a_failed_install_names_each_cause(cache, release, tmp_path):
    program(tmp_path / "bin" / "apt-get", "").write_text("#!/bin/sh\necho no mirror\nexit 100\n")
    release.archive.unlink()
    with pytest.raises(TurnlogError, match=r"(?s)TURNLOG_NATS_SERVER.*no mirror.*404"):
        programs.find_nats(cache)


def test_the_machines_nats_is_taken_unless_it_is_too_old(cache, release, tmp_path):
    own = program(tmp_path / "bin" / "nats-server", "nats-server: v2.10.27")
    assert programs.find_nats(cache) == (own, (2, 10))
    program(own, "nats-server: v2.7.4")
    assert programs.find_nats(cache).version == (2, 15)


@pytest.mark.parametrize("setting", ["TURNLOG_NATS_SERVER", "TURNLOG_POSTGRES_BIN"])
def test_a_setting_that_names_nothing_is_an_error(cache, tmp_path, monkeypatch, setting):
    program(tmp_path / "bin" / "nats-server", "nats-server: v2.10.27")
    postgres(tmp_path / "bin", "17.2")
    monkeypatch.setenv(setting, str(tmp_path / "absent"))
    with pytest.raises(TurnlogError, match=f"{setting} cannot be used.*absent"):
        programs.find_nats(cache)
        programs.find_postgres(cache, tmp_path / "data")


def test_existing_data_gets_the_postgres_version_that_wrote_it(cache, tmp_path, monkeypatch):
    newer, older = postgres(tmp_path / "17", "17.2"), postgres(tmp_path / "15", "15.18 (Debian)")
    monkeypatch.setenv("PATH", f"{newer.parent}{os.pathsep}{older.parent}")
    data = tmp_path / "data"
    assert programs.find_postgres(cache, data).path == newer
    data.mkdir()
    (data / "PG_VERSION").write_text("15\n")
    assert programs.find_postgres(cache, data).path == older
    monkeypatch.setenv("TURNLOG_POSTGRES_BIN", str(newer.parent))
    with pytest.raises(TurnlogError, match="written by Postgres 15"):
        programs.find_postgres(cache, data)


def test_a_cache_closed_to_the_postgres_account_is_left_closed(cache, tmp_path):
    tmp_path.chmod(0o700)
    assert cache.open_to(Account(os.getuid() + 1, os.getgid() + 1)).folder == SYSTEM_CACHE
    assert cache.open_to(None) == cache
    assert tmp_path.stat().st_mode & 0o777 == 0o700
