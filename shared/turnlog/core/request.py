"""A request to a provider, stored as its difference from the one before.

A body is `head`, then the messages joined by commas, then `]}`. Each turn stores only the messages
that are new, so storage is linear, and any body can be shown exactly as it was sent.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from turnlog.core.events import RequestChange
from turnlog.core.items import Turn
from turnlog.core.jsontext import dumps


class Request(NamedTuple):
    head: str
    messages: list[str]

    @classmethod
    def of(cls, fields: dict[str, Any], key: str, messages: Iterable[Any]) -> "Request":
        """The body that has `fields`, and last the messages under `key`."""
        return cls(dumps({**fields, key: []})[:-2], [dumps(message) for message in messages])

    def body(self) -> bytes:
        return f"{self.head}{','.join(self.messages)}]}}".encode()


def last_request(turns: Iterable[Turn]) -> Request:
    """The request of the last of these turns that has one. They start at turn 0."""
    head, messages = "", list[str]()
    for turn in turns:
        if change := turn.request:
            head = change.head or head
            del messages[: change.drop]
            messages[change.keep :] = change.add
    return Request(head, messages)


def difference(before: Request, after: Request) -> RequestChange:
    old, new = before.messages, after.messages
    drop = old.index(new[0]) if new and new[0] in old else 0
    keep, most = 0, min(len(old) - drop, len(new))
    while keep < most and old[drop + keep] == new[keep]:
        keep += 1
    head = None if after.head == before.head else after.head
    return RequestChange(head, drop, keep, tuple(new[keep:]))
