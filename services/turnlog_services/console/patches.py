"""What a live page is sent: the pieces that changed, and the new end of each growing text."""

from itertools import islice

import msgspec

from turnlog.core import show, view
from turnlog.evidence.diff import parting
from turnlog.live.watch import Watch
from turnlog_services.console.markdown import Growing
from turnlog_services.console.scene import Scene
from turnlog_services.console.transcript import NO_CUT, Piece, Transcript, block_id
from turnlog_services.console.wording import PREVIEW


class Growth(msgspec.Struct, omit_defaults=True):
    """The text's open end becomes the first `keep` UTF-16 units of what it was, and `html`.

    `sealed` goes before that end, and never changes again. With `fresh`, it is the text's start.
    """

    id: str
    keep: int
    html: str
    sealed: str = ""
    fresh: bool = False


class Patch(msgspec.Struct, omit_defaults=True):
    seq: int
    # The run that Stop would stop.
    active: int | None
    # The whole transcript, when the log is no longer what the page was made from.
    whole: str | None = None
    pieces: list[Piece] = []
    growths: list[Growth] = []


def _turns_touched(transcript: Transcript, update: view.Update) -> list[view.Turn]:
    """A replaced run also loses the notes on its turns that were superseded before."""
    turns = {turn.turn: turn for turn in update.turns}
    for run in {turn.run for turn in update.turns if turn.status == "superseded"}:
        turns |= {turn.turn: turn for turn in transcript.turns_of(transcript.view.runs[run])}
    return list(turns.values())


def _runs_touched(transcript: Transcript, update: view.Update) -> list[int]:
    changed = {run.run for run in update.runs}
    runs = changed | {turn.run for turn in update.turns}
    runs |= {transcript.turn_of(b).run for b in update.blocks if isinstance(b, view.Call)}
    if changed:
        # The run that was the last before these loses its Retry and Regenerate.
        runs.update(islice((run.run for run in transcript.started if run.run not in changed), 1))
    return sorted(runs)


class Patcher:
    """Turns one viewer's updates into patches."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._transcript: Transcript | None = None
        self._growing: dict[str, tuple[Growing, str]] = {}
        # The mark of the context's cut that the page has, once that is known.
        self._cut: Piece | None = None

    def event(self, watch: Watch) -> bytes:
        update = watch.take()
        if self._transcript is None:
            self.start(show.whole(watch.replica.conversation, update.id, watch.audience))
        assert self._transcript
        if update.blocks or update.turns or update.runs:
            self._transcript.scene = self._scene.within(watch.replica.conversation)
        return b"data: %b\n\n" % msgspec.json.encode(self.patch(update))

    def start(self, shown: view.View) -> None:
        self._transcript = Transcript(shown, self._scene)

    def patch(self, update: view.Update) -> Patch:
        transcript = self._transcript
        assert transcript
        shown = transcript.view
        shown.apply(update)
        patch = Patch(update.seq, transcript.active)
        if update.reset:
            self._growing.clear()
            self._cut = None
            patch.whole = str(transcript.html())
            return patch

        pieces = [
            piece for turn in _turns_touched(transcript, update) for piece in transcript.turn(turn)
        ]
        done = {piece.id for piece in pieces}
        pieces += (transcript.block(b) for b in update.blocks if block_id(b) not in done)
        for piece in pieces:
            self._growing.pop(piece.id, None)
        for delta in update.deltas:
            if block_id(delta) not in done:
                self._grow(transcript, delta, pieces, patch.growths)
        for run in _runs_touched(transcript, update):
            pieces += transcript.run(shown.runs[run])
        if update.turns and (cut := transcript.cut()) != self._cut:
            # A piece is changed in its place, so one that moves is taken away first.
            pieces += dict.fromkeys([NO_CUT, cut])
            self._cut = cut
        patch.pieces = [piece._replace(html=str(piece.html)) for piece in pieces]
        return patch

    def _grow(
        self, transcript: Transcript, delta: view.Delta, pieces: list[Piece], growths: list[Growth]
    ) -> None:
        blocks = transcript.view.blocks_of(transcript.turn_of(delta))
        block, id = next(b for b in blocks if b.index == delta.index), block_id(delta)
        if isinstance(block, view.Call):
            if len(block.args_text) - len(delta.text) <= PREVIEW:
                pieces.append(transcript.block(block))
        elif not isinstance(block, view.Other):
            fresh = id not in self._growing
            growing, before = self._growing.get(id) or (Growing(), "")
            sealed, tail = growing.add(block.text if fresh else delta.text), growing.tail()
            self._growing[id] = growing, tail
            same = tail[: parting(before, tail)]
            keep = len(same.encode("utf-16-le")) // 2
            growths.append(Growth(id, keep, tail[len(same) :], sealed, fresh))
