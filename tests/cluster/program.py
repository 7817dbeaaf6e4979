"""A nats-server that is new enough for a cluster, which Debian 12's is not."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from turnlog_services.doctor.jetstream import check_version
from turnlog_services.servers.cache import Cache, cache_folder
from turnlog_services.servers.install_nats import PRIVATE_APT, from_release
from turnlog_services.servers.programs import Program, find_nats

CACHE = Cache(cache_folder(), progress=False)


def output(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def from_debian_13(mirror):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for folder in ("lists/partial", "cache/archives/partial"):
            (scratch / folder).mkdir(parents=True)
        (scratch / "sources.list").write_text(f"deb {mirror} trixie main\n")
        sources = f'Dir::Etc::SourceList "{scratch}/sources.list"; Dir::Etc::SourceParts "-";'
        (scratch / "apt.conf").write_text(PRIVATE_APT.format(scratch=scratch) + sources)
        for command in (["update"], ["download", "nats-server"]):
            output("apt-get", "-c", "apt.conf", *command, cwd=scratch)
        output("dpkg-deb", "--extract", next(scratch.glob("*.deb")), scratch)
        return next(scratch.glob("usr/*bin/nats-server")).read_bytes()


def install(folder):
    mirrors = []
    if shutil.which("apt-get"):
        listing = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
        mirrors = [uri for uri in output("apt-get", *listing).split() if uri.endswith("/debian/")]
    (folder / "nats-server").write_bytes(from_debian_13(mirrors[0]) if mirrors else from_release())
    (folder / "nats-server").chmod(0o755)


def version_of(path):
    return re.search(r"v(\S+)$", output(path, "--version").strip())[1]


def for_cluster():
    program = find_nats(CACHE)
    if check_version(version_of(program.path), in_cluster=True).level == "ok":
        return program
    path = CACHE.provide("nats-server-for-clusters", install) / "nats-server"
    return Program(path, tuple(map(int, version_of(path).split(".")[:2])))
