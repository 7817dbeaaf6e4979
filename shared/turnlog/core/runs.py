"""Commands on runs and turns."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Literal

from msgspec.structs import replace

from turnlog.core import access, calls, proxied
from turnlog.core import events as e
from turnlog.core.assembly import Ending
from turnlog.core.conversation import Conversation
from turnlog.core.decide import MAX_ATTEMPTS, drop_queue
from turnlog.core.items import Run, Turn
from turnlog.errors import Conflict, Invalid, NotFound, TooMany

WhenBusy = Literal["queue", "interrupt", "reject"]

MAX_QUEUED = 100
# A dispatcher settles a stopped call within its grace. After this long, assume that it is gone.
STOP_DEADLINE_MS = 5_000
MAX_RETRY_AFTER_S = 600
# With a fallback model, nobody waits longer than this for the first.
_FALLBACK_AFTER_S = 10


def receive(
    c: Conversation,
    now: int,
    *,
    message: e.MessageReceived,
    when_busy: WhenBusy = "queue",
    edits: int | None = None,
) -> list[e.Fact]:
    """Take a user's message. Its `run` is assigned here. It may replace that of the run `edits`."""
    access.require_poster(c, message.user)
    proxied.require_served(c)
    if message.id is not None and (known := c.messages.get(message.id)):
        said = message.text, message.files, message.agent, message.model
        # Front ends keep a message's id when they edit it.
        if (*message_of(c, known), known.agent, known.model) == said and known.run != edits:
            return []
        if known.run != edits:
            raise Conflict(f"The message id {message.id!r} was already used for another message.")
    received = replace(message, run=len(c.runs))
    if edits is not None:
        replaces = _question(c, edits).turn
        return [replace(received, replaces=replaces), *_make_way(c, now, message.user)]
    if c.active is None:
        return [received]
    if when_busy == "reject":
        raise Conflict(f"Run {c.active.run} is still going, and when_busy is 'reject'.")
    if len(c.queue) >= MAX_QUEUED:
        raise TooMany(f"This conversation already has {MAX_QUEUED} messages waiting.")
    if when_busy == "interrupt":
        return [received, *_stop(c, c.active, now, message.user.subject, "interrupted")]
    return [received]


def message_of(c: Conversation, run: Run) -> tuple[str, tuple[e.File, ...]]:
    """The text and the files of a run that has a message, whether or not it has started."""
    if run.first_turn is None:
        return run.text or "", run.files
    return c.said(c.turns[run.first_turn])


def regenerate(c: Conversation, now: int, *, user: e.User, run: int | None) -> list[e.Fact]:
    """Answer a run's message anew, by default the last. All that followed it is superseded."""
    access.require_user(c, user)
    proxied.require_served(c)
    target = _last_started(c) if run is None else _find(c, run)
    replaces = _question(c, target.run).turn + 1
    again = e.RetryReceived(len(c.runs), target.run, user.subject, user, replaces)
    return [again, *_make_way(c, now, user)]


def _question(c: Conversation, number: int) -> Turn:
    """The user's turn that a run answers."""
    run = _find(c, number)
    while run.retry_of is not None:
        run = c.runs[run.retry_of]
    if run.first_turn is None:
        raise Conflict(f"Run {number} has not started, so there is nothing to replace.")
    pending = (each.replaces for each in c.queue if each.replaces is not None)
    if c.turns[run.first_turn].status == "superseded" or run.first_turn >= min(
        pending, default=inf
    ):
        raise Conflict(f"The message of run {number} was already replaced.")
    return c.turns[run.first_turn]


def _make_way(c: Conversation, now: int, user: e.User) -> list[e.Fact]:
    """What is going on or queued follows from the turns that are being replaced."""
    return drop_queue(c) + (
        _stop(c, c.active, now, user.subject, "interrupted") if c.active else []
    )


def _find(c: Conversation, run: int) -> Run:
    if not 0 <= run < len(c.runs):
        raise NotFound(f"There is no run {run}.")
    return c.runs[run]


def _last_started(c: Conversation) -> Run:
    return next((run for run in reversed(c.runs) if run.started_at is not None), c.runs[-1])


def cancel(c: Conversation, now: int, *, user: e.User, run: int | None = None) -> list[e.Fact]:
    access.audience(c, user)
    target = c.active if run is None else _find(c, run)
    if target is None or target.ended_at is not None:
        return []
    ended = e.RunEnded(target.run, "cancelled", "user")
    if target is not c.active:
        return [ended]
    stopped = _stop(c, target, now, user.subject, "user")
    return [*stopped, ended] if c.head.proxied else stopped


def _stop(
    c: Conversation, run: Run, now: int, by: str, reason: Literal["user", "interrupted"]
) -> list[e.Fact]:
    """Running calls are left to their dispatcher, which alone can learn what became of them."""
    if run.stop:
        return []
    facts: list[e.Fact] = [e.StopRequested(run.run, by, reason, now + STOP_DEADLINE_MS)]
    if c.open_turn:
        facts.append(e.TurnEnded(c.open_turn.turn, "cancelled"))
    return facts + [calls.cut_off(call, "user") for call in c.open_calls if call.state != "running"]


