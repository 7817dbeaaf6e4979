"""Which tools failed in a run, and whether the agent recovered."""

from collections.abc import Iterator
from typing import NamedTuple

from turnlog.core import view


class Setback(NamedTuple):
    """A tool that failed in a run, and what succeeded in a later turn: itself, or else another."""

    name: str
    times: int
    then: str | None


def setbacks(calls: list[view.Call]) -> Iterator[Setback]:
    failed: dict[str, list[int]] = {}
    for call in calls:
        if (call.state == "failed" or call.reason == "timeout") and not call.may_have_run:
            failed.setdefault(call.name, []).append(call.turn)
    for name, turns in failed.items():
        later = [call.name for call in calls if call.state == "succeeded" and call.turn > turns[-1]]
        yield Setback(name, len(turns), name if name in later else next(iter(later), None))
