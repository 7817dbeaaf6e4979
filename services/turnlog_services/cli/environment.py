"""The TURNLOG_* settings of a command: from its variables, or from the file that `dev` writes."""

import os
from collections.abc import Mapping
from pathlib import Path

from turnlog.errors import TurnlogError

DEV_FOLDER = Path(".turnlog")
DEMO_FOLDER = DEV_FOLDER / "demo"
# In the context of the local operator's token: the person for whom `chat` speaks.
CHATS_AS = "chats_as"
_INSTALLATION = (
    "TURNLOG_URL",
    "TURNLOG_TOKEN",
    "TURNLOG_SECRET",
    "TURNLOG_NATS_URL",
    "TURNLOG_DATABASE_URL",
)


def environment() -> Mapping[str, str]:
    """One source names the installation, so that no credential is sent to another's address."""
    if any(os.environ.get(name) for name in _INSTALLATION):
        return os.environ
    for path in (DEV_FOLDER / "env", DEMO_FOLDER / "env"):
        try:
            lines = path.read_text(encoding="utf-8-sig").splitlines()
        except FileNotFoundError:
            continue
        except (OSError, UnicodeError) as error:
            raise TurnlogError(f"Cannot read {path}: {error}") from error
        pairs = (line.partition("=") for line in lines)
        return {**os.environ, **{name.strip(): value.strip() for name, _, value in pairs}}
    return os.environ
