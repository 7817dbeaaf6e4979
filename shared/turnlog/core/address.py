"""Where a conversation lives. Its parts go into subjects, so they are checked on the way in."""

import re
from dataclasses import dataclass

from turnlog.errors import Invalid

DEFAULT_TENANT = "default"
_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")


def check_id(kind: str, id: str) -> str:
    if not _ID.fullmatch(id):
        allowed = "1 to 128 letters, digits, '_' or '-'"
        raise Invalid(f"The {kind} {id[:140]!r} is not allowed: use {allowed}.")
    return id


@dataclass(frozen=True, slots=True)
class Address:
    tenant: str
    conversation: str

    def __post_init__(self) -> None:
        check_id("tenant", self.tenant)
        check_id("conversation id", self.conversation)
