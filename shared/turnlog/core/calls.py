"""Commands on calls."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from turnlog.core import access, jsontext
from turnlog.core import events as e
from turnlog.core.assembly import Ending
from turnlog.core.conversation import Conversation
from turnlog.core.decide import MAX_ATTEMPTS
from turnlog.core.items import Block, Call
from turnlog.core.lifecycle import Reason, State
from turnlog.errors import Conflict, Forbidden, Invalid

_CUT_OFF = (
    "The response was cut off at the token limit, so this call was truncated. "
    "Make it again, with shorter arguments or in smaller steps."
)
_LOST = "The worker that was running the tool was lost."


class Terms(NamedTuple):
    """An approval that a call needs."""

    owner: str
    expires_ms: int
    summary: str | None
    allow_self: bool


class Proposal(NamedTuple):
    """A call from a turn that has ended, with the app's verdict. None lets it run."""

    call: e.CallProposed
    verdict: Terms | e.CallFailed | None = None


def to_answer(blocks: Iterable[Block]) -> list[Call]:
    """The calls among them that need a result: not the provider's own, nor those it took back."""
    return [b for b in blocks if isinstance(b, Call) and b.executor != "provider" and not b.void]


def parse_arguments(text: str, *, whole: bool) -> dict[str, Any]:
    """Strictly. Cut-off JSON is never completed, and only a whole turn can mean "none"."""
    if whole and text.strip() in ("", "null"):
        return {}
    try:
        args = jsontext.loads(text)
    except ValueError as error:
        raise Invalid(f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(args, dict):
        raise Invalid("The arguments must be a JSON object.")
    return args


def propose(proposal: Proposal, ending: Ending, now: int) -> list[e.Fact]:
    proposed, verdict = proposal
    id = proposed.call
    if ending.status == "truncated":
        return [proposed, e.CallFailed(id, "truncated", _CUT_OFF)]
    if not ending.runnable:
        return [proposed, e.CallCancelled(id, "interrupted")]
    if isinstance(verdict, Terms):
        expires_at = now + verdict.expires_ms
        terms = (verdict.owner, expires_at, verdict.summary, verdict.allow_self)
        return [proposed, e.ApprovalRequested(id, *terms)]
    return [proposed, verdict or e.CallQueued(id)]


def overdue(call: Call, now: int) -> bool:
    return call.due_at is not None and call.due_at <= now


def cut_off(call: Call, reason: Reason, ms: int | None = None) -> e.CallCancelled:
    return e.CallCancelled(call.id, reason, ms, call.may_have_effect)


def outcome_unknown(call: Call, error: str) -> e.CallFailed:
    return e.CallFailed(call.id, "outcome_unknown", error, may_have_run=not call.read_only)


def decide_call(
    c: Conversation,
    now: int,
    *,
    user: e.User,
    decided: e.CallDecided,
    repair: Callable[[Call, dict[str, Any]], dict[str, Any]],
) -> list[e.Fact]:
    """Take an owner's decision. `repair` checks edited arguments as the originals were."""
    call, _ = access.visible_call(c, decided.call, user)
    approval = call.approval
    if approval is None:
        raise Conflict(f"Call {call.id} is {call.state}, and no approval was asked for.")
    if call.copied:
        raise Conflict(f"Call {call.id} is a copy, which cannot be decided.")
    if not access.owns(c, call, user):
        own = approval.owner in access.owner_names(user)
        why = "you cannot decide your own request" if own else f"its owner is {approval.owner!r}"
        raise Forbidden(f"You cannot decide call {call.id}: {why}.")
    if (decided.decision == "edit") != (decided.args is not None):
        raise Invalid("`args` is required with the decision 'edit', and not allowed otherwise.")
    if approval.decision is None and (call.settled or overdue(call, now)):
        state = f"is {call.state} ({call.reason})" if call.settled else "has expired"
        raise Conflict(f"Call {call.id} {state}, so it can no longer be decided.")
    if approval.decision not in (None, decided.decision):
        raise Conflict(
            f"Call {call.id} was already decided: {approval.decision}, by {approval.by}."
        )
    if decided.args is not None:
        decided = replace(decided, args=repair(call, decided.args))
    if approval.decision is None:
        return [decided]
    if decided.args not in (None, call.args):
        raise Conflict(f"Call {call.id} was already edited otherwise, by {approval.by}.")
    return []


def start(c: Conversation, now: int, *, claim: e.CallStarted) -> list[e.Fact]:
    """Only the worker whose claim is stored may start the tool."""
    call = c.call(claim.call)
    return [claim] if (call.state, call.attempt) == ("queued", claim.attempt) else []


def withdraw(
    c: Conversation, now: int, *, failure: e.CallFailed, only: State = "queued"
) -> list[e.Fact]:
    """Fail a waiting call that today's app cannot run."""
    call = c.call(failure.call)
    return [replace(failure, may_have_run=call.may_have_effect)] if call.state == only else []


def is_held(c: Conversation, *, call: str, attempt: int) -> bool:
    return any(each.id == call and _held(each, attempt) for each in c.open_calls)


def _held(call: Call, attempt: int) -> bool:
    return (call.state, call.attempt) == ("running", attempt)


def report_progress(
    c: Conversation, now: int, *, attempt: int, progress: e.CallProgressed
) -> list[e.Fact]:
    return [progress] if _held(c.call(progress.call), attempt) else []


def _again(c: Conversation, call: Call, not_before: int, detail: str | None) -> e.Fact | None:
    """Another attempt, if the tool is safe to repeat and the run is going on."""
    repeatable = call.policy and call.policy.idempotent and call.attempt < MAX_ATTEMPTS
    if repeatable and not c.run_of(call).stop:
        return e.CallQueued(call.id, call.attempt + 1, not_before, detail)
    return None


def finish(
    c: Conversation,
    now: int,
    *,
    attempt: int,
    outcome: e.CallSucceeded | e.CallFailed,
    transient: bool = False,
) -> list[e.Fact]:
    """Record what a tool returned or raised. After the call has settled, that is a resolution."""
    call = c.call(outcome.call)
    if _held(call, attempt):
        wait = 250 * 4 ** (attempt - 1)
        if transient and isinstance(outcome, e.CallFailed):
            return [_again(c, call, now + wait, outcome.detail) or outcome]
        return [outcome]
    return late(call, outcome) if call.state in ("failed", "cancelled") else []


def late(call: Call, outcome: e.CallSucceeded | e.CallFailed) -> list[e.Fact]:
    """The first outcome that comes too late is the call's resolution."""
    if any(each.by is None for each in call.resolutions):
        return []
    if isinstance(outcome, e.CallSucceeded):
        return [e.CallResolved(call.id, ran=True, result=outcome.result)]
    return [e.CallResolved(call.id, ran=True, error=outcome.error, detail=outcome.detail)]


def give_up(
    c: Conversation, now: int, *, call: str, attempt: int, reason: Reason, ms: int | None
) -> list[e.Fact]:
    """A running call was stopped or timed out, and returned nothing within its grace."""
    return [cut_off(c.call(call), reason, ms)] if _held(c.call(call), attempt) else []


def take_over(c: Conversation, now: int, *, call: str, attempt: int) -> list[e.Fact]:
    """The worker that claimed the call is gone."""
    lost = c.call(call)
    if not _held(lost, attempt):
        return []
    if c.run_of(lost).stop:
        return [cut_off(lost, "user")]
    return [_again(c, lost, 0, _LOST) or outcome_unknown(lost, _LOST)]


def resolve(
    c: Conversation, now: int, *, user: e.User, call: str, ran: bool, comment: str | None
) -> list[e.Fact]:
    """An operator's finding about a call that may have run."""
    access.require_operator(c, user)
    found = c.call(call)
    if not found.may_have_run:
        raise Conflict(f"Call {call} is {found.state}, and there is no doubt whether it ran.")
    last = found.resolutions[-1] if found.resolutions else None
    if last and (last.ran, last.by, last.comment) == (ran, user.subject, comment):
        return []
    return [e.CallResolved(call, ran, user.subject, comment)]
