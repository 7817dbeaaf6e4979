"""Installs nats-server from the system's packages, or else from its makers' release."""

import hashlib
import io
import platform
import shutil
import tarfile
import tempfile
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

from turnlog.errors import TurnlogError
from turnlog_services.servers.process import Command, run

VERSION = "v2.15.1"
RELEASE = f"https://github.com/nats-io/nats-server/releases/download/{VERSION}"
PROCESSORS = {"x86_64": "amd64", "aarch64": "arm64"}

# Private lists need no root. The system's update hooks would act on the system's own.
PRIVATE_APT = """
Dir::State::Lists "{scratch}/lists";
Dir::Cache "{scratch}/cache";
Acquire::Languages "none";
Acquire::Retries "1";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def install_nats(target: Path, *, check: Callable[[Path], object]) -> None:
    """Put a program at `target` from the first source whose program passes `check`."""
    sources = [source for tool, source in PACKAGE_MANAGERS.items() if shutil.which(tool)]
    causes = []
    for source in [*sources, from_release]:
        try:
            target.write_bytes(source())
            target.chmod(0o755)
            check(target)
        except TurnlogError as error:
            causes.append(f"- {error}")
        else:
            return
    raise TurnlogError(
        "nats-server could not be installed. Install it yourself, and set TURNLOG_NATS_SERVER "
        "if it is not on PATH. What was tried:\n" + "\n".join(causes)
    )


def from_apt() -> bytes:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)

        def call(*arguments: str | Path) -> None:
            run(Command(arguments, cwd=scratch), failure=f"{arguments[0]} failed")

        try:
            call("apt-get", "download", "nats-server")
        except TurnlogError:
            for folder in ("lists/partial", "cache/archives/partial"):
                (scratch / folder).mkdir(parents=True)
            (scratch / "apt.conf").write_text(PRIVATE_APT.format(scratch=scratch))
            # One broken source fails the update, though the one that matters may have answered.
            with suppress(TurnlogError):
                call("apt-get", "-c", "apt.conf", "update")
            call("apt-get", "-c", "apt.conf", "download", "nats-server")
        for package in scratch.glob("*.deb"):
            call("dpkg-deb", "--extract", package, "unpacked")
        for program in scratch.glob("unpacked/usr/*bin/nats-server"):
            return program.read_bytes()
    raise TurnlogError("The package from apt-get holds no nats-server.")


def from_homebrew() -> bytes:
    run(Command(["brew", "install", "nats-server"]), failure="brew failed")
    output = run(Command(["brew", "--prefix", "nats-server"]), failure="brew failed")
    return Path(output.splitlines()[-1], "bin", "nats-server").read_bytes()


def from_release() -> bytes:
    processor = PROCESSORS.get(platform.machine(), platform.machine())
    name = f"nats-server-{VERSION}-{platform.system().lower()}-{processor}"
    file = f"{name}.tar.gz"
    listed = [line.split() for line in _download("SHA256SUMS").decode("latin-1").splitlines()]
    archive = _download(file)
    if [hashlib.sha256(archive).hexdigest(), file] not in listed:
        raise TurnlogError(f"{RELEASE}/{file} does not match its published checksum.")
    with tarfile.open(fileobj=io.BytesIO(archive)) as members:
        for member in members:
            if Path(member.name).name == "nats-server" and (program := members.extractfile(member)):
                return program.read()
    raise TurnlogError(f"{RELEASE}/{file} holds no nats-server.")


def _download(file: str) -> bytes:
    try:
        with urllib.request.urlopen(f"{RELEASE}/{file}", timeout=30) as response:
            return bytes(response.read())
    except (OSError, HTTPException) as error:
        raise TurnlogError(f"{RELEASE}/{file} could not be downloaded: {error}") from error


PACKAGE_MANAGERS = {"apt-get": from_apt, "brew": from_homebrew}
