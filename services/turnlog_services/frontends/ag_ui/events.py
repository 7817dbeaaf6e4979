"""Updates as AG-UI events. What cannot be told by adding is put right by a snapshot."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Raw

from turnlog import wire
from turnlog.core import jsontext, show, view
from turnlog.core.conversation import Conversation
from turnlog.core.events import User
from turnlog.core.items import Run
from turnlog.core.lifecycle import UNSETTLED
from turnlog.errors import Invalid, NotFound
from turnlog_services.frontends import posted
from turnlog_services.frontends.ag_ui import messages
from turnlog_services.frontends.ag_ui.input import RunAgentInput
from turnlog_services.frontends.ag_ui.messages import CARD, MAX_SNAPSHOT, MAX_TEXT, id_of
from turnlog_services.frontends.teller import Part, Teller, card_for, encode, lead, shown

_VERDICT = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "editedArgs": {"type": "object"},
        "comment": {"type": "string"},
    },
    "required": ["approved"],
}
# Without this, the client keeps its cards through a snapshot that has none.
_OWNS_CARDS = {"@ag-ui/client": {"authoritativeActivityTypes": [CARD]}}


class AgUiTeller(Teller):
    """Follows the whole thread, up to the run that was `accepted`, or else the latest."""

    def __init__(
        self,
        c: Conversation,
        user: User,
        input: RunAgentInput,
        plan: posted.Plan,
        accepted: wire.Accepted | None,
        wait: bool = False,
    ) -> None:
        self._ids = {"threadId": input.thread_id, "runId": input.run_id}
        # The client expects an event for the outcome of each call that it answered, even late.
        self._answered: dict[str, int] = {}
        for id in (*plan.results, *(entry.interrupt_id for entry in input.resume or ())):
            with suppress(NotFound):
                self._answered[id] = c.call(id).turn
        run = c.runs[accepted.run if accepted else posted.latest(c)]
        turn, self._stale = len(c.turns) - bool(c.open_turn), True
        if self._answered:
            turn = min(turn, max(self._answered.values()) + 1)
        elif accepted and run.first_turn is not None:
            turn = run.first_turn + (run.retry_of is None)
            self._stale = run.replaces is not None or not _has_all_before(c, run, input)
        super().__init__(c, user, range(run.run + 1), turn, wait)

    def begin(self, conversation: str) -> None:
        self.emit({"type": "RUN_STARTED", **self._ids, "protocolVersion": "1.0"})

    def start(self, part: Part) -> None:
        block, id = part.block, id_of(part.id)
        if isinstance(block, view.Call):
            call = {"toolCallId": part.id, "toolCallName": block.name, "parentMessageId": id}
            self.emit({"type": "TOOL_CALL_START", **call})
            part.lead = lead({"type": "TOOL_CALL_ARGS", "toolCallId": part.id, "delta": ""})
        elif isinstance(block, view.Text):
            self.emit({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"})
            part.lead = lead({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": ""})
        else:
            self.emit({"type": "REASONING_START", "messageId": id})
            self.emit({"type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning"})
            part.lead = lead({"type": "REASONING_MESSAGE_CONTENT", "messageId": id, "delta": ""})

    def grow(self, part: Part, text: str) -> None:
        for at in range(0, len(text), MAX_TEXT):
            self.out.append(b"%b%b}\n\n" % (part.lead, encode(text[at : at + MAX_TEXT])))

    def end(self, part: Part) -> None:
        block, id = part.block, id_of(part.id)
        if isinstance(block, view.Call):
            if not (text := part.text):
                self.grow(part, text := messages.arguments(block))
            with suppress(ValueError):
                part.args = jsontext.loads(text)
            self.emit({"type": "TOOL_CALL_END", "toolCallId": part.id})
        elif isinstance(block, view.Text):
            self.emit({"type": "TEXT_MESSAGE_END", "messageId": id})
        else:
            self.emit({"type": "REASONING_MESSAGE_END", "messageId": id})
            self.emit({"type": "REASONING_END", "messageId": id})

    def card(self, part: Part, card: view.Call) -> None:
        activity = {"activityType": CARD, "content": messages.card_content(card)}
        self.emit({"type": "ACTIVITY_SNAPSHOT", "messageId": id_of(part.id, "-card"), **activity})
        if not part.open and card.args not in (None, part.args):
            # They were repaired or edited.
            self._stale = True

    def settle(self, part: Part, card: view.Call) -> None:
        id = id_of(part.id, "-result")
        self.emit({"type": "TOOL_CALL_RESULT", "messageId": id, **messages.result(card)})

    def withdraw(self, parts: list[Part]) -> None:
        for part in parts:
            if part.open:
                self.end(part)
        self._stale = True

    def outdated(self) -> None:
        self._stale = True

    def between_turns(self) -> None:
        if not self._stale:
            return
        self._stale = False
        kept: list[Raw] = []
        room, first = MAX_SNAPSHOT, ""
        for message in reversed(list(self._transcript())):
            data = encode(message)
            if (room := room - len(data)) < 0:
                break
            kept.append(Raw(data))
            first = message["id"]
        # A snapshot reorders nothing, so an empty one goes first. Thinking survives one that has
        # none, so it gives way to a blank, which the first message then replaces.
        blank = [{"id": first, "role": "reasoning", "content": ""}] if self._thought() else []
        for snapshot in (blank, kept[::-1]):
            self.emit({"type": "MESSAGES_SNAPSHOT", "messages": snapshot, "metadata": _OWNS_CARDS})
        for part in self.parts.values():
            card = part.block
            if isinstance(card, view.Call) and card.state not in UNSETTLED and not part.settled:
                part.settled = True
                self.settle(part, card)
        self._answered = {}

    def _thought(self) -> bool:
        return any(
            block.kind == "thinking" and show.block(block, turn, self.audience)
            for turn, blocks in zip(self.c.turns, self.c.blocks, strict=True)
            for block in blocks.values()
        )

    def _transcript(self) -> Iterator[dict[str, Any]]:
        """The turns before the one being told, and then the messages that are still to come."""
        c, conversation = self.c, self._ids["threadId"]
        self.parts = {}
        for turn in c.turns[: self.turn]:
            if turn.status == "superseded":
                continue
            if turn.role == "user":
                yield messages.user_message(c, conversation, c.runs[turn.run])
                continue
            for index in sorted(c.blocks[turn.turn]):
                if block := shown(c, turn, index, self.user, self.audience):
                    part = Part(block)
                    part.open = False
                    if isinstance(block, view.Call):
                        part.args = block.args
                        part.settled = not (block.state in UNSETTLED or block.id in self._answered)
                        self.parts[turn.turn, index] = part
                    yield from messages.of_part(part)
        for run in posted.queued(c):
            yield messages.user_message(c, conversation, run)

    def finish(self, run: Run) -> None:
        if self.told:
            # The run was cancelled in the queue, and the one before it is still writing.
            self.withdraw(self.told)
        elif self.c.queue:
            self._stale = True
            self.between_turns()
        if run.status == "failed":
            self.emit({"type": "RUN_ERROR", "message": run.error or "", "code": run.reason or ""})
            return
        tasks = {} if run.ended_at else posted.tasks(self.c, self.user)
        outcome: dict[str, Any] = {"type": "cancelled" if run.status == "cancelled" else "success"}
        if questions := [self._interrupt(id) for id, task in tasks.items() if task == "decide"]:
            outcome = {"type": "interrupt", "interrupts": questions}
        elif tasks:
            outcome["pendingToolCallIds"] = list(tasks)
        state = {"run": run.run, "status": run.status, "seq": self.c.head.seq}
        event = {"outcome": outcome, "metadata": {"turnlog": state}}
        self.emit({"type": "RUN_FINISHED", **self._ids, **event})

    def _interrupt(self, id: str) -> dict[str, Any]:
        card = card_for(self.c, show.card_in(self.c, self.c.call(id), self.audience), self.user)
        assert card.approval
        return {
            "id": id,
            "reason": "tool_call",
            "toolCallId": id,
            "message": card.approval.summary or f"Approve {card.name}?",
            "responseSchema": _VERDICT,
            "expiresAt": card.approval.expires_at,
        }

    def break_off(self, why: str) -> None:
        self.emit({"type": "RUN_ERROR", "message": why, "code": "disconnected"})


def _has_all_before(c: Conversation, run: Run, input: RunAgentInput) -> bool:
    """Whether the client's history ends as the log's does, which spares it a snapshot."""
    if run.retry_of is not None or not run.first_turn:
        return run.retry_of is None
    blocks = c.blocks_of(c.turns[run.first_turn - 1])
    if not blocks or blocks[-1].kind != "text" or len(input.messages) < 2:
        return False
    block, held = blocks[-1], input.messages[-2]
    with suppress(Invalid):
        same = held.id == id_of(f"{block.turn}.{block.index}")
        return same and posted.read(held.content, str, "A message") == block.text
    return False
