"""The life of a call, as one table. The fold checks every move against it."""

from typing import Literal, NamedTuple

State = Literal[
    "preparing", "queued", "awaiting_approval", "running", "succeeded", "failed", "cancelled"
]
Reason = Literal[
    "truncated",
    "invalid_arguments",
    "unknown_tool",
    "needs_approval",
    "sandbox",
    "tool_error",
    "outcome_unknown",
    "rejected",
    "expired",
    "timeout",
    "user",
    "interrupted",
]
Executor = Literal["dispatcher", "external", "provider"]

UNSTARTED: tuple[State, ...] = ("preparing", "awaiting_approval", "queued")
UNSETTLED: tuple[State, ...] = (*UNSTARTED, "running")


class Move(NamedTuple):
    sources: tuple[State, ...]
    target: State
    reasons: tuple[Reason, ...]
    cause: str


MOVES = (
    Move(("preparing",), "queued", (), "the turn ended, arguments valid"),
    Move(("preparing",), "awaiting_approval", (), "likewise, and it needs approval"),
    Move(("awaiting_approval",), "queued", (), "approved or edited"),
    Move(("awaiting_approval",), "cancelled", ("rejected", "expired"), "not approved"),
    Move(("queued",), "running", (), "a dispatcher's claim"),
    Move(("running",), "succeeded", (), "the result"),
    Move(("running",), "queued", (), "an idempotent tool is retried"),
    Move(("running",), "failed", ("tool_error",), "the tool raised"),
    Move(("running",), "cancelled", ("timeout",), "out of time"),
    Move(
        UNSTARTED,
        "failed",
        ("truncated", "invalid_arguments", "unknown_tool", "needs_approval", "tool_error"),
        "it cannot run",
    ),
    Move(("queued",), "failed", ("sandbox",), "a fork may not run it"),
    # From any state, because a log that lost its tail may not show that the call started.
    Move(UNSETTLED, "failed", ("outcome_unknown",), "its outcome was lost"),
    Move(UNSETTLED, "cancelled", ("user", "interrupted"), "stopped, or its turn broke off"),
)

# A provider reports only some of the states that its own calls pass through.
PROVIDER_MOVES = (
    Move(("preparing",), "running", (), "the provider reports progress"),
    Move(("preparing",), "succeeded", (), "the provider's result"),
)


# An outside caller reports nothing but the outcome.
EXTERNAL_MOVES = (
    Move(("queued",), "succeeded", (), "the posted result"),
    Move(("queued",), "cancelled", ("expired",), "no result by the deadline"),
)


def _index(moves: tuple[Move, ...]) -> frozenset[tuple[State, State, Reason | None]]:
    return frozenset(
        (source, move.target, reason)
        for move in moves
        for source in move.sources
        for reason in move.reasons or (None,)
    )


_ALLOWED = {
    "dispatcher": _index(MOVES),
    "external": _index(MOVES + EXTERNAL_MOVES),
    "provider": _index(MOVES + PROVIDER_MOVES),
}


def allows(executor: Executor, source: State, target: State, reason: Reason | None) -> bool:
    return (source, target, reason) in _ALLOWED[executor]
