"""Deciding: a command looks at a conversation and the time, and gives the facts to append.

Commands are the functions of `core.runs` and `core.calls`. They change nothing, read only what
facts have set, and raise a `Refusal` for what is not allowed. No facts means nothing to do.
"""

from collections.abc import Callable

from turnlog.core import events as e
from turnlog.core.access import Gone
from turnlog.core.conversation import Conversation
from turnlog.core.items import Run

Command = Callable[[Conversation, int], list[e.Fact]]

MAX_ATTEMPTS = 3


def decide(c: Conversation, command: Command, now: int) -> list[e.Fact]:
    """The command's facts and what follows from them. One record holds both, so no crash can
    leave a run that nobody will carry on."""
    if c.head.erased:
        raise Gone
    facts = command(c, now)
    if facts and isinstance(facts[0], e.Erased):
        return facts
    if c.head.proxied or (facts and isinstance(facts[0], e.ProxyHeld)):
        # Its program carries it on.
        return facts
    if facts and c.active:
        facts = facts + _carry_on(c, c.active, facts)
    if facts and (c.active is None or c.active.run in _ended(facts)):
        facts = facts + _start_oldest(c, facts)
    return facts


def drop_queue(c: Conversation) -> list[e.Fact]:
    return [e.RunEnded(run.run, "cancelled", "interrupted") for run in c.queue]


def _ended(facts: list[e.Fact]) -> set[int]:
    return {fact.run for fact in facts if isinstance(fact, e.RunEnded)}


def _carry_on(c: Conversation, run: Run, facts: list[e.Fact]) -> list[e.Fact]:
    """Once the last turn is over and its calls have settled, ask for the next turn, or stop."""
    stop, streaming = run.stop, c.open_turn is not None
    requested = c.head.requested is not None
    calls = {call.id for call in c.open_calls}
    for fact in facts:
        match fact:
            case e.RunEnded() if fact.run == run.run:
                return []
            case e.StopRequested():
                stop = fact
            case e.TurnRequested():
                requested = True
            case e.TurnStarted() | e.TurnEnded():
                streaming, requested = isinstance(fact, e.TurnStarted), False
            case e.CallProposed():
                calls.add(fact.call)
            case e.CallSucceeded() | e.CallFailed() | e.CallCancelled():
                calls.discard(fact.call)
            case e.CallDecided(decision="reject"):
                calls.discard(fact.call)
    if streaming or calls:
        return []
    if stop:
        return [e.RunEnded(run.run, "cancelled", stop.reason)]
    if requested:
        return []
    answers = (turn for turn in c.turns[run.first_turn :] if turn.role == "assistant")
    if sum(turn.status != "superseded" for turn in answers) >= run.max_turns:
        error = f"The run was stopped at its limit of {run.max_turns} model turns."
        return [e.RunEnded(run.run, "failed", "turn_limit", error)]
    return [e.TurnRequested(run.run, len(c.turns))]


def _start_oldest(c: Conversation, facts: list[e.Fact]) -> list[e.Fact]:
    queue = [(run.run, run.text is not None) for run in c.queue]
    for fact in facts:
        if isinstance(fact, e.MessageReceived | e.RetryReceived):
            queue.append((fact.run, isinstance(fact, e.MessageReceived)))
    ended = _ended(facts)
    for run, has_message in queue:
        if run not in ended:
            return [e.RunStarted(run), e.TurnRequested(run, len(c.turns) + has_message)]
    return []
