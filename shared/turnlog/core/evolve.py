"""What each fact does to a conversation."""

import contextlib
from collections.abc import Callable
from hashlib import blake2b
from typing import Any

from turnlog.core import copies, usage
from turnlog.core import events as e
from turnlog.core.conversation import Conversation, Unfoldable
from turnlog.core.items import Approval, Block, Call, Resolution, Run, Turn
from turnlog.core.lifecycle import Reason
from turnlog.errors import NotFound

# Reads a whole response into the open turn, citing the event at an offset.
Recall = Callable[[Conversation, dict[str, Any], int], object]


def evolve(c: Conversation, record: e.Facts, recall: Recall) -> None:
    head = c.head
    head.seq = head.facts_seq = record.seq
    head.at, head.facts_id = record.at, record.id
    for offset, fact in enumerate(record.facts):
        if isinstance(fact, e.CallProposed):
            _propose(c, fact, offset)
        elif isinstance(fact, e.CallFact):
            _evolve_call(c, c.call(fact.call), fact, offset)
        elif isinstance(fact, e.TurnRequested | e.TurnStarted | e.TurnEnded):
            _evolve_turn(c, fact, offset, record)
        elif isinstance(fact, e.CopyStarted | e.CopyEnded | e.Forked):
            _evolve_copy(c, fact)
        elif isinstance(fact, e.AnswerRecalled):
            recall(c, fact.response, offset)
        elif isinstance(fact, e.ProxyHeld):
            head.held_until = fact.until
        elif isinstance(fact, e.Erased):
            raise Unfoldable("a tombstone shares its record")
        else:
            _evolve_run(c, fact, offset)
    if run := c.active:
        waits = {call.due_at is not None and not _fork_decides(c, call) for call in c.open_calls}
        if (waits == {True}) != (run.status == "waiting"):
            run.status = "running" if run.status == "waiting" else "waiting"
            c.touch(run)


def _fork_decides(c: Conversation, call: Call) -> bool:
    return call.state == "queued" and not call.copied and copies.answer(c, call) is not None


def _evolve_copy(c: Conversation, fact: e.CopyStarted | e.CopyEnded | e.Forked) -> None:
    head = c.head
    if isinstance(fact, e.CopyStarted):
        head.copying = fact.origin
    elif isinstance(fact, e.CopyEnded):
        forked = head.fork.imported_runs if head.fork else 0
        head.imported_runs = len(c.runs) if head.copying == "import" else forked
        head.copying = None
    elif run := c.active:
        head.fork = fact
        run.user, run.model = fact.user or run.user, fact.model or run.model
        c.touch(run)


def _trace_id(c: Conversation, run: int, traceparent: str | None = None) -> str:
    """The caller's, or one made from the record's random id, so that every reader finds it."""
    if traceparent:
        return traceparent[3:35]
    return blake2b(f"{c.head.facts_id}.{run}".encode(), digest_size=16).hexdigest()


def _evolve_run(c: Conversation, fact: e.Fact, offset: int) -> None:
    now = c.head.at
    match fact:
        case e.MessageReceived():
            c.add(
                Run(
                    run=fact.run,
                    agent=fact.agent,
                    user=fact.user,
                    max_turns=fact.max_turns,
                    received_at=now,
                    received_seq=c.head.seq,
                    trace_id=_trace_id(c, fact.run, fact.traceparent),
                    text=fact.text,
                    files=fact.files,
                    message_id=fact.id,
                    tools=fact.tools,
                    replaces=fact.replaces,
                    model=fact.model,
                    traceparent=fact.traceparent,
                )
            )
        case e.RetryReceived():
            failed = c.runs[fact.of]
            c.add(
                Run(
                    run=fact.run,
                    agent=failed.agent,
                    user=fact.user or failed.user,
                    tools=failed.tools,
                    replaces=fact.replaces,
                    max_turns=failed.max_turns,
                    received_at=now,
                    received_seq=c.head.seq,
                    trace_id=_trace_id(c, fact.run),
                    model=failed.model,
                    retry_of=fact.of,
                )
            )
        case e.RunStarted():
            _start_run(c, c.runs[fact.run])
        case e.StopRequested():
            c.runs[fact.run].stop = fact
            c.touch(c.runs[fact.run])
        case e.RunEnded():
            _end_run(c, c.runs[fact.run], fact, offset)
        case e.FeedbackGiven(kind="wrong"):
            c.runs[fact.run].marked_wrong = True
            c.touch(c.runs[fact.run])
        case e.FeedbackGiven(call=str(id)):
            # A card that was never proposed exists only as long as the reader finds it.
            with contextlib.suppress(NotFound):
                c.call(id).expanded = True
                c.touch(c.call(id))


