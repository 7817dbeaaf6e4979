"""Installs Postgres from conda-forge.

The work runs in a process of its own, which Ctrl-C can end at any point, which has its own event
loop, and whose umask leaves the programs readable for the account that runs them.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from turnlog_services.servers.process import Command, run


def install_postgres(prefix: Path, major: int) -> None:
    with tempfile.TemporaryDirectory(dir=prefix) as downloads:
        run(
            Command([sys.executable, "-m", __name__, prefix, str(major), downloads]),
            failure=f"Postgres {major} could not be installed from conda-forge. Install it "
            "yourself, and set TURNLOG_POSTGRES_BIN if it is not on PATH. The cause",
        )


async def _install(prefix: Path, major: int, downloads: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [f"postgresql {major}.*"],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(_install(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])))
    except Exception as error:  # rattler's errors share no base class
        sys.exit(str(error))
