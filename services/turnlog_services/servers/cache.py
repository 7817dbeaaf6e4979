"""Where the programs go that the machine lacks."""

import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from turnlog_services.servers.accounts import can_reach
from turnlog_services.servers.files import lock
from turnlog_services.servers.process import Account

SYSTEM_CACHE = Path("/var/cache/turnlog")


def cache_folder() -> Path:
    if named := os.environ.get("TURNLOG_CACHE"):
        return Path(named).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "turnlog").resolve()


@dataclass(frozen=True)
class Cache:
    folder: Path
    progress: bool

    def open_to(self, account: Account | None) -> "Cache":
        """This cache, or the system's if `account` could not run a program from this one."""
        _make_public(self.folder)
        return self if can_reach(account, self.folder) else replace(self, folder=SYSTEM_CACHE)

    def provide(self, name: str, install: Callable[[Path], None]) -> Path:
        """The folder `name`, filled by `install` once however many processes ask at a time."""
        target = self.folder / name
        # A marker rather than a rename, because conda packages record where they were installed.
        complete = target / ".complete"
        if complete.exists():
            return target
        _make_public(self.folder)
        with self._showing(f"Installing {name} in {self.folder}"):
            held = lock(self.folder / f"{name}.lock", patience=math.inf)
            assert held
            with held:
                if not complete.exists():
                    shutil.rmtree(target, ignore_errors=True)
                    _make_public(target)
                    install(target)
                    complete.touch()
        return target

    @contextmanager
    def _showing(self, activity: str) -> Iterator[None]:
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        console = Console(stderr=True, quiet=not self.progress)
        console.print(f"{activity} (first start only)", markup=False, soft_wrap=True)
        columns = SpinnerColumn(), TextColumn("Downloading and unpacking"), TimeElapsedColumn()
        silent = not (self.progress and console.is_terminal)
        with Progress(*columns, console=console, transient=True, disable=silent) as progress:
            progress.add_task(activity, total=None)
            yield


def _make_public(folder: Path) -> None:
    """Create a folder that any user can enter, whatever the umask. One that exists is left be."""
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        return
    folder.chmod(0o755)
