import contextlib
import errno
import os
import shutil
import subprocess

import pytest


class Disk:
    """A small file system in place of a server's data folder."""

    def __init__(self, server, stack):
        self._ballast = server.data / "ballast"
        server.stop()
        before = server.data.rename(server.data.with_suffix(".before"))
        server.data.mkdir()
        command = ["mount", "-t", "tmpfs", "-o", "size=192m", "tmpfs", server.data]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            pytest.skip(f"It needs to mount a tmpfs: {done.stderr}")
        stack.callback(subprocess.run, ["umount", server.data], check=True)
        stack.callback(server.kill)
        shutil.copytree(before, server.data, dirs_exist_ok=True)
        server.start()

    def fill(self):
        with self._ballast.open("ab", buffering=0) as file, pytest.raises(OSError) as full:
            while True:
                file.write(bytes(1 << 20))
        assert full.value.errno == errno.ENOSPC

    def make_room(self):
        self._ballast.unlink()


@pytest.fixture
async def stack():
    if not os.environ.get("TEST_DISK"):
        pytest.skip("`make test-disk` runs it")
    async with contextlib.AsyncExitStack() as stack:
        yield stack
