"""Telling updates in order, to a client that can only add to what it has.

An update replaces items by key. Both protocols want each part started once, grown and ended, in
the view's order. This works that out, without I/O, and a subclass puts it in its protocol's words.
"""

from abc import ABC, abstractmethod
from typing import Any

import msgspec

from turnlog.core import access, show, view
from turnlog.core.access import Audience
from turnlog.core.conversation import Conversation
from turnlog.core.events import User
from turnlog.core.items import Run, Turn
from turnlog.core.lifecycle import UNSETTLED
from turnlog_services.frontends import posted

Shown = view.Text | view.Thinking | view.Call

encode = msgspec.json.Encoder().encode


class Part:
    """A block that the client has been told of. It is `open` until its text is whole."""

    __slots__ = ("args", "block", "id", "lead", "open", "pieces", "settled")

    def __init__(self, block: Shown) -> None:
        self.block, self.id = block, f"{block.turn}.{block.index}"
        self.pieces: list[str] = []
        self.open, self.settled = True, False
        # A call's arguments as the client has them, and a delta's frame up to its text.
        self.args: Any = None
        self.lead = b""

    @property
    def text(self) -> str:
        self.pieces = ["".join(self.pieces)]
        return self.pieces[0]


def lead(event: dict[str, Any]) -> bytes:
    """The frame of an event whose last field is empty, up to that field's value."""
    return b"data: " + encode(event)[:-3]


def text_of(block: Shown) -> str:
    return block.args_text if isinstance(block, view.Call) else block.text


def card_for(c: Conversation, card: view.Call, user: User) -> view.Call:
    """Whoever is to decide or run a private call sees it for as long as it waits for them."""
    if card.private and posted.task(c, c.call(card.id), user):
        return show.card_in(c, *access.visible_call(c, card.id, user))
    return card


def shown(c: Conversation, turn: Turn, index: int, user: User, audience: Audience) -> Shown | None:
    block = show.block(c.blocks[turn.turn][index], turn, audience)
    if isinstance(block, view.Call):
        return card_for(c, block, user)
    return None if isinstance(block, view.Other) else block


def failure(card: view.Call) -> str:
    """Neither protocol has a state for a cancelled call, so that takes words."""
    what = "failed" if card.state == "failed" else "was cancelled"
    words = card.error or f"The call {what} ({card.reason})."
    return f"{words} It may have taken effect." if card.may_have_run else words


