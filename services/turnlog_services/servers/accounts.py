"""Postgres refuses to run as root, so root lends it a plain account.

That account gets no extra rights, and no folder is opened up for it. It reaches its data through
an inherited descriptor, whatever the permissions of the folders above.
"""

import os
import pwd
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from turnlog_services.servers.process import Account

NOBODY = Account(65534, 65534)


def postgres_account(data: Path) -> Account | None:
    """The account to switch to, if any. Existing data stays with its owner."""
    if os.geteuid() != 0:
        return None
    if data.exists() and (status := data.stat()).st_uid != 0:
        return Account(status.st_uid, status.st_gid)
    for name in ("postgres", "nobody"):
        with suppress(KeyError):
            entry = pwd.getpwnam(name)
            return Account(entry.pw_uid, entry.pw_gid)
    return NOBODY


def hand_over(folder: Path, account: Account | None) -> None:
    if account and folder.stat().st_uid != account.uid:
        # The folder last: an interrupted handover is then done again.
        for path in [*folder.rglob("*"), folder]:
            os.chown(path, *account, follow_symlinks=False)


def can_reach(account: Account | None, folder: Path) -> bool:
    if account is None:
        return True
    folder = folder.resolve()
    return all(_can_enter(account, step.stat()) for step in [folder, *folder.parents])


def _can_enter(account: Account, folder: os.stat_result) -> bool:
    if folder.st_uid == account.uid:
        return bool(folder.st_mode & stat.S_IXUSR)
    return bool(folder.st_mode & (stat.S_IXGRP if folder.st_gid == account.gid else stat.S_IXOTH))


@contextmanager
def shortcut(folder: Path) -> Iterator[tuple[Path, int]]:
    """A path to `folder` for a child that inherits the descriptor, past all folders above it.

    It is also short, and Postgres cuts paths off at 1,024 bytes.
    """
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield Path(f"/proc/self/fd/{descriptor}") if sys.platform == "linux" else folder, descriptor
    finally:
        os.close(descriptor)
