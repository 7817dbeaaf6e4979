"""The items of a conversation as the fold keeps them: runs, turns, blocks and calls.

They hold everything, including what only operators or the model may see; `core.view` filters.
Each has the `seq` of the last record that changed it.
"""

from array import array
from bisect import bisect_right
from typing import Any, Literal

from msgspec import Struct

from turnlog.core.events import (
    Blame,
    Cut,
    Decision,
    File,
    Format,
    FrontTool,
    Policy,
    Price,
    RequestChange,
    RunOutcome,
    RunReason,
    Source,
    StopRequested,
    TurnOutcome,
    Usage,
    User,
    call_id,
)
from turnlog.core.lifecycle import UNSETTLED, Executor, Reason, State

RunStatus = Literal["queued", "running", "waiting", RunOutcome]
TurnStatus = Literal["streaming", TurnOutcome]
Kind = Literal["text", "thinking", "call", "other"]


class Item(Struct, eq=False, kw_only=True, omit_defaults=True, tag_field="item"):
    seq: int = 0


class Run(Item, kw_only=True, tag="run"):
    run: int
    agent: str
    user: User
    max_turns: int
    received_at: int
    received_seq: int
    trace_id: str
    status: RunStatus = "queued"
    # The message, until the run starts and it becomes a turn.
    text: str | None = None
    files: tuple[File, ...] = ()
    message_id: str | None = None
    tools: tuple[FrontTool, ...] = ()
    replaces: int | None = None
    fallback: bool = False
    model: str | None = None
    traceparent: str | None = None
    retry_of: int | None = None
    first_turn: int | None = None
    started_at: int | None = None
    ended_at: int | None = None
    stop: StopRequested | None = None
    reason: RunReason | None = None
    error: str | None = None
    detail: str | None = None
    marked_wrong: bool = False
    usage: Usage | None = None
    cost: float | None = None


class Turn(Item, kw_only=True, tag="turn"):
    turn: int
    run: int
    role: Literal["user", "assistant"]
    status: TurnStatus
    started_at: int
    started_seq: int
    first_text_at: int | None = None
    ended_at: int | None = None
    attempt: int = 1
    worker: str | None = None
    format: Format | None = None
    model: str | None = None
    request: RequestChange | None = None
    private_tools: tuple[str, ...] = ()
    show_thinking: bool = True
    stop_reason: str | None = None
    # Kept only until the turn ends and has its cost.
    prices: tuple[Price, ...] = ()
    usage: Usage | None = None
    cost: float | None = None
    error: str | None = None
    detail: str | None = None
    blame: Blame | None = None
    external_tools: tuple[str, ...] = ()
    cut: Cut | None = None
    # What the next request needs that belongs to no block, in the provider's form.
    native: Any = None


class Growth:
    """A text that is still arriving. It can tell what came after any record."""

    __slots__ = ("_seqs", "_sizes", "buffer")

    def __init__(self) -> None:
        self.buffer = bytearray()
        self._seqs = array("Q")
        self._sizes = array("I")

    def mark(self, seq: int) -> None:
        """What is added from now on comes from the record `seq`."""
        self._seqs.append(seq)
        self._sizes.append(len(self.buffer))

    def after(self, seq: int) -> str:
        position = bisect_right(self._seqs, seq)
        return self.buffer[self._sizes[position] :].decode() if position < len(self._seqs) else ""


class Block(Item, kw_only=True, tag="block"):
    turn: int
    index: int
    kind: Kind
    # The provider's name for this kind of block.
    type: str | None = None
    # The text, or a call's arguments as the model wrote them. In an open turn, use `read`.
    text: str = ""
    # What the next request needs besides the fields here, in the provider's form.
    native: Any = None
    # The one that a block of a user's turn stands for, or those in a call's result.
    files: tuple[File, ...] = ()
    # The provider said that the block is whole.
    closed: bool = False
    # The provider took the block back: it is never run or sent again.
    void: bool = False
    # It is shown as part of another block, as a result is on its call's card.
    hidden: bool = False
    # While the turn is open: its `Growth`, and the last record that did more than add text.
    growth: Any = None
    replaced: int = 0

    def read(self) -> str:
        return self.text if self.growth is None else str(self.growth.buffer, "utf-8")


class Transition(Struct, frozen=True, gc=False):
    """A state that a call entered, and the event that caused it."""

    state: State
    at: int
    seq: int
    offset: int
    reason: Reason | None = None


class Approval(Struct, omit_defaults=True):
    owner: str
    expires_at: int
    proposed_args: dict[str, Any]
    summary: str | None = None
    allow_self: bool = False
    decision: Decision | None = None
    by: str | None = None
    at: int | None = None
    comment: str | None = None


class Resolution(Struct, frozen=True, omit_defaults=True):
    ran: bool
    at: int
    seq: int
    offset: int
    # The model hears of it before this turn.
    before_turn: int
    by: str | None = None
    comment: str | None = None
    result: Any = None
    error: str | None = None
    detail: str | None = None


class Call(Block, kw_only=True, tag="call"):
    name: str
    provider_id: str
    executor: Executor
    state: State = "preparing"
    reason: Reason | None = None
    history: list[Transition] = []
    args: dict[str, Any] | None = None
    # Set by `call_proposed`. Decisions look only at calls that have one.
    policy: Policy | None = None
    approval: Approval | None = None
    attempt: int = 0
    not_before: int = 0
    worker: str | None = None
    progress: Any = None
    result: Any = None
    error: str | None = None
    detail: str | None = None
    ms: int | None = None
    may_have_run: bool = False
    resolutions: list[Resolution] = []
    expanded: bool = False
    source: Source | None = None
    # It happened elsewhere, and came here with an import or a fork.
    copied: bool = False

    @property
    def id(self) -> str:
        return call_id(self.turn, self.index)

    @property
    def settled(self) -> bool:
        return self.state not in UNSETTLED

    @property
    def waits_for(self) -> str | None:
        """The role or the user who is to run it, unless that is a dispatcher."""
        return self.policy.runner if self.policy else None

    @property
    def handed_out(self) -> bool:
        """Whether someone outside was told to run it. Only they know if they have begun."""
        return bool(self.waits_for) and any(step.state == "queued" for step in self.history)

    @property
    def started(self) -> bool:
        if self.handed_out and not (self.source or self.reason == "sandbox"):
            return True
        return any(step.state == "running" for step in self.history)

    @property
    def read_only(self) -> bool:
        return self.policy is not None and self.policy.read_only

    @property
    def may_have_effect(self) -> bool:
        return self.started and not self.read_only

    @property
    def unresolved(self) -> bool:
        return self.may_have_run and not (self.resolutions or self.copied)

    @property
    def due_at(self) -> int | None:
        """Its deadline, while it waits for an approval or for an outside result."""
        if self.state == "awaiting_approval" and self.approval:
            return self.approval.expires_at
        if self.state == "queued" and self.policy and self.policy.runner:
            return self.history[-1].at + round(self.policy.timeout * 1000)
        return None

    @property
    def asked(self) -> dict[str, Any]:
        """The arguments that the model is shown as its own, whatever an approver changed."""
        return self.approval.proposed_args if self.approval else self.args or {}
