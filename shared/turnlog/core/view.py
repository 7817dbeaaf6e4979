"""The view: a conversation as every reader gets it, and how to keep a copy up to date."""

from bisect import bisect_left
from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal, TypeVar

from msgspec import Struct

from turnlog.core.events import Decision, File, RunReason, Source, Usage
from turnlog.core.items import RunStatus, TurnStatus
from turnlog.core.lifecycle import Executor, Reason, State


class Run(Struct):
    run: int
    status: RunStatus
    error: str | None
    reason: RunReason | None
    agent: str
    user: str
    # The message of a run that has not started, and so has no turn.
    text: str | None
    files: list[File]
    message_id: str | None
    retry_of: int | None
    stopping: bool
    marked_wrong: bool
    received_at: datetime
    ended_at: datetime | None
    trace_id: str
    # For operators only.
    usage: Usage | None
    cost: float | None
    detail: str | None


class Turn(Struct):
    turn: int
    run: int
    role: Literal["user", "assistant"]
    status: TurnStatus
    stop_reason: str | None
    error: str | None
    model: str | None
    started_at: datetime
    # The oldest turn that the model was given, if older ones were left out.
    context_from: int | None
    first_text_at: datetime | None
    ended_at: datetime | None
    # For operators only.
    usage: Usage | None
    cost: float | None
    detail: str | None


class Transition(Struct):
    """A state that a call entered. `(seq, offset)` is the event that caused it."""

    state: State
    at: datetime
    seq: int
    offset: int
    reason: Reason | None


class Approval(Struct):
    owner: str
    expires_at: datetime
    decision: Decision | None
    by: str | None
    at: datetime | None
    comment: str | None
    proposed_args: dict[str, Any] | None
    summary: str | None
    allow_self: bool


class Resolution(Struct):
    """What became of a settled call: its late outcome, or the finding of the operator `by`."""

    ran: bool
    at: datetime
    seq: int
    offset: int
    by: str | None
    comment: str | None
    result: Any
    error: str | None


class BaseBlock(Struct, tag_field="kind"):
    turn: int
    index: int

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class Text(BaseBlock, tag="text"):
    text: str


class Thinking(BaseBlock, tag="thinking"):
    text: str


class Other(BaseBlock, tag="other"):
    type: str | None
    # For the type `file`.
    file: File | None = None


class Call(BaseBlock, tag="call"):
    id: str
    provider_id: str
    name: str
    executor: Executor
    args_text: str
    args: dict[str, Any] | None
    state: State
    reason: Reason | None
    result: Any
    error: str | None
    ms: int | None
    approval: Approval | None
    history: list[Transition]
    progress: Any
    may_have_run: bool
    # It was started, and its tool is not read-only.
    may_have_effect: bool
    resolutions: list[Resolution]
    private: bool
    files: list[File]
    # While someone outside is to run it: their role or `user:ID`, and their deadline.
    waits_for: str | None
    expires_at: datetime | None
    # In a fork, for an outcome that the tool did not give just now.
    source: Source | None
    # For operators only.
    detail: str | None

    @property
    def in_doubt(self) -> bool:
        """It may have run, and nobody has found out."""
        return self.may_have_run and not self.resolutions


Block = Text | Thinking | Call | Other


class Delta(Struct):
    turn: int
    index: int
    text: str


class Update(Struct, omit_defaults=True):
    """What changed after a viewer's cursor. With `reset`, it replaces all that they had."""

    id: str
    seq: int
    runs: list[Run]
    turns: list[Turn]
    blocks: list[Block]
    deltas: list[Delta]
    reset: bool = False


T = TypeVar("T")


def _put(items: list[T], item: T, key: Callable[[T], Any]) -> None:
    position = bisect_left(items, key(item), key=key)
    known = position < len(items) and key(items[position]) == key(item)
    items[position : position + known] = [item]


def place(block: Block | Delta) -> tuple[int, int]:
    return block.turn, block.index


class View(Struct):
    id: str
    seq: int = 0
    runs: list[Run] = []
    turns: list[Turn] = []
    blocks: list[Block] = []

    def apply(self, update: Update) -> None:
        if update.reset:
            self.runs, self.turns, self.blocks = [], [], []
        self.seq = update.seq
        for run in update.runs:
            _put(self.runs, run, lambda run: run.run)
        for turn in update.turns:
            _put(self.turns, turn, lambda turn: turn.turn)
        for block in update.blocks:
            _put(self.blocks, block, place)
        for delta in update.deltas:
            block = self.blocks[bisect_left(self.blocks, place(delta), key=place)]
            if isinstance(block, Call):
                block.args_text += delta.text
            elif not isinstance(block, Other):
                block.text += delta.text

    def blocks_of(self, turn: Turn) -> list[Block]:
        start, end = (bisect_left(self.blocks, (turn.turn + n, 0), key=place) for n in (0, 1))
        return self.blocks[start:end]

    @property
    def transcript(self) -> list[Block]:
        """The blocks to show: those of superseded turns are left out."""
        superseded = {turn.turn for turn in self.turns if turn.status == "superseded"}
        return [block for block in self.blocks if block.turn not in superseded]

    @property
    def calls(self) -> list[Call]:
        return [block for block in self.transcript if isinstance(block, Call)]

    @property
    def answer(self) -> str:
        """The text of the last turn, if that is the model's."""
        last = self.turns[-1] if self.turns else None
        if last is None or last.role != "assistant" or last.status == "superseded":
            return ""
        return "".join(block.text for block in self.blocks_of(last) if isinstance(block, Text))
