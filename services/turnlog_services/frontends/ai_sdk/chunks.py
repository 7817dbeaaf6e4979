"""A run as the chunks of one assistant message."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from turnlog.core import access, show, view
from turnlog.core.conversation import Conversation
from turnlog.core.events import REFUSALS, User
from turnlog.core.items import Run
from turnlog.errors import NotFound
from turnlog_services.frontends import posted
from turnlog_services.frontends.ai_sdk.input import UiPart, answer_id
from turnlog_services.frontends.teller import Part, Teller, encode, failure, lead

_SUPERSEDED = {"turnlog": {"superseded": True}}
# For a page that does not hide what is marked: half a sentence must not pass for the answer.
_STRUCK = " … [broken off and discarded]\n\n"
_DONE = b"data: [DONE]\n\n"


def kind_of(block: view.Block) -> str:
    return "reasoning" if isinstance(block, view.Thinking) else block.kind


def label(block: str) -> dict[str, Any]:
    return {"turnlog": {"block": block}}


def denied(c: Conversation, card: view.Call, user: User) -> bool:
    """The SDK's denial presumes that this user was asked."""
    return card.reason == "rejected" and access.owns(c, c.call(card.id), user)


class _Leftover(NamedTuple):
    """A text of a withdrawn turn, which the client still shows."""

    kind: str
    id: str
    text: str