class Teller(ABC):
    """Tells the turns of `runs`, from `turn` on, until the last of them ends or waits.

    With `wait`, only a wait for this very user ends it.
    """

    def __init__(self, c: Conversation, user: User, runs: range, turn: int, wait: bool) -> None:
        self.c, self.user, self.audience = c, user, access.audience(c, user)
        self.runs, self.turn, self._wait = runs, turn, wait
        self.over = False
        self.out: list[bytes] = []
        self.parts: dict[tuple[int, int], Part] = {}
        # Of the turn being told: its parts, and the blocks that need no second look.
        self.told: list[Part] = []
        self._passed: set[int] = set()
        self._begun = False

    def emit(self, event: dict[str, Any]) -> None:
        self.out.append(b"data: %b\n\n" % encode(event))

    def tell(self, c: Conversation, update: view.Update) -> bytes:
        """The frames for an update, which has brought the conversation to `c`."""
        self.c, news = c, update.blocks or update.turns or update.runs or not self._begun
        for delta in update.deltas:
            part = self.parts.get((delta.turn, delta.index))
            if part and part.open:
                part.pieces.append(delta.text)
                self.grow(part, delta.text)
            else:
                news = True
        if len(c.runs) < self.runs.stop:
            return self.cut("The conversation no longer has this run.")
        if news:
            self._catch_up(update)
        return self._flush()

    def cut(self, why: str) -> bytes:
        """The last frames of a stream that cannot go on. A silent end would pass for success."""
        if not self.over:
            self.over = True
            self.break_off(why)
        return self._flush()

    def _flush(self) -> bytes:
        frames = b"".join(self.out)
        self.out.clear()
        return frames

    def _catch_up(self, update: view.Update) -> None:
        c = self.c
        if not self._begun:
            self._begun = True
            self.begin(update.id)
        else:
            self._revise(update)
        while True:
            if not self.told:
                self.between_turns()
            if self.turn >= len(c.turns) or c.turns[self.turn].run >= self.runs.stop:
                break
            turn = c.turns[self.turn]
            if turn.run in self.runs and turn.role == "user":
                self.outdated()
            elif turn.run in self.runs and turn.status != "superseded":
                self._start_parts(turn)
            if turn.status == "streaming":
                break
            self._end_turn()
        run = c.runs[self.runs[-1]]
        waits = c.active is not None and c.active.status == "waiting"
        if run.ended_at or (waits and (not self._wait or posted.tasks(c, self.user))):
            self.over = True
            self.finish(run)

    def _revise(self, update: view.Update) -> None:
        """Bring the parts that have started up to date."""
        superseded = [turn.turn for turn in update.turns if turn.status == "superseded"]
        if update.reset or any(turn < self.turn for turn in superseded):
            self.outdated()
        if self.told and (self.turn in superseded or any(map(self._contradicts, update.blocks))):
            self.withdraw(self.told)
            for part in self.told:
                del self.parts[view.place(part.block)]
            self.told, self._passed = [], set()
        for block in update.blocks:
            known = self.parts.get(view.place(block))
            if known and isinstance(block, view.Call):
                self._update(known, card_for(self.c, block, self.user))
            elif known and isinstance(block, view.Text | view.Thinking):
                self._update(known, block)

    def _contradicts(self, block: view.Block) -> bool:
        """Whether a block of the turn being told cannot be had by adding to what was told."""
        if block.turn != self.turn or isinstance(block, view.Other):
            return False
        part = self.parts.get(view.place(block))
        if part is None:
            return block.index < self.told[-1].block.index
        if getattr(block, "name", None) != getattr(part.block, "name", None):
            return True
        return part.open and not text_of(block).startswith(part.text)

    def _start_parts(self, turn: Turn) -> None:
        blocks, streaming = self.c.blocks[turn.turn], turn.status == "streaming"
        for index in sorted(blocks.keys() - self._passed):
            block, item = shown(self.c, turn, index, self.user, self.audience), blocks[index]
            wordless = block is None and item.kind == "text" and not (item.closed or item.hidden)
            if streaming and (wordless or (isinstance(block, view.Call) and not block.name)):
                # It has its place but cannot start yet, so what follows it must wait.
                return
            if block:
                self._passed.add(index)
                part = self.parts[turn.turn, index] = Part(block)
                self.told.append(part)
                self.start(part)
                self._update(part, block)

    def _update(self, part: Part, block: Shown) -> None:
        part.block = block
        if part.open and (added := text_of(block)[len(part.text) :]):
            part.pieces.append(added)
            self.grow(part, added)
        if isinstance(block, view.Call):
            if block.state != "preparing":
                self._end(part)
            self.card(part, block)
            if block.state not in UNSETTLED and not part.settled:
                part.settled = True
                self.settle(part, block)

    def _end(self, part: Part) -> None:
        if part.open:
            part.open = False
            self.end(part)

    def _end_turn(self) -> None:
        for part in self.told:
            self._end(part)
            part.pieces = []
        self.turn += 1
        self.told, self._passed = [], set()

    @abstractmethod
    def begin(self, conversation: str) -> None: ...

    @abstractmethod
    def start(self, part: Part) -> None: ...

    @abstractmethod
    def grow(self, part: Part, text: str) -> None: ...

    @abstractmethod
    def end(self, part: Part) -> None: ...

    @abstractmethod
    def card(self, part: Part, card: view.Call) -> None:
        """A call is new, or has changed."""

    @abstractmethod
    def settle(self, part: Part, card: view.Call) -> None: ...

    @abstractmethod
    def withdraw(self, parts: list[Part]) -> None:
        """All that was told of this turn is void. Unless it is superseded, it is told again."""

    @abstractmethod
    def outdated(self) -> None:
        """The transcript has changed before the turn being told."""

    @abstractmethod
    def between_turns(self) -> None:
        """The client has the turns before `turn`, and nothing of that one."""

    @abstractmethod
    def finish(self, run: Run) -> None:
        """The last run has ended, or it or the one before it waits."""

    @abstractmethod
    def break_off(self, why: str) -> None: ...
