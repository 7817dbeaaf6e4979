"""How two conversations differ, leaving out what always does: times, sequences and ids."""

from difflib import SequenceMatcher
from itertools import zip_longest
from os.path import commonprefix
from typing import Any, Literal

import msgspec
from msgspec import Struct

from turnlog.core import show, view
from turnlog.core.conversation import Conversation
from turnlog.evidence.requests import Setup, setups

_encode = msgspec.json.Encoder(order="sorted").encode
_COMPARED = (
    "kind",
    "text",
    "type",
    "file",
    "name",
    "args",
    "state",
    "reason",
    "result",
    "files",
    "error",
    "decision",
)


class Change(Struct):
    """A block that only one side has, or a pair that differs in `fields`."""

    role: Literal["user", "assistant"]
    a: view.Block | None
    b: view.Block | None
    fields: list[str]


class Setting(Struct):
    name: str
    a: Any
    b: Any


class Diff(Struct):
    a: str
    b: str
    # How many blocks are the same in both.
    same: int
    changes: list[Change]
    # Of the last request and the last run: the model, the instructions, each tool, the status.
    settings: list[Setting]


class _Entry(Struct):
    role: Literal["user", "assistant"]
    block: view.Block
    content: dict[str, bytes]


def diff(a: Conversation, a_id: str, b: Conversation, b_id: str) -> Diff:
    ours, theirs = _entries(a, a_id), _entries(b, b_id)
    keys = [[(e.role, *e.content.values()) for e in side] for side in (ours, theirs)]
    # A fork shares a long start, which the matcher would be slow on if its blocks repeat.
    same = start = parting(*keys)
    ours, theirs, changes = ours[start:], theirs[start:], []
    for tag, i, j, k, m in SequenceMatcher(None, keys[0][start:], keys[1][start:]).get_opcodes():
        for one, other in zip_longest(ours[i:j], theirs[k:m]):
            found = [] if tag == "equal" else _changes(one, other)
            same += not found
            changes += found
    left, right = _settings(a), _settings(b)
    names = (name for name in left | right if left.get(name) != right.get(name))
    settings = [Setting(name, left.get(name), right.get(name)) for name in names]
    return Diff(a_id, b_id, same, changes, settings)


def _entries(c: Conversation, id: str) -> list[_Entry]:
    blocks = show.whole(c, id, "operator").transcript
    return [
        _Entry(
            c.turns[each.turn].role, each, {name: _encode(field(each, name)) for name in _COMPARED}
        )
        for each in blocks
    ]


def field(block: view.Block, name: str) -> Any:
    """What is compared under a name of a change's `fields`."""
    if isinstance(block, view.Call):
        if name == "decision":
            return block.approval and block.approval.decision
        if name == "args" and block.args is None:
            return block.args_text
    return getattr(block, name, None)


def parting(a: Any, b: Any) -> int:
    """The length of the start that two texts or lists share."""
    return len(commonprefix([a, b]))  # noqa: RUF071 (these are no paths)


def _changes(a: _Entry | None, b: _Entry | None) -> list[Change]:
    if a and b and (a.role, a.block.kind) == (b.role, b.block.kind):
        fields = [name for name, value in a.content.items() if b.content[name] != value]
        return [Change(a.role, a.block, b.block, fields)] if fields else []
    removed = [Change(a.role, a.block, None, [])] if a else []
    return removed + ([Change(b.role, None, b.block, [])] if b else [])


def _settings(c: Conversation) -> dict[str, Any]:
    *_, setup = Setup(), *setups(c.turns)
    named = {"status": c.runs[-1].status, "agent": c.runs[-1].agent, **(setup.settings or {})}
    named["instructions"] = setup.instructions
    for tool in setup.tools or ():
        inner = tool.get(str(tool.get("type")))
        name = (inner if isinstance(inner, dict) else tool).get("name")
        named[f"tool {name or tool.get('type')}"] = tool
    return named
