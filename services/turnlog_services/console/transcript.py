"""A view as pieces of HTML. A page joins all of them, and a live page is sent those that change."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from markupsafe import Markup

from turnlog.core import view
from turnlog.core.events import REFUSALS
from turnlog_services.console.rendering import components
from turnlog_services.console.scene import Scene
from turnlog_services.console.setbacks import setbacks
from turnlog_services.console.timings import waterfall

_RUN, _TURN = attrgetter("run"), attrgetter("turn")


class Piece(NamedTuple):
    """An element in a run's section. With no `html`, there is no such element."""

    run: int
    id: str
    html: str


NO_CUT = Piece(-1, "cut", "")


def block_id(block: view.Block | view.Delta) -> str:
    return f"b{block.turn}-{block.index}"


def _replaced(turns: list[view.Turn]) -> bool:
    """Whether a run was edited or regenerated. A turn that merely broke off has an error."""
    return any(turn.status == "superseded" and turn.error is None for turn in turns)


class Transcript:
    def __init__(self, shown: view.View, scene: Scene) -> None:
        self.view, self.scene = shown, scene
        self._make = components("transcript.html")

    def html(self) -> Markup:
        cut = self.cut()
        sections = (
            self._make.section(run.run, Markup("".join(p.html for p in self._pieces(run, cut))))
            for run in self.view.runs
        )
        return Markup("".join(sections))

    def _pieces(self, run: view.Run, cut: Piece) -> Iterator[Piece]:
        if cut.run == run.run:
            yield cut
        for turn in self.turns_of(run):
            yield from self.turn(turn)
        yield from self.run(run)

    def turns_of(self, run: view.Run) -> list[view.Turn]:
        turns = self.view.turns
        return turns[bisect_left(turns, run.run, key=_RUN) : bisect_right(turns, run.run, key=_RUN)]

    def turn_of(self, block: view.Block | view.Delta) -> view.Turn:
        return self.view.turns[bisect_left(self.view.turns, block.turn, key=_TURN)]

    @property
    def started(self) -> Iterator[view.Run]:
        """The runs that have begun, the last first."""
        return (r for r in reversed(self.view.runs) if r.text is None and r.status != "queued")

    @property
    def active(self) -> int | None:
        return next((run.run for run in self.started if run.ended_at is None), None)

    def cut(self) -> Piece:
        """The line above which the model was given nothing, the last time that it was asked."""
        turns = reversed(self.view.turns)
        last = next((t for t in turns if t.role == "assistant" and t.status != "superseded"), None)
        if last is None or last.context_from is None:
            return NO_CUT
        return Piece(self.view.turns[last.context_from].run, NO_CUT.id, self._make.cut(NO_CUT.id))

    def _stays(self, block: view.Block) -> bool:
        """Replacing a turn does not undo its effects, so it must not hide them."""
        return isinstance(block, view.Call) and block.may_have_effect

    def _draw(self, block: view.Block, turn: view.Turn, id: str, *, stayed: bool = False) -> Markup:
        if isinstance(block, view.Call):
            return Markup(components("card.html").card(block, self.scene, id, stayed))
        return Markup(self._make.block(block, turn, id, self.scene))

    def block(self, block: view.Block) -> Piece:
        turn, id = self.turn_of(block), block_id(block)
        superseded = turn.status == "superseded"
        shown = not superseded or self._stays(block)
        return Piece(turn.run, id, self._draw(block, turn, id, stayed=superseded) if shown else "")

    def turn(self, turn: view.Turn) -> Iterator[Piece]:
        blocks, id = self.view.blocks_of(turn), f"t{turn.turn}"
        yield from map(self.block, blocks)
        if turn.status == "superseded":
            noted = not _replaced(self.turns_of(self.view.runs[turn.run]))
        else:
            noted = turn.status not in ("streaming", "complete") or turn.stop_reason in REFUSALS
        yield Piece(turn.run, id, self._make.turn_note(turn, id, bool(blocks)) if noted else "")

    def run(self, run: view.Run) -> Iterator[Piece]:
        """What a run shows besides its turns: a message that has no turn yet, and its outcome."""
        id = f"q{run.run}"
        yield Piece(run.run, id, "" if run.text is None else self._make.queued(run, id))
        turns, id = self.turns_of(run), f"o{run.run}"
        kept = [turn for turn in turns if turn.error is None or turn.status != "superseded"]
        calls = [b for turn in kept for b in self.view.blocks_of(turn) if isinstance(b, view.Call)]
        if _replaced(turns):
            yield Piece(run.run, id, self._folded(run, id, turns, calls))
        else:
            summary = self._summary(run, turns, calls, self.scene)
            yield Piece(run.run, id, self._make.outcome(run, id, summary))
        if self.scene.timings and (chart := waterfall(run, turns, calls)):
            yield Piece(run.run, f"w{run.run}", self._make.timings(chart, f"w{run.run}"))

    def _summary(
        self, run: view.Run, turns: list[view.Turn], calls: list[view.Call], scene: Scene
    ) -> Markup:
        summary: Markup = self._make.summary(
            run,
            scene,
            turn=turns[-1] if turns else None,
            setbacks=setbacks(calls),
            doubtful=[call for call in calls if call.in_doubt],
            waiting=[c for c in calls if c.state == "awaiting_approval" or c.waits_for],
            last=run is next(self.started, None),
        )
        return summary

    def _folded(
        self, run: view.Run, id: str, turns: list[view.Turn], calls: list[view.Call]
    ) -> Markup:
        """A replaced run's outcome, with what it had shown folded into it."""
        gone = [turn for turn in turns if turn.status == "superseded"]
        blocks = (
            self._draw(block, turn, f"old-{block_id(block)}")
            for turn in gone
            for block in self.view.blocks_of(turn)
            if not self._stays(block)
        )
        summary = self._summary(run, turns, calls, replace(self.scene, live=False))
        html = Markup("".join(blocks))
        return Markup(self._make.replaced(run, id, gone[0].role == "user", html, summary))


def title(shown: view.View) -> str:
    first = shown.blocks[0] if shown.blocks else None
    asked = isinstance(first, view.Text) and shown.turns[0].role == "user"
    return (first.text[:120].strip() if asked and isinstance(first, view.Text) else "") or shown.id
