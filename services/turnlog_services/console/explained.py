"""A transcript with its evidence: each mention is marked, and linked to what holds it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from markupsafe import Markup

from turnlog.core import view
from turnlog.evidence.explanation import Evidence, Explanation, Finding
from turnlog.evidence.mentions import claims, holdings
from turnlog.evidence.sources import INSTRUCTIONS, USER
from turnlog.evidence.spelling import Key
from turnlog_services.console.rendering import components
from turnlog_services.console.transcript import Piece, Transcript, block_id


class Mark(NamedTuple):
    evidence: Evidence
    # The text since the mark before.
    before: str
    # Its source, in words and as a link.
    source: str | None
    link: str | None


class Explained(Transcript):
    def __init__(self, plain: Transcript, told: Explanation) -> None:
        super().__init__(plain.view, plain.scene)
        self._explain = components("explained.html")
        self._evidence: defaultdict[tuple[int, int], list[Evidence]] = defaultdict(list)
        self._findings: defaultdict[tuple[int, int], list[Finding]] = defaultdict(list)
        for each in (*told.evidence, *told.arguments):
            self._evidence[each.turn, each.index].append(each)
        for finding in told.findings:
            self._findings[finding.turn, finding.index].append(finding)

    def turn(self, turn: view.Turn) -> Iterator[Piece]:
        if turn.role == "assistant":
            yield Piece(turn.run, f"h{turn.turn}", self._explain.turn_heading(turn, self.scene))
        yield from super().turn(turn)

    def block(self, block: view.Block) -> Piece:
        evidence, findings = self._evidence[view.place(block)], self._findings[view.place(block)]
        id, run = block_id(block), self.turn_of(block).run
        if isinstance(block, view.Text) and evidence:
            marks, end = [], 0
            for each in sorted(evidence, key=lambda each: each.start):
                if each.start >= end:
                    marks.append(self._mark(each, block.text[end : each.start]))
                    end = each.end
            html = self._explain.answer(block, id, marks, block.text[end:])
        else:
            html = Markup(super().block(block).html)
            if evidence:
                html += self._explain.arguments([self._mark(each, "") for each in evidence])
        return Piece(run, id, html + self._explain.findings(findings) if findings else html)

    def _mark(self, evidence: Evidence, before: str) -> Mark:
        source = evidence.source
        if source is None:
            return Mark(evidence, before, None, None)
        if source == INSTRUCTIONS:
            link = self.scene.url(f"/turns/{evidence.turn}/request")
            return Mark(evidence, before, "instructions", link)
        if source == USER:
            keys = (key for claim in claims(evidence.text) for key, _ in claim.mention.readings())
            turn = min((self._messages[key] for key in keys if key in self._messages), default=None)
            return Mark(evidence, before, "message", None if turn is None else f"#b{turn}-0")
        return Mark(evidence, before, f"call {source}", "#b" + source.replace(".", "-"))

    @cached_property
    def _messages(self) -> dict[Key, int]:
        """The first message on show that holds each mention."""
        return {
            key: block.turn
            for block in reversed(self.view.transcript)
            if isinstance(block, view.Text) and self.turn_of(block).role == "user"
            for key in holdings(block.text).keys
        }
