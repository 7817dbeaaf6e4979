"""A view, printed as it grows. What is printed stays, so a pipe gets what a terminal gets.

Printing waits at the first block that may still change: a text with nothing ready behind it, or a
call that has not settled. A view does not say when a text is closed. So if a model adds to a text
that was already passed, its turn is printed again, whole, when it ends.
"""

import sys
from bisect import bisect_left
from collections.abc import Sequence
from typing import Self, TextIO

from turnlog.core.view import Block, Call, Other, Run, Text, Thinking, Turn, View, place
from turnlog_services.cli import cards
from turnlog_services.cli.output import safe
from turnlog_services.cli.terminal import Style, Terminal

_STYLES: dict[str, Style] = {"succeeded": "cyan", "failed": "red"}


class Transcript:
    """Call `update` with each version of one view. `messages=False` leaves out the user's."""

    def __init__(self, out: TextIO | None = None, *, run: int = 0, messages: bool = True) -> None:
        self._out, self._messages = Terminal(out or sys.stdout), messages
        self._run, self._turn, self._seq = run, 0, 0
        # Of the current turn, by index: what was printed of each text, and "" for other blocks.
        self._printed: dict[int, str] = {}
        self._last: Block | None = None
        # Cards that were printed before their last word, as they were printed.
        self._open: dict[tuple[int, int], str] = {}
        self._announced: set[str] = set()
        self._has_message = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._out.clear()
        self._out.end_line()
        self._out.flush()

    def update(self, view: View, *, final: bool = False) -> None:
        """With `final`, no more will come, so all is printed as it stands."""
        if view.seq < self._seq:
            self._out.line("  [the log was put back; the conversation follows again]", "yellow")
            self._run = self._turn = 0
            self._printed, self._last, self._open = {}, None, {}
        self._seq = view.seq
        self._out.clear()
        self._revisit(view)
        while self._run < len(view.runs) and self._print_run(view, view.runs[self._run], final):
            self._run += 1
        self._out.flush()

    def _revisit(self, view: View) -> None:
        for where, printed in list(self._open.items()):
            call = view.blocks[bisect_left(view.blocks, where, key=place)]
            assert isinstance(call, Call)
            if not cards.is_settled(call):
                if call.state != "awaiting_approval":
                    self._out.passing(cards.card(call))
            elif cards.card(call) != printed:
                self._print_card(call)

    def _print_run(self, view: View, run: Run, final: bool) -> bool:
        """Returns whether the run is done with."""
        while self._turn < len(view.turns) and (turn := view.turns[self._turn]).run <= run.run:
            if turn.run == run.run and not self._print_turn(view, run, turn, final):
                return False
            self._turn += 1
            self._printed, self._last = {}, None
        if run.status == "waiting":
            self._say_what_waits(view)
        if not (run.ended_at or final):
            return False
        if run.text:
            self._print_message(run.text)
        if label := cards.run_label(run):
            self._out.line(label, "red" if run.status == "failed" else "yellow")
        return True

    def _say_what_waits(self, view: View) -> None:
        for call in waiting_calls(view):
            if call.id not in self._announced:
                self._announced.add(call.id)
                self._out.line(cards.waiting_label(call), "yellow")

    def _print_message(self, text: str) -> None:
        if self._messages:
            self._out.end_line()
            self._out.write("\n" * self._has_message)
            self._out.write(safe(text), "bold", "> ")
            self._out.end_line()
            self._has_message = True

    def _print_turn(self, view: View, run: Run, turn: Turn, final: bool) -> bool:
        """Returns whether the turn is done with."""
        blocks = view.blocks_of(turn)
        if turn.role == "user":
            for block in blocks if turn.status != "superseded" else ():
                if isinstance(block, Text):
                    self._print_message(block.text)
                elif isinstance(block, Other) and self._messages:
                    self._out.line(cards.other(block), "dim")
            return True
        if turn.status != "superseded":
            streaming = turn.status == "streaming" and not final
            if self._was_revised(blocks):
                if streaming:
                    return False
                self._out.line("  [the model added to an earlier part; here it is whole]", "yellow")
                self._printed, self._last = {}, None
            # A call can outlive its turn: one that waits for a person, or that the provider runs.
            patient = not final and run.status != "waiting" and turn is view.turns[-1]
            if not self._print_blocks(blocks, streaming=streaming, patient=patient):
                return False
        elif not self._printed:
            return True
        self._out.end_line()
        if label := cards.turn_label(turn, run):
            self._out.line(label, "yellow")
        elif turn.status == "streaming":
            self._out.line("  [still streaming]", "yellow")
        return True

    def _was_revised(self, blocks: Sequence[Block]) -> bool:
        for block in blocks:
            if self._last is None or block.index > self._last.index:
                break
            printed = self._printed.get(block.index)
            if printed is None:
                return True
            if isinstance(block, Text | Thinking):
                grows = block.index == self._last.index
                if not (block.text.startswith(printed) if grows else block.text == printed):
                    return True
        return False

    def _print_blocks(self, blocks: Sequence[Block], *, streaming: bool, patient: bool) -> bool:
        for block in blocks:
            if isinstance(block, Text | Thinking):
                self._print_text(block)
            elif block.index in self._printed:
                continue
            elif isinstance(block, Other):
                self._out.line(cards.other(block), "dim")
            elif cards.is_settled(block) or not patient:
                self._print_card(block)
            else:
                if not streaming:
                    self._out.end_line()
                self._out.passing(cards.card(block))
                return False
            if block.index not in self._printed:
                self._printed[block.index] = ""
            if self._last is None or block.index > self._last.index:
                self._last = block
        return not streaming

    def _print_text(self, block: Text | Thinking) -> None:
        printed = self._printed.get(block.index)
        # A provider cuts one sentence into several blocks where it cites a source.
        goes_on = isinstance(block, Text) and isinstance(self._last, Text)
        if printed is None and not goes_on:
            self._out.end_line()
        new = safe(block.text[len(printed or "") :])
        if isinstance(block, Thinking):
            self._out.write(new, "dim", "  ┊ ")
        else:
            self._out.write(new)
        self._printed[block.index] = block.text

    def _print_card(self, call: Call) -> None:
        line = cards.card(call)
        self._out.line(line, _STYLES.get(call.state, "yellow"))
        if cards.is_settled(call) and not call.in_doubt:
            self._open.pop(place(call), None)
        else:
            self._open[place(call)] = line


def waiting_calls(view: View) -> list[Call]:
    blocks = view.blocks_of(view.turns[-1]) if view.turns else []
    return [b for b in blocks if isinstance(b, Call) and b.state == "awaiting_approval"]


def print_view(view: View) -> None:
    with Transcript() as transcript:
        transcript.update(view, final=True)