class AiSdkTeller(Teller):
    """`held` is what the client has of the message, and `since` the record it connected at.

    Only version 7 `can_reset` a step. For the others, a turn that is written again goes on in the
    parts of the broken one as far as it repeats them, and the rest of those is marked.
    """

    def __init__(
        self,
        c: Conversation,
        user: User,
        run: int,
        since: int,
        *,
        held: Sequence[UiPart] = (),
        replay: bool = False,
        can_reset: bool = False,
        wait: bool = False,
    ) -> None:
        first = c.runs[run].first_turn
        super().__init__(
            c, user, range(run, run + 1), len(c.turns) if first is None else first, wait
        )
        self._since, self._replay, self._can_reset = since, replay, can_reset
        self._held = {part.block: part for part in held}
        self._skip: dict[str, int] = {}
        for part in held:
            self._skip[part.block] = self._skip.get(part.block, 0) + len(part.text)
        # The turn of the client's last step. A call's input cannot be sent again in a later one.
        turns = (part.block.partition(".")[0] for part in held)
        self._step = max((int(t) for t in turns if t.isdecimal() and len(t) < 10), default=-1)
        # A page that stores messages may drop our labels. Its steps are then taken to be whole.
        bare = any(part.text and "turnlog" not in part.provider_metadata for part in held)
        self._whole = self._step if bare else -1
        self._started = self._in_step = self._step_goes_on = False
        # By block: the id of its text part, and the state of its tool part.
        self._texts: dict[str, str] = {}
        self._states = {id: part.state for id, part in self._held.items()}
        self._handed: set[str] = set()
        self._leftovers: deque[_Leftover] = deque()
        self._repeating: Part | None = None
        self._count = 0

    def begin(self, conversation: str) -> None:
        if self._replay or self._held:
            self._start_message()

    def _start_message(self) -> None:
        """Not before there is something to show, as the client makes a bubble of it."""
        if not self._started:
            self._started = True
            self.emit({"type": "start", "messageId": answer_id(self.runs[0])})

    def _enter_step(self, turn: int) -> None:
        self._start_message()
        if turn > self._step and not self._step_goes_on:
            self._leave_step()
            self.emit({"type": "start-step"})
        self._step, self._in_step, self._step_goes_on = max(turn, self._step), True, False

    def _leave_step(self) -> None:
        self._drop_leftovers()
        if self._in_step:
            self._in_step = False
            self.emit({"type": "finish-step"})

    def start(self, part: Part) -> None:
        block = part.block
        self._enter_step(block.turn)
        if not self._repeating and self._leftovers and self._leftovers[0].kind == kind_of(block):
            self._repeating = part
            return
        self._drop_leftovers()
        if not isinstance(block, view.Call):
            return
        if held := self._held.get(part.id):
            part.args = held.input
            return
        self._states[part.id] = "input-streaming"
        call = {"toolCallId": part.id, "toolName": block.name}
        self.emit(
            {"type": "tool-input-start", **call, "providerExecuted": block.executor != "external"}
        )
        part.lead = lead({"type": "tool-input-delta", "toolCallId": part.id, "inputTextDelta": ""})

    def grow(self, part: Part, text: str) -> None:
        if part.lead:
            self.out.append(b"%b%b}\n\n" % (part.lead, encode(text)))
        elif part is self._repeating:
            self._compare(part)
        elif not isinstance(part.block, view.Call) and part.block.turn > self._whole:
            self._start_text(part)

    def _start_text(self, part: Part) -> None:
        if text := part.text[self._skip.get(part.id, 0) :]:
            self._count += 1
            kind, id = kind_of(part.block), f"{part.id}-{self._count}"
            self.emit({"type": f"{kind}-start", "id": id, "providerMetadata": label(part.id)})
            self._write_in(part, id, text)

    def _write_in(self, part: Part, id: str, text: str) -> None:
        self._texts[part.id] = id
        part.lead = lead({"type": f"{kind_of(part.block)}-delta", "id": id, "delta": ""})
        if text:
            self.grow(part, text)

    def _compare(self, part: Part) -> None:
        old = self._leftovers[0]
        if part.text.startswith(old.text):
            self._repeating = None
            self._write_in(part, self._leftovers.popleft().id, part.text[len(old.text) :])
        elif not old.text.startswith(part.text):
            self._drop_leftovers()

    def _drop_leftovers(self) -> None:
        while self._leftovers:
            kind, id, _ = self._leftovers.popleft()
            self.emit({"type": f"{kind}-delta", "id": id, "delta": _STRUCK})
            self.emit({"type": f"{kind}-end", "id": id, "providerMetadata": _SUPERSEDED})
        if part := self._repeating:
            self._repeating = None
            self._start_text(part)

    def end(self, part: Part) -> None:
        if part is self._repeating:
            self._drop_leftovers()
        if isinstance(part.block, view.Call):
            self._send_input(part, part.block)
        elif id := self._texts.pop(part.id, None):
            kind = kind_of(part.block)
            self.emit({"type": f"{kind}-end", "id": id, "providerMetadata": label(part.id)})

    def card(self, part: Part, card: view.Call) -> None:
        self.emit({"type": "data-card", "id": part.id, "data": card})
        if not part.open:
            self._send_input(part, card)

    def _send_input(self, part: Part, card: view.Call) -> None:
        state, task = (
            self._states.get(part.id),
            posted.task(self.c, self.c.call(part.id), self.user),
        )
        # The page's `onToolCall` fires for any input that is not `providerExecuted`. An earlier
        # page may have begun a call that was handed out before this one connected.
        hand = task == "run" and card.history[-1].seq > self._since and part.id not in self._handed
        unasked = state in ("approval-requested", "approval-responded") and task != "decide"
        first = state == "input-streaming" and (card.args is not None or card.private)
        changed = card.args not in (None, part.args) and not part.settled
        if card.turn == self._step and (hand or first or changed or (unasked and not card.reason)):
            state, part.args = "input-available", card.args
            call = {"toolCallId": part.id, "toolName": card.name, "input": card.args or {}}
            self.emit({"type": "tool-input-available", **call, "providerExecuted": not hand})
            self._handed.update([part.id] if hand else [])
        asks = task == "decide" and state != "approval-requested"
        if asks or (state == "input-available" and denied(self.c, card, self.user)):
            state = "approval-requested"
            self.emit(
                {"type": "tool-approval-request", "approvalId": part.id, "toolCallId": part.id}
            )
        self._states[part.id] = state

    def settle(self, part: Part, card: view.Call) -> None:
        self._states[part.id] = "settled"
        # The log has the outcome now, and `sendAutomaticallyWhen` must not post it again.
        call = {"toolCallId": part.id, "providerExecuted": True}
        if card.state == "succeeded":
            self.emit({"type": "tool-output-available", **call, "output": card.result})
        elif denied(self.c, card, self.user):
            self.emit({"type": "tool-output-denied", "toolCallId": part.id})
        else:
            self.emit({"type": "tool-output-error", **call, "errorText": failure(card)})

    def withdraw(self, parts: list[Part]) -> None:
        self._step_goes_on, self._repeating = True, None
        if self._can_reset:
            self._held, self._skip, self._texts, self._whole = {}, {}, {}, -1
            self.emit({"type": "reset-step"})
            return
        texts = []
        for part in parts:
            if isinstance(part.block, view.Call):
                self._held.pop(part.id, None)
                error = {
                    "errorText": "The model's turn broke off.",
                    "providerMetadata": _SUPERSEDED,
                }
                call = {"toolCallId": part.id, "providerExecuted": True}
                self.emit({"type": "tool-output-error", **call, **error})
                card = msgspec.to_builtins(self._last_card(part)) | _SUPERSEDED["turnlog"]
                self.emit({"type": "data-card", "id": part.id, "data": card})
            elif id := self._texts.pop(part.id, None):
                texts.append(_Leftover(kind_of(part.block), id, part.text))
        self._leftovers.extendleft(reversed(texts))

    def _last_card(self, part: Part) -> view.Block:
        with suppress(NotFound):
            return show.card_in(self.c, self.c.call(part.id), self.audience)
        return part.block

    def outdated(self) -> None:
        """The stream can reach no other message, nor an earlier step."""

    def between_turns(self) -> None:
        """A step begins with its first part, so that an empty turn leaves none."""

    def finish(self, run: Run) -> None:
        if not self._started:
            self.emit({"type": "start"})
        self._leave_step()
        state = {"run": run.run, "status": run.status, "seq": self.c.head.seq}
        self.emit({"type": "data-run", "data": state, "transient": True})
        if run.status == "failed":
            self.emit({"type": "error", "errorText": run.error or ""})
        elif run.status == "cancelled":
            self.emit({"type": "abort", "reason": run.reason or ""})
        else:
            self.emit({"type": "finish", "finishReason": self._finish_reason(run)})
        self.out.append(_DONE)

    def _finish_reason(self, run: Run) -> str:
        if run.status != "finished":
            return "tool-calls" if run.status == "waiting" else "other"
        last = self.c.turns[self.turn - 1]
        if last.stop_reason in REFUSALS:
            return "content-filter"
        return "length" if last.status == "truncated" else "stop"

    def break_off(self, why: str) -> None:
        self.emit({"type": "error", "errorText": why})
        self.out.append(_DONE)
