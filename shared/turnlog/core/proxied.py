"""Commands that record what another program and its model did. None of their facts asks for work.

The program runs the calls. It reports nothing but their results, in its next request.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from turnlog.core import access, calls
from turnlog.core import events as e
from turnlog.core.assembly import Ending
from turnlog.core.conversation import Conversation
from turnlog.core.exchanges import Answer, Exchange, Result
from turnlog.core.items import Block, Call
from turnlog.errors import Conflict, Invalid

_LOST = "The gateway that was recording the model's answer was lost."
# The kinds of call whose input is any text.
_FREE_FORM = ("custom_tool_call",)


def require_recorder(c: Conversation, user: e.User) -> None:
    access.require_poster(c, user)
    if c.runs and not c.head.proxied:
        raise Conflict("This conversation is served by an agent, so the proxy cannot record in it.")


def require_served(c: Conversation) -> None:
    if c.head.proxied:
        raise Conflict("This conversation is recorded by the proxy. Only its program can go on.")


def ask(
    c: Conversation,
    exchange: Exchange,
    message: e.MessageReceived,
    after: int | None,
    again: bool = False,
) -> tuple[list[e.Fact], int]:
    """The facts that lead up to a model's turn, and its number. Results are for turn `after`."""
    facts = [] if after is None else _outcomes(c.calls_of(c.turns[after]), exchange.results)
    answered = {fact.call for fact in facts if isinstance(fact, e.CallFact)}
    dropped = [call for call in c.open_calls if call.id not in answered]
    facts += (calls.cut_off(call, "interrupted") for call in dropped)
    said, number, run = exchange.said, len(c.turns), len(c.runs)
    if c.active and said is None and not (again and dropped):
        return facts, number
    if c.active and dropped:
        facts.append(e.RunEnded(c.active.run, "cancelled", "interrupted"))
    elif c.active:
        facts.append(e.RunEnded(c.active.run, "finished"))
    if said is None and c.runs:
        user, replaces = message.user, number - 1 if again else None
        facts.append(e.RetryReceived(run, run - 1, user.subject, user, replaces))
        return [*facts, e.RunStarted(run)], number
    text, attached = (said.text, tuple(said.attached)) if said else ("", ())
    facts.append(replace(message, run=run, text=text, files=attached))
    return [*facts, e.RunStarted(run)], number + 1


def _outcomes(made: list[Call], results: list[Result]) -> list[e.Fact]:
    """Calls that share an id take their results in order."""
    waiting: dict[str, list[Call]] = {}
    for call in reversed(calls.to_answer(made)):
        waiting.setdefault(call.provider_id, []).append(call)
    facts: list[e.Fact] = []
    for _, id, content, is_error in results:
        if not waiting.get(id):
            continue
        call = waiting[id].pop()
        outcome = (
            e.CallFailed(call.id, "tool_error", content.text)
            if is_error
            else e.CallSucceeded(call.id, content.text, files=tuple(content.attached))
        )
        if call.state == "queued":
            facts.append(outcome)
        elif call.state == "cancelled":
            facts += calls.late(call, outcome)
    return facts


def _hand_over(
    blocks: Iterable[Block], turn: int, ending: Ending, now: int, seconds: float
) -> list[e.Fact]:
    facts: list[e.Fact] = []
    policy = e.Policy(timeout=seconds, runner=e.PROGRAM)
    for call in calls.to_answer(blocks):
        id, args = e.call_id(turn, call.index), _arguments(call, ending)
        invalid = e.CallFailed(id, "invalid_arguments", "The arguments are not a JSON object.")
        proposed = e.CallProposed(id, call.name, call.provider_id, args, policy)
        facts += calls.propose(
            calls.Proposal(proposed, invalid if args is None else None), ending, now
        )
    return facts


def _arguments(call: Call, ending: Ending) -> dict[str, object] | None:
    if call.type in _FREE_FORM:
        return {"input": call.read()}
    try:
        return calls.parse_arguments(call.read(), whole=ending.status == "complete")
    except Invalid:
        return None


def _is_over(facts: list[e.Fact]) -> bool:
    return not any(isinstance(fact, e.CallQueued) for fact in facts)


def run_after(c: Conversation, facts: list[e.Fact]) -> int:
    """The run that is active after those of `ask`."""
    return len(c.runs) - (not (facts and isinstance(facts[-1], e.RunStarted)))


def recalled(answer: Answer, started: e.TurnStarted, run: int, seconds: float) -> list[e.Fact]:
    """A whole turn that only a history tells of. Its calls wait `seconds` for their results."""
    handed = _hand_over(answer.read[0], started.turn, Ending(status="complete"), 0, seconds)
    ended = e.TurnEnded(started.turn, "complete")
    facts: list[e.Fact] = [started, e.AnswerRecalled(answer.response), ended, *handed]
    return [*facts, e.RunEnded(run, "finished")] if _is_over(handed) else facts


def hold(c: Conversation, now: int, *, turn: int, seconds: float) -> list[e.Fact]:
    """The gateway is still reading the turn."""
    is_open = c.open_turn and c.open_turn.turn == turn
    return [e.ProxyHeld(now + round(seconds * 1000))] if is_open else []


def end_turn(
    c: Conversation, now: int, *, turn: int, ending: Ending | None, frames: int, seconds: float
) -> list[e.Fact]:
    """Without an `ending`, the program hung up. It has `seconds` for its next request."""
    current = c.open_turn
    if current is None or current.turn != turn:
        return []
    if ending is None:
        return [
            e.TurnEnded(turn, "cancelled", frames),
            e.RunEnded(current.run, "cancelled", "user"),
        ]
    why = ending.error, ending.detail
    ended = e.TurnEnded(turn, ending.status, frames, ending.stop_reason, None, *why)
    if ending.status == "failed":
        return [ended, e.RunEnded(current.run, "failed", "provider_error", *why)]
    facts = [
        replace(ended, usage=ending.usage),
        *_hand_over(c.blocks_of(current), turn, ending, now, seconds),
    ]
    if ending.paused:
        return [*facts, e.ProxyHeld(now + round(seconds * 1000))]
    return [*facts, e.RunEnded(current.run, "finished")] if _is_over(facts) else facts


def sweep(c: Conversation, now: int) -> list[e.Fact]:
    """End a run whose gateway or program has gone silent."""
    if c.active is None or c.due_at is None or c.due_at > now:
        return []
    if turn := c.open_turn:
        lost = e.RunEnded(c.active.run, "failed", "interrupted", _LOST)
        return [e.TurnEnded(turn.turn, "failed", error=_LOST), lost]
    expired = (calls.cut_off(call, "expired") for call in c.open_calls)
    return [*expired, e.RunEnded(c.active.run, "cancelled", "interrupted")]
