"""Putting back into the log the calls that it has forgotten were started.

`c` is the conversation as a restored log has it, and `seen` as Postgres last had it. The answer is
one record. It holds each forgotten call as `outcome_unknown`, with the message, run and turn that
it needs in order to be shown and told to the model. The run then fails, so that nothing is asked
again until a person says so. The model's text is not put back: only its frames could state it.

The calls of a copy ran elsewhere, and count for nothing. A copy that the log has lost is put back
only for the calls that were made in it afterwards, and a fork is then still a fork.
"""

from itertools import takewhile

from msgspec.structs import replace

from turnlog.core import calls
from turnlog.core import events as e
from turnlog.core.conversation import Conversation
from turnlog.core.items import Call, Run, Turn
from turnlog.core.jsontext import dumps
from turnlog.core.request import difference, last_request

_CALL_LOST = "The log was put back to an earlier copy, and lost the record of this call."
_RUN_LOST = "The log was put back to an earlier copy, and lost part of this run."
_DETAIL_LENGTH = 4000


def recover(c: Conversation, seen: Conversation) -> list[e.Fact]:
    """No facts if the log has forgotten no call."""
    pairs = zip(c.turns, seen.turns, strict=False)
    shared = sum(1 for _ in takewhile(lambda pair: _same_turn(*pair), pairs))
    in_place: list[Call] = []
    missing: list[int] = []
    for turn in seen.turns:
        for call in filter(_starts, seen.calls_of(turn)):
            known = c.blocks[turn.turn].get(call.index) if turn.turn < shared else None
            if not isinstance(known, Call):
                is_open = turn.turn < shared and c.turns[turn.turn] is c.open_turn
                in_place += [call] if is_open else []
                missing += [] if is_open else [turn.turn]
            elif not known.settled:
                if call.settled or _starts(call) > _starts(known):
                    in_place.append(call)
            elif not (_starts(known) or known.reason == "outcome_unknown"):
                # The log went on by itself, and says that the call never ran.
                missing.append(turn.turn)
    if not (in_place or missing):
        return []
    record = _Record(c, seen)
    record.settle_last_turn(in_place)
    for turn in seen.turns[: max(missing, default=-1) + 1]:
        imported = turn.run < seen.head.imported_runs
        if (turn.turn >= shared and not imported) or turn.turn in missing:
            record.add_turn(turn)
    return record.finish()


def _same_turn(a: Turn, b: Turn) -> bool:
    return (a.started_seq, a.started_at, a.worker) == (b.started_seq, b.started_at, b.worker)


def _same_run(a: Run, b: Run) -> bool:
    return (a.run, a.received_seq, a.received_at) == (b.run, b.received_seq, b.received_at)


def _starts(call: Call) -> int:
    is_ours = call.policy and not call.copied and call.waits_for != e.PROGRAM
    return call.handed_out + sum(step.state == "running" for step in call.history) if is_ours else 0


