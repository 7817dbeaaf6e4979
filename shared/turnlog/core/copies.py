"""Copies of a conversation: imports and forks.

A copy lies between `copy_started` and `copy_ended`. Until the latter nobody can see it, and none of
its records asks a worker for anything. Just before its end, whatever was unsettled is cancelled, so
a copied approval authorises nothing.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from turnlog.core import calls, frames
from turnlog.core import events as e
from turnlog.core.conversation import Conversation
from turnlog.core.decide import drop_queue
from turnlog.core.items import Call
from turnlog.errors import Conflict, Invalid, NotFound

_MARKS = (e.CopyStarted, e.CopyEnded)
_SANDBOX = (
    "This conversation is a test copy. The call matches no recorded one and may have an effect, "
    "so the tool did not run."
)


def content(records: Sequence[e.Record]) -> list[e.Record]:
    """Without what belongs to one log: frames sent twice, and the marks of an earlier copying."""
    kept: list[e.Record] = []
    counts = Counter[int]()
    for record in records:
        if isinstance(record, e.Frames):
            if record.first == counts[record.turn]:
                counts[record.turn] += len(frames.split(record.data))
                kept.append(record)
        elif not isinstance(record.facts[0], _MARKS):
            kept.append(record)
        elif record.facts[1:]:
            kept.append(replace(record, facts=record.facts[1:]))
    return kept


def into_tenant(record: e.Record, tenant: str) -> e.Record:
    """No copy may name a user of another tenant."""
    if isinstance(record, e.Frames):
        return record
    facts = (
        replace(fact, user=replace(fact.user, tenant=tenant))
        if isinstance(fact, e.MessageReceived | e.RetryReceived | e.Forked) and fact.user
        else fact
        for fact in record.facts
    )
    return replace(record, facts=tuple(facts))


def settle(c: Conversation) -> list[e.Fact]:
    """Cancel what an export caught in the middle."""
    facts: list[e.Fact] = [e.TurnEnded(c.open_turn.turn, "cancelled")] if c.open_turn else []
    for call in c.open_calls:
        # The original may have gone on to run a call that was queued.
        writes = call.state == "queued" and not call.read_only
        cut = calls.cut_off(call, "interrupted")
        facts.append(replace(cut, may_have_run=cut.may_have_run or writes))
    if c.active:
        facts.append(e.RunEnded(c.active.run, "cancelled", "interrupted"))
    return facts + drop_queue(c)


def fork_point(c: Conversation, turn: int) -> int:
    """The last record that a fork from `turn` copies. A user's turn is kept, and answered anew."""
    if c.head.proxied:
        raise Conflict("This conversation is recorded by the proxy, and has no agent to ask again.")
    if not 0 <= turn < len(c.turns):
        raise NotFound(f"There is no turn {turn}. The turns are 0 to {len(c.turns) - 1}.")
    return c.turns[turn].started_seq - (c.turns[turn].role == "assistant")


def begin_fork(
    original: Conversation, copy: Conversation, forked: e.Forked, results: Mapping[str, Any]
) -> tuple[list[e.Fact], e.TurnRequested]:
    """The facts that make `copy`, which ends at the fork's point, a fork; and its first work."""
    requested, run = copy.head.requested, copy.active
    if requested is None or run is None:
        raise Conflict(f"Turn {forked.turn} was put back after a loss, and has no start to fork.")
    changed = {original.call(id): result for id, result in results.items()}
    for call in changed:
        if call.policy is None:
            raise Invalid(f"Call {call.id} was not given to a tool here, so it has no result.")
    later = (c for turn in original.turns[len(copy.turns) :] for c in original.calls_of(turn))
    recorded = [found for call in later if (found := _recorded(call, changed))]
    # Nobody vouches for the users that an imported file names.
    imported = min(original.head.imported_runs, len(copy.runs))
    user = forked.user if run.run < imported else None
    forked = replace(forked, user=user, imported_runs=imported, recorded=tuple(recorded))
    facts: list[e.Fact] = [forked]
    facts += [
        e.CallSucceeded(call.id, result, source="changed")
        for call, result in changed.items()
        if call.turn < len(copy.turns)
    ]
    return facts + drop_queue(copy), e.TurnRequested(run.run, requested.turn)


def _recorded(call: Call, changed: Mapping[Call, Any]) -> e.Recorded | None:
    if call.args is None or call.policy is None:
        return None
    if call in changed:
        return e.Recorded(call.name, call.args, changed[call], source="changed")
    if call.state == "succeeded":
        source = call.source or "recorded"
        return e.Recorded(call.name, call.args, call.result, source=source, files=call.files)
    if call.source or call.started:
        cut = f"was cancelled ({call.reason})" if call.settled else "had no outcome yet"
        error = call.error or f"The call {cut}."
        return e.Recorded(call.name, call.args, error=error)
    return None


def answer(c: Conversation, call: Call) -> e.CallSucceeded | e.CallFailed | None:
    """What a fork gives a queued call in place of running it. None lets it run."""
    fork = c.head.fork
    if fork is None:
        return None
    same = [
        other
        for turn in c.turns
        for other in c.calls_of(turn)
        if (other.name, other.args) == (call.name, call.args)
    ]
    matches = [r for r in fork.recorded if (r.name, r.args) == (call.name, call.args)]
    matches = matches or [r for each in same if each.copied and (r := _recorded(each, {}))][-1:]
    if matches:
        # A tool that was polled gives its results in their order, and then the last one again.
        nth = [each for each in same if not each.copied].index(call)
        match = matches[min(nth, len(matches) - 1)]
        if match.error is not None:
            return e.CallFailed(call.id, "tool_error", match.error, source=match.source)
        return e.CallSucceeded(call.id, match.result, source=match.source, files=match.files)
    if fork.live or call.read_only:
        return None
    return e.CallFailed(call.id, "sandbox", _SANDBOX)


def give_answer(c: Conversation, now: int, *, call: str) -> list[e.Fact]:
    found = c.call(call)
    given = answer(c, found) if found.state == "queued" else None
    return [given] if given else []
