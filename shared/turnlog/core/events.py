"""What the log holds: records of facts and records of frames.

Tags and field names here are stored data. Times are milliseconds since the epoch, and no fact
holds a stream sequence, so that a conversation can move to another log.
"""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from turnlog.core.lifecycle import Reason

Format = Literal["anthropic", "openai", "openai-chat"]
Decision = Literal["approve", "reject", "edit"]
TurnOutcome = Literal["complete", "truncated", "failed", "cancelled", "superseded"]
RunOutcome = Literal["finished", "failed", "cancelled"]
MediaType = Literal["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"]
# What a provider refused a request for. Each has a remedy.
Blame = Literal["thinking", "files", "size"]
Origin = Literal["import", "fork"]
# In a fork, where an outcome came from if not from the tool: the original, or the operator.
Source = Literal["recorded", "changed"]
RunReason = Literal[
    "user", "interrupted", "provider_error", "turn_limit", "agent_error", "log_restored"
]
# The stop reasons with which a provider declines to answer, or filters an answer.
REFUSALS = frozenset({"refusal", "content_filter", "safety", "sensitive"})

# The runner of a call that a program with its own loop makes. No token can stand for it.
PROGRAM = "the program"


class Value(Struct, frozen=True, omit_defaults=True):
    pass


class User(Value, frozen=True):
    """A caller, as their token described them."""

    subject: str
    tenant: str
    roles: tuple[str, ...] = ()
    context: dict[str, Any] = {}


class Usage(Value, frozen=True, omit_defaults=False):
    """Tokens of one turn. None means unknown; `input_tokens` includes those of the cache."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    partial: bool = False


class Price(Value, frozen=True):
    """Per million tokens, for a turn with more than `above` input tokens.

    Without prices of their own, cached tokens cost what other input does.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    above: int = 0


class File(Value, frozen=True):
    """An image or a PDF. `id` is the SHA-256 of its bytes, which lie in the object store."""

    id: Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
    media_type: MediaType
    size: int
    name: str | None = None

    @property
    def note(self) -> dict[str, str | None]:
        """What stands for it within a tool's result."""
        return {"attached_file": self.name, "media_type": self.media_type}


class FrontTool(Value, frozen=True):
    """A tool that the sender of a message offers for its run, and runs themselves."""

    name: Annotated[str, Meta(pattern="^[A-Za-z0-9_-]+$", max_length=64)]
    description: str = ""
    parameters: dict[str, Any] = {}


class Cut(Value, frozen=True):
    """What a request left out to fit: turns before `first_turn`, and the middle of long results.

    `result_size` is in characters, and holds for the calls of turns before `before`.
    """

    first_turn: int = 0
    result_size: int = 0
    before: int = 0


class Policy(Value, frozen=True):
    """How a call may be run, fixed when it is proposed."""

    timeout: float = 300
    idempotent: bool = False
    read_only: bool = False
    # The tool had a rule for approval, which was evaluated for this call.
    gated: bool = False
    # Who runs it, if no dispatcher does: a role, or `user:ID`. `timeout` is then their deadline.
    runner: str | None = None


class RequestChange(Value, frozen=True):
    """A request as its difference from the conversation's previous one; see `core.request`."""

    head: str | None = None
    drop: int = 0
    keep: int = 0
    add: tuple[str, ...] = ()
    # Messages that earlier turns added: their place in the request, the first of them, how many.
    reuse: tuple[tuple[int, int, int], ...] = ()
    gap: int = 0


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=.)([A-Z])", r"_\1", name).lower()


class BaseFact(Value, frozen=True, tag_field="type", tag=_snake_case):
    pass


class MessageReceived(BaseFact, frozen=True):
    run: int
    text: str
    agent: str
    user: User
    max_turns: int
    id: str | None = None
    model: str | None = None
    traceparent: str | None = None
    files: tuple[File, ...] = ()
    tools: tuple[FrontTool, ...] = ()
    # When its run starts, this turn and all later ones are superseded.
    replaces: int | None = None


class RetryReceived(BaseFact, frozen=True):
    """A new run that goes on from where the run `of` failed, or that `user` has answer anew."""

    run: int
    of: int
    by: str
    user: User | None = None
    replaces: int | None = None


class RunStarted(BaseFact, frozen=True):
    run: int


class StopRequested(BaseFact, frozen=True):
    """The run is to end once its running calls have settled, by `deadline` at the latest."""

    run: int
    by: str
    reason: Literal["user", "interrupted"]
    deadline: int


class RunEnded(BaseFact, frozen=True):
    run: int
    status: RunOutcome
    reason: RunReason | None = None
    error: str | None = None
    detail: str | None = None


class TurnRequested(BaseFact, frozen=True):
    run: int
    turn: int
    attempt: int = 1
    not_before: int = 0
    # The rest of the run goes to the agent's fallback model.
    fallback: bool = False


class TurnStarted(BaseFact, frozen=True):
    """An ingest worker's claim, with the request that it is about to send."""

    turn: int
    attempt: int
    worker: str
    format: Format
    model: str
    # None for an answer that only a later request tells of.
    request: RequestChange | None
    private_tools: tuple[str, ...] = ()
    show_thinking: bool = True
    prices: tuple[Price, ...] = ()
    external_tools: tuple[str, ...] = ()
    cut: Cut | None = None


