"""The wheel and the sdist. `make test-packaging` also installs them, which takes minutes."""

import os
import pwd
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests.cli.process import untimed
from tests.cli.test_demo import PLAY
from tests.docs.pages import ROOT

PYTHONS = os.environ.get("TEST_PYTHONS", "").split()
UV = shutil.which("uv") or ROOT / ".tools/bin/uv"
SOURCES = ("shared", "services")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tracked(*folders):
    """With new files, and without deleted ones."""
    names = run("git", "ls-files", "-co", "--exclude-standard", *folders, cwd=ROOT).splitlines()
    return {name for name in names if (ROOT / name).exists()}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The wheel is built from the sdist."""
    run(UV, "build", "--out-dir", folder := tmp_path_factory.mktemp("dist"), ROOT)
    return folder


def test_the_wheel_has_every_source_file_and_no_other(dist):
    with zipfile.ZipFile(*dist.glob("*.whl")) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert names == {name.partition("/")[2] for name in tracked(*SOURCES)}
    assert names >= {
        "turnlog/py.typed",
        "turnlog/store/migrations/0001_projections.sql",
        "turnlog_services/py.typed",
        "turnlog_services/console/static/main.js",
        "turnlog_services/console/templates/layout.html",
    }


def test_the_sdist_has_only_what_builds_and_explains_the_wheel(dist):
    with tarfile.open(*dist.glob("*.tar.gz")) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    beside = {"README.md", "CHANGELOG.md", "pyproject.toml", "PKG-INFO", ".gitignore"}
    assert names == tracked(*SOURCES, "docs") | beside


@pytest.fixture
def folder():
    """Outside the checkout, where a plain user can go."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("python", PYTHONS)
def test_what_pip_installs_plays_the_demo(python, source, dist, folder):
    """As this user, and if that is root, as `nobody` too. Each starts with an empty home."""
    run(python, "-m", "venv", folder / "venv")
    wanted = next(dist.glob("*.whl")) if source == "wheel" else f"git+file://{ROOT}"
    run(folder / "venv/bin/pip", "install", "--no-compile", wanted, cwd=folder)
    accounts = [pwd.getpwuid(os.getuid())] + [pwd.getpwnam("nobody")] * (os.getuid() == 0)
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("TURNLOG_", "XDG_"))}
    for account in accounts:
        (home := folder / account.pw_name).mkdir()
        os.chown(home, account.pw_uid, account.pw_gid)
        who = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        printed = run(
            *(folder / "venv/bin/turnlog", "demo", "--once"),
            cwd=home,
            env=variables | {"HOME": str(home)},
            **(who if account.pw_uid != os.getuid() else {}),
        )
        assert PLAY in untimed(printed)
