"""A view as pieces of HTML. A page joins all of them, and a live page is sent those that change."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple
from urllib.parse import urlencode

from markupsafe import Markup

from turnlog.core import access, view
from turnlog.core.conversation import Conversation
from turnlog.core.events import Forked, User
from turnlog_services.console.rendering import components
from turnlog_services.console.timings import waterfall

_RUN, _TURN = attrgetter("run"), attrgetter("turn")


@dataclass(frozen=True)
class Scene:
    """Who is looking at which conversation. It picks the controls to offer, and guards nothing."""

    id: str
    # None on a page that has no server behind it.
    user: User | None = None
    tenant: str | None = None
    # The viewer is the conversation's own user.
    mine: bool = False
    # It shows the present, so it can be acted on.
    live: bool = False
    timings: bool = False
    # The calls that wait for the viewer's decision.
    owned: frozenset[str] = frozenset()
    fork: Forked | None = None
    imported: bool = False

    def within(self, c: Conversation) -> "Scene":
        """With what the conversation now says of the viewer and of itself."""
        if (user := self.user) is None:
            return self
        return replace(
            self,
            mine=access.is_user(c, user),
            owned=frozenset(call.id for call in c.open_calls if access.owns(c, call, user)),
            fork=c.head.fork,
            imported=c.head.imported_runs > 0,
        )

    def of(self, id: str) -> "Scene":
        """The same viewer's, of another conversation in the tenant."""
        return Scene(id, self.user, self.tenant)

    @property
    def operator(self) -> bool:
        return self.user is not None and access.is_operator(self.user)

    def url(self, path: str = "", **query: object) -> str:
        if self.user and self.user.tenant == access.ALL_TENANTS:
            query["tenant"] = self.tenant
        return f"/c/{self.id}{path}" + (f"?{urlencode(query)}" if query else "")

    def decides(self, call: view.Call) -> bool:
        return self.live and call.state == "awaiting_approval" and call.id in self.owned


class Piece(NamedTuple):
    """An element in a run's section. With no `html`, there is no such element."""

    run: int
    id: str
    html: str


class Setback(NamedTuple):
    """A tool that failed in a run, and what succeeded in a later turn: itself, or else another."""

    name: str
    times: int
    then: str | None


def setbacks(calls: list[view.Call]) -> Iterator[Setback]:
    failed: dict[str, list[int]] = {}
    for call in calls:
        if (call.state == "failed" or call.reason == "timeout") and not call.may_have_run:
            failed.setdefault(call.name, []).append(call.turn)
    for name, turns in failed.items():
        later = [call.name for call in calls if call.state == "succeeded" and call.turn > turns[-1]]
        yield Setback(name, len(turns), name if name in later else next(iter(later), None))


def block_id(block: view.Block | view.Delta) -> str:
    return f"b{block.turn}-{block.index}"


class Transcript:
    def __init__(self, shown: view.View, scene: Scene) -> None:
        self.view, self.scene = shown, scene
        self._make = components("transcript.html")

    def html(self) -> Markup:
        sections = (
            self._make.section(run.run, Markup("".join(p.html for p in self._pieces(run))))
            for run in self.view.runs
        )
        return Markup("".join(sections))

    def _pieces(self, run: view.Run) -> Iterator[Piece]:
        for turn in self.turns_of(run):
            yield from self.turn(turn)
        yield from self.run(run)

    def turns_of(self, run: view.Run) -> list[view.Turn]:
        turns = self.view.turns
        return turns[bisect_left(turns, run.run, key=_RUN) : bisect_right(turns, run.run, key=_RUN)]

    def blocks_of(self, turn: view.Turn) -> list[view.Block]:
        blocks, number = self.view.blocks, turn.turn
        first = bisect_left(blocks, number, key=_TURN)
        return blocks[first : bisect_right(blocks, number, first, key=_TURN)]

    def turn_of(self, block: view.Block | view.Delta) -> view.Turn:
        return self.view.turns[bisect_left(self.view.turns, block.turn, key=_TURN)]

    @property
    def current(self) -> view.Run | None:
        """The run that started last."""
        return next((run for run in reversed(self.view.runs) if run.text is None), None)

    @property
    def active(self) -> int | None:
        run = self.current
        return run.run if run and run.status in ("running", "waiting") else None

    def block(self, block: view.Block) -> Piece:
        turn, html = self.turn_of(block), ""
        if turn.status != "superseded":
            if isinstance(block, view.Call):
                html = components("card.html").card(block, self.scene, block_id(block))
            else:
                html = self._make.block(block, turn, block_id(block))
        return Piece(turn.run, block_id(block), html)

    def turn(self, turn: view.Turn) -> Iterator[Piece]:
        yield from map(self.block, self.blocks_of(turn))
        id = f"t{turn.turn}"
        usual = turn.status in ("streaming", "complete") and turn.stop_reason != "refusal"
        yield Piece(turn.run, id, "" if usual else self._make.turn_note(turn, id))

    def run(self, run: view.Run) -> Iterator[Piece]:
        """What a run shows besides its turns: a message that has no turn yet, and its outcome."""
        id = f"q{run.run}"
        yield Piece(run.run, id, "" if run.text is None else self._make.queued(run, id))
        turns = self.turns_of(run)
        kept = [turn for turn in turns if turn.status != "superseded"]
        calls = [b for turn in kept for b in self.blocks_of(turn) if isinstance(b, view.Call)]
        waiting = [call for call in calls if call.state == "awaiting_approval"]
        id = f"o{run.run}"
        outcome = self._make.outcome(
            run,
            id,
            self.scene,
            model=turns[-1].model if turns else None,
            setbacks=setbacks(calls),
            doubtful=[call for call in calls if call.may_have_run and not call.resolutions],
            waiting=waiting,
            last=run is self.current,
        )
        yield Piece(run.run, id, outcome)
        if self.scene.timings and (chart := waterfall(run, turns, calls)):
            yield Piece(run.run, f"w{run.run}", self._make.timings(chart, f"w{run.run}"))


def title(shown: view.View) -> str:
    first = shown.blocks[0] if shown.blocks else None
    asked = isinstance(first, view.Text) and shown.turns[0].role == "user"
    return first.text[:120] if asked and isinstance(first, view.Text) else shown.id