class TurnEnded(BaseFact, frozen=True):
    """`frames` is their count, or None when someone other than the reader ended the turn."""

    turn: int
    status: TurnOutcome
    frames: int | None = None
    stop_reason: str | None = None
    usage: Usage | None = None
    error: str | None = None
    detail: str | None = None
    # The provider refused something of the earlier turns, which later requests leave out.
    blame: Blame | None = None


class AnswerRecalled(BaseFact, frozen=True):
    """In place of frames: the open turn as a history of messages has it, as a whole response."""

    response: dict[str, Any]


class ProxyHeld(BaseFact, frozen=True):
    """The proxy records this conversation. With no call to wait for, its run is lost at `until`."""

    until: int


class CallFact(BaseFact, frozen=True):
    call: str


class CallProposed(CallFact, frozen=True):
    """What ingest read from the frames, so that no decision depends on a parser."""

    name: str
    provider_id: str
    args: dict[str, Any] | None = None
    policy: Policy = Policy()


class CallQueued(CallFact, frozen=True):
    attempt: int = 1
    not_before: int = 0
    detail: str | None = None


class ApprovalRequested(CallFact, frozen=True):
    owner: str
    expires_at: int
    summary: str | None = None
    allow_self: bool = False


class CallDecided(CallFact, frozen=True):
    decision: Decision
    by: str
    comment: str | None = None
    args: dict[str, Any] | None = None


class CallStarted(CallFact, frozen=True):
    """A dispatcher's claim. The tool starts only after this is stored."""

    attempt: int
    worker: str


class CallProgressed(CallFact, frozen=True):
    progress: Any


class CallSucceeded(CallFact, frozen=True):
    result: Any
    ms: int | None = None
    source: Source | None = None
    files: tuple[File, ...] = ()


class CallFailed(CallFact, frozen=True):
    """`error` is for the model and the user, `detail` for operators."""

    reason: Reason
    error: str
    detail: str | None = None
    ms: int | None = None
    may_have_run: bool = False
    source: Source | None = None


class CallCancelled(CallFact, frozen=True):
    reason: Reason
    ms: int | None = None
    may_have_run: bool = False


class CallResolved(CallFact, frozen=True):
    """What became of a settled call: its late outcome, or the finding of the operator `by`."""

    ran: bool
    by: str | None = None
    comment: str | None = None
    result: Any = None
    error: str | None = None
    detail: str | None = None


class FeedbackGiven(BaseFact, frozen=True):
    kind: Literal["expanded", "wrong"]
    by: str
    run: int
    call: str | None = None


class CopyStarted(BaseFact, frozen=True):
    """The records up to `copy_ended` are copied. `digest` tells one copy from another."""

    origin: Origin
    by: str
    digest: str
    # The conversation that a fork is made from, and is erased with.
    of: str | None = None


class CopyEnded(BaseFact, frozen=True):
    pass


class Recorded(Value, frozen=True):
    """A call of the original, with the outcome that a fork gives to the same call."""

    name: str
    args: dict[str, Any]
    result: Any = None
    error: str | None = None
    source: Source = "recorded"
    files: tuple[File, ...] = ()


class Forked(BaseFact, frozen=True):
    """From here on the conversation is the sandbox of the operator `by`."""

    of: str
    turn: int
    by: str
    live: bool = False
    model: str | None = None
    instructions: str | None = None
    # Stands in for the run's user, if that one came from a file.
    user: User | None = None
    # How many of the copied runs, from the first, came from a file.
    imported_runs: int = 0
    recorded: tuple[Recorded, ...] = ()


class Erased(BaseFact, frozen=True):
    """The tombstone: alone in its record, the last fact, and all that stays of the conversation.

    One that subscribers cannot know of, such as a fork, has no `user` and no `agent`.
    """

    by: str
    user: str | None = None
    agent: str | None = None


Fact = (
    MessageReceived
    | RetryReceived
    | RunStarted
    | StopRequested
    | RunEnded
    | TurnRequested
    | TurnStarted
    | TurnEnded
    | AnswerRecalled
    | ProxyHeld
    | CallProposed
    | CallQueued
    | ApprovalRequested
    | CallDecided
    | CallStarted
    | CallProgressed
    | CallSucceeded
    | CallFailed
    | CallCancelled
    | CallResolved
    | FeedbackGiven
    | CopyStarted
    | CopyEnded
    | Forked
    | Erased
)


class Facts(Struct, frozen=True):
    """A record of facts, stored atomically. `id` is random and names the command behind it."""

    seq: int
    at: int
    writer: str
    id: str
    facts: tuple[Fact, ...]


class Frames(Struct, frozen=True, gc=False):
    """A record of a provider's bytes: whole frames, numbered from `first` within their turn."""

    seq: int
    at: int
    turn: int
    first: int
    data: bytes


Record = Facts | Frames


def call_id(turn: int, index: int) -> str:
    return f"{turn}.{index}"