def _start_run(c: Conversation, run: Run) -> None:
    if c.active:
        raise Unfoldable(f"run {run.run} starts while run {c.active.run} is active")
    now, number = c.head.at, len(c.turns)
    c.queue.remove(run)
    c.active, run.status, run.started_at, run.first_turn = run, "running", now, number
    for replaced in c.turns[run.replaces :] if run.replaces is not None else ():
        if replaced.status != "superseded":
            replaced.status = "superseded"
            c.touch(replaced)
    if run.retry_of is not None:
        _blame_message(c, None)
    if run.text is not None:
        turn = Turn(
            turn=number,
            run=run.run,
            role="user",
            status="complete",
            started_at=now,
            started_seq=c.head.seq,
            ended_at=now,
        )
        c.add(turn)
        c.add(Block(turn=number, index=0, kind="text", text=run.text))
        for index, file in enumerate(run.files, 1):
            c.add(Block(turn=number, index=index, kind="other", type="file", files=(file,)))
        run.text, run.files = None, ()
    c.touch(run)


def _end_run(c: Conversation, run: Run, fact: e.RunEnded, offset: int) -> None:
    if run is c.active:
        c.active = c.head.requested = None
        # A call that the provider never reported on must not spin for ever.
        for turn in c.turns[run.first_turn :]:
            for call in c.calls_of(turn):
                if not call.settled:
                    c.move(call, "cancelled", offset, _cut_short(fact.status))
        if fact.status == "failed" and c.turns[-1].blame == "size":
            _blame_message(c, "size")
    else:
        c.queue.remove(run)
    run.status, run.ended_at = fact.status, c.head.at
    run.reason, run.error, run.detail = fact.reason, fact.error, fact.detail
    c.touch(run)


def _blame_message(c: Conversation, blame: e.Blame | None) -> None:
    """Mark the last message as too long, unless the model has managed to answer it."""
    last = next((turn for turn in reversed(c.turns) if turn.status != "superseded"), None)
    if last and last.role == "user" and last.blame != blame:
        last.blame = blame
        c.touch(last)


def _cut_short(status: e.TurnOutcome | e.RunOutcome) -> Reason:
    return "user" if status == "cancelled" else "interrupted"


def _evolve_turn(c: Conversation, fact: e.Fact, offset: int, record: e.Facts) -> None:
    match fact:
        case e.TurnRequested():
            c.head.requested = fact
            if fact.fallback:
                c.runs[fact.run].fallback = True
                c.touch(c.runs[fact.run])
        case e.TurnStarted():
            if c.active is None or c.open_turn or fact.turn != len(c.turns):
                raise Unfoldable(f"turn {fact.turn} starts out of order")
            c.head.requested = None
            c.add(
                Turn(
                    turn=fact.turn,
                    run=c.active.run,
                    role="assistant",
                    status="streaming",
                    started_at=record.at,
                    started_seq=record.seq,
                    attempt=fact.attempt,
                    worker=fact.worker,
                    format=fact.format,
                    model=fact.model,
                    request=fact.request,
                    private_tools=fact.private_tools,
                    show_thinking=fact.show_thinking,
                    prices=fact.prices,
                    external_tools=fact.external_tools,
                    cut=fact.cut,
                )
            )
        case e.TurnEnded():
            turn = c.turns[fact.turn]
            turn.status, turn.ended_at, turn.stop_reason = fact.status, record.at, fact.stop_reason
            turn.usage, turn.error, turn.detail = fact.usage or turn.usage, fact.error, fact.detail
            turn.blame = fact.blame
            turn.cost, turn.prices = usage.cost(turn.usage, turn.prices), ()
            c.touch(turn)
            _count_usage(c, c.runs[turn.run])
            proposed = {f.call for f in record.facts if isinstance(f, e.CallProposed)}
            for call in c.calls_of(turn):
                # The provider may report on its own call in the next response.
                lives_on = call.executor == "provider" and fact.status == "complete"
                if not (call.settled or lives_on or call.id in proposed):
                    c.move(call, "cancelled", offset, _cut_short(fact.status))


