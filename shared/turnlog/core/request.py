"""A request to a provider, stored as its difference from the one before.

A body is `head`, then the messages joined by commas, then `]}`. Each turn stores only the messages
that are new, so storage is linear, and any body can be shown exactly as it was sent.

Another program's body may have its messages anywhere. They then go at the `gap` in `head`, whose
own last list is no part of the body.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from turnlog.core.events import RequestChange
from turnlog.core.items import Turn
from turnlog.core.jsontext import dumps

_LAST_LIST = ',"messages":['


class Request(NamedTuple):
    head: str
    messages: list[str]
    gap: int = 0

    @classmethod
    def of(cls, fields: dict[str, Any], key: str, messages: Iterable[Any]) -> "Request":
        """The body that has `fields`, and last the messages under `key`."""
        return cls(dumps({**fields, key: []})[:-2], [dumps(message) for message in messages])

    @classmethod
    def cut(cls, body: bytes, key: str) -> "Request":
        """Another program's body, a JSON object with fields. Raises ValueError."""
        body = body.strip()
        listed = bytes(msgspec.json.decode(body, type=dict[str, msgspec.Raw]).get(key, b""))
        if not listed.startswith(b"["):
            return cls(body[:-1].decode() + _LAST_LIST, [], 1)
        messages, start = [], 1
        for message in msgspec.json.decode(listed, type=list[msgspec.Raw]):
            # With the white space around it.
            end = listed.find(b",", listed.index(message, start) + len(message))
            messages.append(listed[start:end].decode())
            start = end + 1
        before, _, after = body.partition(listed)
        opening = before.decode() + "["
        return cls(f"{opening}]{after[:-1].decode()}{_LAST_LIST}", messages, len(opening))

    def body(self) -> bytes:
        head, gap, messages = self.head, self.gap, ",".join(self.messages)
        if gap:
            return f"{head[:gap]}{messages}{head[gap : -len(_LAST_LIST)]}}}".encode()
        return f"{head}{messages}]}}".encode()


def _replay(turns: Iterable[Turn]) -> tuple[Request, list[str]]:
    """The last request, and every message that a turn has added."""
    head, gap, messages, added = "", 0, list[str](), list[str]()
    for turn in turns:
        if change := turn.request:
            head, gap = change.head or head, change.gap
            del messages[: change.drop]
            messages[change.keep :] = change.add
            for place, first, count in change.reuse:
                messages[place:place] = added[first : first + count]
            added += change.add
    return Request(head, messages, gap), added


def last_request(turns: Iterable[Turn]) -> Request:
    """The request of the last of these turns that has one. They start at turn 0."""
    return _replay(turns)[0]


def difference(before: Request, after: Request) -> RequestChange:
    old, new = before.messages, after.messages
    drop = old.index(new[0]) if new and new[0] in old else 0
    keep, most = 0, min(len(old) - drop, len(new))
    while keep < most and old[drop + keep] == new[keep]:
        keep += 1
    head = None if after.head == before.head else after.head
    return RequestChange(head, drop, keep, tuple(new[keep:]), gap=after.gap)


def difference_from_all(turns: Iterable[Turn], after: Request, instructed: bool) -> RequestChange:
    """For a request that may put any earlier message anywhere.

    If it is `instructed` by its first message, that counts as part of the head.
    """
    before, added = _replay(turns)
    change = difference(before, after)
    numbers = {message: number for number, message in enumerate(added)}
    add, reuse = list[str](), list[tuple[int, int, int]]()
    for place, message in enumerate(change.add, change.keep):
        at, first, count = reuse[-1] if reuse else (-1, 0, 0)
        if at + count == place and added[first + count : first + count + 1] == [message]:
            reuse[-1] = at, first, count + 1
        elif message in numbers and (place or not instructed):
            reuse.append((place, numbers[message], 1))
        else:
            add.append(message)
    return msgspec.structs.replace(change, add=tuple(add), reuse=tuple(reuse))
