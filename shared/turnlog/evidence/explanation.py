"""What `explain` says of a conversation."""

from typing import Literal

from msgspec import Struct

from turnlog.evidence.spelling import Kind

METHOD = "This is matching, with no model call: what is not found may have been worked out."

FindingKind = Literal[
    "unknown_argument", "not_looked_up", "not_found", "other_currency", "no_lookup", "no_effect"
]


class Evidence(Struct):
    """A mention in the block `(turn, index)`, and what held it before the model wrote it."""

    turn: int
    index: int
    text: str
    # A call's id, "user" or "instructions". Null if none of them holds it.
    source: str | None
    kind: Kind
    # What had to be assumed for the match, such as which number of a date is the day.
    note: str | None
    # Its place, in code points, in the block's text or in the argument's value.
    start: int
    end: int
    # The argument's name, if the block is a call.
    argument: str | None


class Finding(Struct):
    """Something for the operator to look at, in the block `(turn, index)`."""

    kind: FindingKind
    run: int
    turn: int
    index: int
    message: str


class Explanation(Struct):
    id: str
    seq: int
    method: str
    # Of the model's texts, and of its calls' arguments.
    evidence: list[Evidence]
    arguments: list[Evidence]
    findings: list[Finding]