def _count_usage(c: Conversation, run: Run) -> None:
    """An attempt that the provider refused outright used nothing."""
    counted = [
        turn
        for turn in c.turns[run.first_turn :]
        if turn.role == "assistant"
        and (turn.usage or c.blocks[turn.turn] or turn.status not in ("failed", "superseded"))
    ]
    run.usage, run.cost = usage.total(counted)
    c.touch(run)


def _propose(c: Conversation, fact: e.CallProposed, offset: int) -> None:
    turn, index = map(int, fact.call.split("."))
    call = c.blocks[turn].get(index)
    if not isinstance(call, Call):
        # The fact stands even where today's reader finds no call in the frames.
        call = Call(
            turn=turn, index=index, kind="call", name="", provider_id="", executor="dispatcher"
        )
        c.add(call)
        c.move(call, "preparing", offset)
    call.name, call.provider_id = fact.name, fact.provider_id
    call.args, call.policy = fact.args, fact.policy
    call.executor = "external" if fact.policy.runner else call.executor
    c.touch(call)


def _evolve_call(c: Conversation, call: Call, fact: e.CallFact, offset: int) -> None:
    match fact:
        case e.CallQueued():
            call.attempt, call.not_before = fact.attempt, fact.not_before
            call.detail, call.progress = fact.detail, None
            c.move(call, "queued", offset)
        case e.ApprovalRequested():
            call.approval = Approval(
                fact.owner, fact.expires_at, call.args or {}, fact.summary, fact.allow_self
            )
            c.move(call, "awaiting_approval", offset)
        case e.CallDecided():
            _decide(c, call, fact, offset)
        case e.CallStarted():
            call.worker = fact.worker
            c.move(call, "running", offset)
        case e.CallProgressed():
            call.progress = fact.progress
            c.touch(call)
        case e.CallSucceeded(source=str()) | e.CallFailed(source=str()):
            _stand_in(c, call, fact, offset)
        case e.CallSucceeded():
            call.result, call.ms, call.detail, call.progress = fact.result, fact.ms, None, None
            call.files = fact.files
            c.move(call, "succeeded", offset)
        case e.CallFailed():
            call.error, call.detail, call.ms = fact.error, fact.detail, fact.ms
            call.may_have_run = fact.may_have_run
            c.move(call, "failed", offset, fact.reason)
        case e.CallCancelled():
            call.ms, call.may_have_run = fact.ms, fact.may_have_run
            c.move(call, "cancelled", offset, fact.reason)
        case e.CallResolved():
            place = (c.head.at, c.head.seq, offset, len(c.turns))
            told = (fact.by, fact.comment, fact.result, fact.error, fact.detail)
            call.resolutions.append(Resolution(fact.ran, *place, *told))
            c.touch(call)


def _stand_in(
    c: Conversation, call: Call, fact: e.CallSucceeded | e.CallFailed, offset: int
) -> None:
    if not c.head.fork:
        raise Unfoldable(f"call {call.id} is given an outcome, outside a fork")
    call.source, call.ms, call.detail, call.may_have_run = fact.source, None, None, False
    if isinstance(fact, e.CallFailed):
        call.error = fact.error
        c.put(call, "failed", offset, fact.reason)
    else:
        call.result, call.files, call.error, call.resolutions = fact.result, fact.files, None, []
        c.put(call, "succeeded", offset)


def _decide(c: Conversation, call: Call, fact: e.CallDecided, offset: int) -> None:
    approval = call.approval
    if approval is None:
        raise Unfoldable(f"call {call.id} is decided, but nobody was asked")
    approval.decision, approval.by, approval.comment = fact.decision, fact.by, fact.comment
    approval.at = c.head.at
    if fact.decision == "reject":
        c.move(call, "cancelled", offset, "rejected")
        return
    if fact.decision == "edit":
        call.args = fact.args
    call.attempt = 1
    c.move(call, "queued", offset)
