"""The block operations: all that a wire format's reader may do to a conversation.

Blocks are addressed by index, so any number can be open at once and a fragment can only reach
its own block.
"""

from collections.abc import Callable
from typing import Any, Literal, Protocol

from msgspec import Struct

from turnlog.core.conversation import Conversation
from turnlog.core.events import Blame, Format, Usage
from turnlog.core.items import Block, Call, Growth, Kind, Turn
from turnlog.core.lifecycle import Executor


class Ending(Struct, frozen=True, kw_only=True):
    """What a turn's frames amount to, if no more come."""

    status: Literal["complete", "truncated", "failed"]
    stop_reason: str | None = None
    usage: Usage | None = None
    # The provider wants the turn sent back so that it can go on.
    paused: bool = False
    # False when the stop reason, such as a refusal, forbids running the turn's calls.
    runnable: bool = True
    # For a failed turn: the cause in our words, the provider's own, and whether to try again.
    error: str | None = None
    detail: str | None = None
    retryable: bool = False
    retry_after: float | None = None
    blame: Blame | None = None


class Assembly:
    """One open turn. A reader sets `offset` to a frame's place in its record before acting."""

    __slots__ = ("blocks", "conversation", "offset", "turn")

    def __init__(self, conversation: Conversation, turn: Turn) -> None:
        self.conversation, self.turn = conversation, turn
        self.blocks = conversation.blocks[turn.turn]
        self.offset = 0

    def open(self, index: int, kind: Kind, type: str | None = None) -> Block:
        """Announce a block that is not a call. A repeated announcement returns the same block."""
        if index not in self.blocks:
            turn = self.turn.turn
            self.conversation.add(
                Block(turn=turn, index=index, kind=kind, type=type, growth=Growth())
            )
        return self.blocks[index]

    def open_call(
        self, index: int, type: str, name: str, provider_id: str, executor: Executor
    ) -> Block:
        """Announce a call. A repeated announcement only fills in a missing name or id."""
        call = self.blocks.get(index)
        if call is None:
            call = Call(
                turn=self.turn.turn,
                index=index,
                kind="call",
                type=type,
                name=name,
                provider_id=provider_id,
                executor=self._executor(name, executor),
                growth=Growth(),
            )
            self.conversation.add(call)
            self.conversation.move(call, "preparing", self.offset)
        elif isinstance(call, Call):
            self.rename(call, call.name or name, call.provider_id or provider_id)
        return call

    def rename(self, call: Call, name: str, provider_id: str) -> None:
        if (name, provider_id) != (call.name, call.provider_id):
            call.name, call.provider_id = name, provider_id
            call.executor = self._executor(name, call.executor)
            self.conversation.touch(call)

    def _executor(self, name: str, executor: Executor) -> Executor:
        outside = name in self.turn.external_tools or self.conversation.head.proxied
        return "external" if outside and executor == "dispatcher" else executor

    def append(self, block: Block, text: str) -> None:
        """Add to a block's text or arguments. `text` must hold no lone surrogate."""
        if not text:
            return
        growth, conversation = block.growth, self.conversation
        if not growth.buffer:
            # Until now a text had nothing to show, so viewers have no block to add a delta to.
            conversation.touch(block)
            if block.kind == "text" and self.turn.first_text_at is None:
                self.turn.first_text_at = conversation.head.at
                conversation.touch(self.turn)
        elif block.seq != conversation.head.seq:
            # A block that this record has touched in another way goes out whole, and needs no mark.
            conversation.touch(block, only_grew=True)
            growth.mark(block.seq)
        growth.buffer += text.encode()

    def replace(self, block: Block, text: str) -> None:
        """Take the provider's final text for a block. An empty one erases nothing."""
        known = block.read()
        if not text.startswith(known) and text:
            block.growth, known = Growth(), ""
        self.append(block, text[len(known) :])

    def find_provider_call(self, provider_id: str) -> Call | None:
        """The provider's own call of that id, in this turn or an earlier one of the run."""
        for turn in reversed(self.conversation.turns):
            if turn.run != self.turn.run:
                break
            for call in reversed(self.conversation.calls_of(turn)):
                if call.executor == "provider" and call.provider_id == provider_id:
                    return call
        return None

    def set_args(self, call: Call, args: dict[str, Any]) -> None:
        """The final arguments of a call that the provider runs."""
        call.args = args
        self.conversation.touch(call)

    def report(
        self,
        call: Call,
        state: Literal["running", "succeeded", "failed"],
        result: Any = None,
        error: str | None = None,
    ) -> None:
        """What the provider says of a call that it runs. News of a settled call changes nothing."""
        if call.settled or call.state == state:
            return
        call.result, call.error = result, error
        self.conversation.move(
            call, state, self.offset, "tool_error" if state == "failed" else None
        )


class Reader(Protocol):
    """Turns one response's frames into block operations. It raises on no input."""

    def read(self, frames: list[bytes]) -> None: ...

    def read_response(self, response: dict[str, Any]) -> None:
        """Take a whole response that came in no frame."""

    def ending(self) -> Ending: ...

    def close(self) -> None:
        """The turn is over, whole or not: leave on its blocks what the next request needs."""


OpenReader = Callable[[Format, Assembly], Reader]
