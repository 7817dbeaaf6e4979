"""Commands that erase a conversation. Each gives its tombstone, after which it takes no fact."""

from collections.abc import Set
from typing import NamedTuple

from turnlog.core import access
from turnlog.core import events as e
from turnlog.core.conversation import Conversation
from turnlog.core.items import Call
from turnlog.errors import Forbidden

RETENTION = "retention"


class Retention(NamedTuple):
    """Milliseconds without a record. Without `audit`, a conversation with a decision is kept."""

    idle: int
    audit: int | None


def tombstone(c: Conversation, by: str) -> e.Erased:
    if c.head.fork or c.head.copying or not c.runs:
        return e.Erased(by)
    return e.Erased(by, c.runs[0].user.subject, c.runs[-1].agent)


def _calls(c: Conversation) -> list[Call]:
    return [call for turn in c.turns for call in c.calls_of(turn)]


def _deciders(c: Conversation) -> set[str | None]:
    return {call.approval.by for call in _calls(c) if call.approval and call.approval.decision}


def require_eraser(c: Conversation, user: e.User, in_forks: Set[str]) -> None:
    """`in_forks` are those who decided in its forks, which would go with it."""
    if access.audience(c, user) != "operator" and {*_deciders(c), *in_forks} - {user.subject}:
        raise Forbidden(
            "This conversation holds another person's decision, so only an operator can erase it."
        )


def erase(c: Conversation, now: int, *, user: e.User, in_forks: Set[str]) -> list[e.Fact]:
    # An operator can also be rid of a copy that broke off half way.
    if not (c.head.copying and access.is_operator(user)):
        require_eraser(c, user, in_forks)
    return [tombstone(c, user.subject)]


def may_know(erased: e.Erased, user: e.User) -> bool:
    """Whether `user` may learn that there was such a conversation."""
    return access.is_operator(user) or user.subject == erased.user


def expire(c: Conversation, now: int, *, retention: Retention) -> list[e.Fact]:
    period = retention.audit if _deciders(c) else retention.idle
    if period is None or now < c.head.at + period or not c.runs or c.active or c.head.copying:
        return []
    # A proxied program's final output is often a call that never gets a result.
    in_doubt = not c.head.proxied and any(call.unresolved for call in _calls(c))
    return [] if in_doubt else [tombstone(c, RETENTION)]