def retry(c: Conversation, now: int, *, user: e.User) -> list[e.Fact]:
    access.require_operator(c, user)
    proxied.require_served(c)
    last = _last_started(c)
    if last.status != "failed":
        raise Conflict(f"Only a failed run can be retried, and run {last.run} is {last.status}.")
    if last.run < c.head.imported_runs:
        # Tools would act for a user whom only a file vouches for.
        raise Conflict(f"Run {last.run} was imported. Fork it, or have its user send a message.")
    return [e.RetryReceived(len(c.runs), last.run, user.subject)]


def give_feedback(
    c: Conversation,
    now: int,
    *,
    user: e.User,
    kind: Literal["expanded", "wrong"],
    call: str | None,
    run: int | None,
) -> list[e.Fact]:
    access.require_user(c, user)
    card = None if call is None else c.call(call)
    if kind == "expanded" and card is None:
        raise Invalid("Feedback of the kind 'expanded' needs a call.")
    if card and c.turns[card.turn] is c.open_turn:
        # A stored state holds no blocks of an open turn, so no fact may be about one.
        raise Conflict(f"Call {card.id} is still being written.")
    target = _find(c, run) if run is not None else c.run_of(card) if card else _last_started(c)
    if card and target is not c.run_of(card):
        raise Invalid(f"Call {card.id} does not belong to run {run}.")
    if card.expanded if card and kind == "expanded" else target.marked_wrong:
        return []
    return [e.FeedbackGiven(kind, user.subject, target.run, call)]


def start_turn(
    c: Conversation,
    now: int,
    *,
    request: e.TurnRequested,
    claim: Callable[[], e.TurnStarted | e.RunEnded],
) -> list[e.Fact]:
    """Claim a requested turn, or fail its run if no request can be made."""
    return [claim()] if c.head.requested == request else []


def end_turn(
    c: Conversation,
    now: int,
    *,
    turn: int,
    ending: Ending,
    frames: int | None = None,
    proposals: Sequence[calls.Proposal] = (),
    has_fallback: bool = False,
) -> list[e.Fact]:
    current = c.open_turn
    if current is None or current.turn != turn:
        return []
    ended = e.TurnEnded(
        turn, ending.status, frames, ending.stop_reason, None, ending.error, ending.detail
    )
    if ending.blame == "size":
        # This is no new attempt: each request is shorter than the last, until none can be.
        shorter = e.TurnRequested(current.run, turn + 1, current.attempt)
        return [replace(ended, status="superseded", blame="size"), shorter]
    if ending.blame and ending.blame != c.turns[-2].blame:
        ended = replace(ended, blame=ending.blame)
        ending = replace(ending, retryable=True, retry_after=0)
    if ending.status == "failed":
        can_fall_back = has_fallback and not c.runs[current.run].fallback
        return _fail_turn(current, ended, ending, now, can_fall_back)
    facts: list[e.Fact] = [replace(ended, usage=ending.usage)]
    for proposal in proposals:
        facts += calls.propose(proposal, ending, now)
    refused = ending.status == "complete" and not (ending.runnable or ending.retryable)
    goes_on = ending.paused or (proposals and not refused)
    return facts if goes_on else [*facts, e.RunEnded(current.run, "finished")]


def _fail_turn(
    turn: Turn, ended: e.TurnEnded, ending: Ending, now: int, can_fall_back: bool
) -> list[e.Fact]:
    wait = 0.5 * 4 ** (turn.attempt - 1) if ending.retry_after is None else ending.retry_after
    patience = _FALLBACK_AFTER_S if can_fall_back else MAX_RETRY_AFTER_S
    if ending.retryable and turn.attempt < MAX_ATTEMPTS and wait <= patience:
        not_before = now + int(wait * 1000) + 1
        again = e.TurnRequested(turn.run, turn.turn + 1, turn.attempt + 1, not_before)
        return [replace(ended, status="superseded"), again]
    if can_fall_back:
        other = e.TurnRequested(turn.run, turn.turn + 1, fallback=True)
        return [replace(ended, status="superseded"), other]
    return [ended, e.RunEnded(turn.run, "failed", "provider_error", ending.error, ending.detail)]


def sweep(c: Conversation, now: int) -> list[e.Fact]:
    """Settle what is overdue: waiting calls, and those of a stop that nobody answered."""
    if c.head.proxied:
        return proxied.sweep(c, now)
    if c.active and c.active.stop and c.active.stop.deadline <= now:
        return [calls.cut_off(call, "user") for call in c.open_calls]
    return [calls.cut_off(call, "expired") for call in c.open_calls if calls.overdue(call, now)]
