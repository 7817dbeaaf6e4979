"""What a check found."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct):
    level: Literal["ok", "warning", "fault"]
    check: str
    message: str
    fix: str | None = None


def or_ok(findings: list[Finding], check: str, message: str) -> list[Finding]:
    return findings or [Finding("ok", check, message)]
