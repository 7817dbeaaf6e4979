"""From a conversation's state to what an audience may see of it. Every route goes through here."""

from collections.abc import Iterable
from datetime import UTC, datetime

from turnlog.core import items, view
from turnlog.core.access import Audience
from turnlog.core.conversation import Conversation
from turnlog.core.events import File
from turnlog.errors import NotFound


def moment(at: int) -> datetime:
    return datetime.fromtimestamp(at / 1000, UTC)


def maybe(at: int | None) -> datetime | None:
    return None if at is None else moment(at)


def whole(c: Conversation, id: str, audience: Audience) -> view.View:
    update = _update(c, id, audience, c.items(), None)
    return view.View(id, update.seq, update.runs, update.turns, update.blocks)


def first_update(c: Conversation, id: str, audience: Audience, cursor: int) -> view.Update:
    """All that changed after a cursor that the viewer brought along, as whole items."""
    reset = cursor > c.head.seq
    changed: Iterable[items.Item]
    if c.loaded_at <= cursor <= c.head.seq:
        changed = sorted(c.changed_after(cursor), key=_order)
    else:
        changed = (item for item in c.items() if reset or item.seq > cursor)
    update = _update(c, id, audience, changed, None)
    update.reset = reset
    return update


def next_update(c: Conversation, id: str, audience: Audience, cursor: int) -> view.Update:
    """What changed since this same `c` was at `cursor`, with growing texts as deltas."""
    changed = c.changed_after(cursor)
    if len(changed) > 1:
        changed.sort(key=_order)
    return _update(c, id, audience, changed, cursor)


def _order(item: items.Item) -> tuple[int, int]:
    if isinstance(item, items.Block):
        return item.turn, item.index
    return (item.turn if isinstance(item, items.Turn) else getattr(item, "run", 0)), 0


def _update(
    c: Conversation, id: str, audience: Audience, changed: Iterable[items.Item], cursor: int | None
) -> view.Update:
    update = view.Update(id, c.head.seq, [], [], [], [])
    for item in changed:
        if isinstance(item, items.Block):
            turn = c.turns[item.turn]
            if cursor is not None and item.growth is not None and item.replaced <= cursor:
                if _shows_text(item, turn, audience):
                    update.deltas.append(
                        view.Delta(item.turn, item.index, item.growth.after(cursor))
                    )
            elif shown := block(item, turn, audience):
                update.blocks.append(shown)
        elif isinstance(item, items.Turn):
            update.turns.append(turn_of(item, audience))
        elif isinstance(item, items.Run):
            update.runs.append(run_of(item, audience))
    return update


def _is_private(call: items.Call, turn: items.Turn) -> bool:
    # Arguments can arrive before the name that would tell.
    return call.name in turn.private_tools if call.name else bool(turn.private_tools)


def _shows_text(block: items.Block, turn: items.Turn, audience: Audience) -> bool:
    if block.kind == "other" or block.hidden:
        return False
    if audience != "user" or block.kind == "text":
        return True
    return not _is_private(block, turn) if isinstance(block, items.Call) else turn.show_thinking


def run_of(run: items.Run, audience: Audience) -> view.Run:
    return view.Run(
        run=run.run,
        status=run.status,
        error=run.error,
        reason=run.reason,
        agent=run.agent,
        user=run.user.subject,
        text=run.text,
        files=list(run.files),
        message_id=run.message_id,
        retry_of=run.retry_of,
        stopping=run.stop is not None and run.ended_at is None,
        marked_wrong=run.marked_wrong,
        received_at=moment(run.received_at),
        ended_at=maybe(run.ended_at),
        trace_id=run.trace_id,
        usage=run.usage if audience == "operator" else None,
        cost=run.cost if audience == "operator" else None,
        detail=run.detail if audience == "operator" else None,
    )


def turn_of(turn: items.Turn, audience: Audience) -> view.Turn:
    return view.Turn(
        turn=turn.turn,
        run=turn.run,
        role=turn.role,
        status=turn.status,
        stop_reason=turn.stop_reason,
        error=turn.error,
        model=turn.model,
        started_at=moment(turn.started_at),
        context_from=(turn.cut and turn.cut.first_turn) or None,
        first_text_at=maybe(turn.first_text_at),
        ended_at=maybe(turn.ended_at),
        usage=turn.usage if audience == "operator" else None,
        cost=turn.cost if audience == "operator" else None,
        detail=turn.detail if audience == "operator" else None,
    )


def block(block: items.Block, turn: items.Turn, audience: Audience) -> view.Block | None:
    if isinstance(block, items.Call):
        return card(block, audience, private=_is_private(block, turn))
    if block.kind == "other" and not block.hidden:
        return view.Other(block.turn, block.index, block.type, *block.files)
    text = block.read() if _shows_text(block, turn, audience) else ""
    kind = view.Text if block.kind == "text" else view.Thinking
    return kind(block.turn, block.index, text) if text else None


def file(c: Conversation, id: str, audience: Audience) -> File:
    for item in c.items():
        if isinstance(item, items.Block) and item.files:
            hidden = isinstance(item, items.Call) and not card_in(c, item, audience).files
            if found := [each for each in item.files if each.id == id and not hidden]:
                return found[0]
    raise NotFound("The conversation has no such file.")


def card_in(c: Conversation, call: items.Call, audience: Audience) -> view.Call:
    return card(call, audience, private=_is_private(call, c.turns[call.turn]))


def card(call: items.Call, audience: Audience, *, private: bool) -> view.Call:
    full = audience != "user" or not private
    return view.Call(
        turn=call.turn,
        index=call.index,
        id=call.id,
        provider_id=call.provider_id,
        name=call.name,
        executor=call.executor,
        args_text=call.read() if full else "",
        args=call.args if full else None,
        state=call.state,
        reason=call.reason,
        result=call.result if full else None,
        error=call.error if full else None,
        ms=call.ms,
        approval=_approval(call.approval) if call.approval and full else None,
        history=[
            view.Transition(step.state, moment(step.at), step.seq, step.offset, step.reason)
            for step in call.history
        ],
        progress=call.progress if full else None,
        may_have_run=call.may_have_run,
        may_have_effect=call.may_have_effect,
        resolutions=[_resolution(each) for each in call.resolutions if full],
        private=private,
        files=list(call.files) if full else [],
        waits_for=call.waits_for if call.state == "queued" else None,
        expires_at=maybe(call.due_at) if call.state == "queued" else None,
        source=call.source,
        detail=call.detail if audience == "operator" else None,
    )


def _approval(approval: items.Approval) -> view.Approval:
    return view.Approval(
        owner=approval.owner,
        expires_at=moment(approval.expires_at),
        decision=approval.decision,
        by=approval.by,
        at=maybe(approval.at),
        comment=approval.comment,
        proposed_args=approval.proposed_args,
        summary=approval.summary,
        allow_self=approval.allow_self,
    )


def _resolution(resolution: items.Resolution) -> view.Resolution:
    return view.Resolution(
        ran=resolution.ran,
        at=moment(resolution.at),
        seq=resolution.seq,
        offset=resolution.offset,
        by=resolution.by,
        comment=resolution.comment,
        result=resolution.result,
        error=resolution.error,
    )