class _Record:
    """The facts so far, and what they make of the conversation."""

    def __init__(self, c: Conversation, seen: Conversation) -> None:
        self._c, self._seen = c, seen
        self._facts: list[e.Fact] = []
        self._turns, self._runs, self._queue = len(c.turns), len(c.runs), list(c.queue)
        self._request = last_request(c.turns)
        # The active run: its number in the log, and the run itself as it was received.
        self._active = (c.active.run, c.active) if c.active else None
        # It can be stated only while a run is active.
        self._fork = seen.head.fork if c.head.copying or not c.runs else None
        if c.head.copying:
            self._facts += [e.CopyEnded(), *(_lost(run.run) for run in c.queue)]
            self._queue = []

    def settle_last_turn(self, forgotten: list[Call]) -> None:
        c = self._c
        if turn := c.open_turn:
            self._facts.append(e.TurnEnded(turn.turn, "cancelled" if forgotten else "failed"))
        for call in forgotten:
            known = None if c.open_turn else c.call(call.id)
            self._facts += _settle(call, call.id, known)
        settled = {call.id for call in forgotten}
        for call in c.open_calls:
            if call.id not in settled:
                unknown = calls.outcome_unknown(call, _CALL_LOST)
                self._facts.append(unknown if _starts(call) else calls.cut_off(call, "interrupted"))

    def add_turn(self, turn: Turn) -> None:
        self._enter(self._seen.runs[turn.run])
        if self._fork:
            self._facts.append(self._fork)
            self._fork = None
        if turn.format is None:
            return
        number, request = self._turns, last_request(self._seen.turns[: turn.turn + 1])
        asked = (turn.format, turn.model or "", difference(self._request, request))
        shown = (turn.private_tools, turn.show_thinking)
        self._facts.append(e.TurnStarted(number, turn.attempt, turn.worker or "", *asked, *shown))
        self._turns, self._request = number + 1, request
        started = list(filter(_starts, self._seen.calls_of(turn)))
        if started:
            ended = e.TurnEnded(number, "complete", None, turn.stop_reason, turn.usage)
        else:
            ended = e.TurnEnded(number, "failed", None, None, turn.usage, _RUN_LOST)
        self._facts.append(ended)
        for call in started:
            self._facts += _settle(call, e.call_id(number, call.index), None)

    def _enter(self, run: Run) -> None:
        """Make `run` the active one, receiving it again if the log has lost it or ended it."""
        if self._active and _same_run(self._active[1], run):
            return
        self._end_run()
        if queued := next((each for each in self._queue if _same_run(each, run)), None):
            self._queue.remove(queued)
            number = queued.run
        else:
            number, self._runs = self._runs, self._runs + 1
            self._facts.append(self._received(run, number))
        self._facts.append(e.RunStarted(number))
        self._turns += run.retry_of is None
        self._active = number, run

    def _received(self, run: Run, number: int) -> e.Fact:
        if run.retry_of is not None:
            of = min(run.retry_of, number - 1)
            return e.RetryReceived(number, of, run.user.subject, run.user)
        # Its files are not put back: the object store may have lost them too.
        text = self._seen.blocks[run.first_turn or 0][0].text
        id = None if run.message_id in self._c.messages else run.message_id
        return e.MessageReceived(
            number, text, run.agent, run.user, run.max_turns, id, run.model, run.traceparent
        )

    def _end_run(self) -> None:
        if self._active:
            self._facts.append(_lost(self._active[0]))

    def finish(self) -> list[e.Fact]:
        self._end_run()
        for run in self._queue[:1]:
            first_answer = self._turns + (run.text is not None)
            self._facts += [e.RunStarted(run.run), e.TurnRequested(run.run, first_answer)]
        return self._facts


def _lost(run: int) -> e.RunEnded:
    return e.RunEnded(run, "failed", "log_restored", _RUN_LOST)


def _settle(call: Call, id: str, known: Call | None) -> list[e.Fact]:
    """The facts that take a call from what the log knows of it to `outcome_unknown`."""
    facts: list[e.Fact] = []
    if known is None:
        policy = call.policy or e.Policy()
        facts.append(e.CallProposed(id, call.name, call.provider_id, call.asked, policy))
    approval = call.approval
    if approval and approval.decision and (known is None or known.state == "awaiting_approval"):
        if known is None:
            terms = approval.owner, approval.expires_at, approval.summary, approval.allow_self
            facts.append(e.ApprovalRequested(id, *terms))
        edited = call.args if approval.decision == "edit" else None
        facts.append(
            e.CallDecided(id, approval.decision, approval.by or "", approval.comment, edited)
        )
    # The rows are about to be replaced, and this is the best clue for whoever resolves the call.
    outcome = dumps(call.result) if call.state == "succeeded" else call.error or call.reason
    detail = f"Postgres last had it as {call.state}" + (f": {outcome}" if outcome else ".")
    unknown = calls.outcome_unknown(call, _CALL_LOST)
    return [*facts, replace(unknown, call=id, detail=detail[:_DETAIL_LENGTH])]
