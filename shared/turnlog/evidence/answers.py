"""The evidence for a conversation's answers.

One walk goes through the blocks in order. Each is checked against the sources so far, and only
then are its own results added, so nothing is ever backed by what came later.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from turnlog.core.conversation import Conversation
from turnlog.core.items import Block, Call, Resolution, Run, Turn
from turnlog.evidence import findings
from turnlog.evidence.amounts import Amount, currencies
from turnlog.evidence.explanation import METHOD, Evidence, Explanation, Finding, FindingKind
from turnlog.evidence.identifiers import Identifier
from turnlog.evidence.mentions import Claim, claims, holdings, leaves, names_a_thing
from turnlog.evidence.requests import Setup, setups
from turnlog.evidence.sources import INSTRUCTIONS, USER, Backing, Source, Sources, reports_error
from turnlog.evidence.spelling import Key, Reading


def explain(c: Conversation, id: str, read_only: Iterable[str] = ()) -> Explanation:
    """`read_only` names tools that are known to be so, besides those that the record shows."""
    calls = (block for block in c.items() if isinstance(block, Call))
    harmless = {*read_only, *(call.name for call in calls if call.read_only)}
    walk = _Walk(c, Explanation(id, c.head.seq, METHOD, [], [], []), harmless)
    for run, turns in groupby(zip(c.turns, setups(c.turns), strict=True), lambda t: t[0].run):
        walk.run(c.runs[run], list(turns))
    return walk.told


class _Walk:
    def __init__(self, c: Conversation, told: Explanation, read_only: set[str]) -> None:
        self._c, self.told, self._read_only = c, told, read_only
        self._sources = Sources()
        self._starts = [turn.started_seq for turn in c.turns]
        # By the first turn that could know of them.
        self._settled: defaultdict[int, list[Call]] = defaultdict(list)
        self._resolved: defaultdict[int, list[tuple[Call, Resolution]]] = defaultdict(list)
        # What calls that succeeded were asked about. Their results need not repeat it.
        self._looked_up: set[Key] = set()
        self._tools: Any = None
        # A fork changed a result after these turns had been written from the original one.
        copied = (b for b in c.items() if isinstance(b, Call) and b.copied)
        changed = min((call.turn for call in copied if call.source == "changed"), default=None)
        self._outdated = range(0)
        if changed is not None and c.head.fork:
            self._outdated = range(changed + 1, c.head.fork.turn)
        self._choices = Source(INSTRUCTIONS, None)
        # The last message, which a run that retries or regenerates answers too.
        self._asked: list[Claim] = []
        # Calls of superseded turns since that message, which the model is still told of.
        self._discarded: list[Call] = []
        self._last_file = -1

    def run(self, run: Run, turns: list[tuple[Turn, Setup]]) -> None:
        said: list[tuple[Claim, Evidence]] = []
        calls: list[Call] = []
        first_finding, last_text = len(self.told.findings), None
        for turn, setup in turns:
            self._begin(turn, setup)
            if turn.role == "user":
                if turn.status != "superseded":
                    self._message(turn)
            elif turn.status == "superseded":
                for call in filter(self._outlives_its_turn, self._c.calls_of(turn)):
                    self._discarded.append(call)
                    self._call(call)
            elif turn.status != "streaming":
                checked = turn.turn not in self._outdated
                for block in self._c.blocks_of(turn):
                    if isinstance(block, Call):
                        calls.append(block)
                        if checked:
                            self._arguments(run, block)
                        self._call(block)
                    elif checked and block.kind == "text" and block.text and not block.hidden:
                        said += self._text(run, turn, block)
                        last_text = block
        if run.status != "finished":
            return
        if last_text and self._tools:
            kinds = {finding.kind for finding in self.told.findings[first_finding:]}
            self._lookups(run, last_text, [*self._discarded, *calls], said, kinds)
        self.told.findings += findings.missing_effects(run, calls, self._read_only)

    def _message(self, turn: Turn) -> None:
        text, files = self._c.said(turn)
        self._sources.add_message(text, turn.turn)
        self._asked, self._discarded = list(claims(text)), []
        if files:
            self._last_file = turn.turn

    def _outlives_its_turn(self, call: Call) -> bool:
        return bool(call.started or call.source) and self._has_effect(call)

    @property
    def _has_files(self) -> bool:
        return self._last_file >= self._sources.first_turn

    def _begin(self, turn: Turn, setup: Setup) -> None:
        self._sources.first_turn = turn.cut.first_turn if turn.cut else 0
        self._sources.instruct(setup.instructions)
        if setup.tools is not self._tools:
            offered = [v for name, v in leaves(setup.tools) if name in ("enum", "const", "default")]
            self._tools, self._choices = setup.tools, Source(INSTRUCTIONS, offered)
        for call in self._settled.pop(turn.turn, ()):
            self._sources.add_call(call)
            if call.files:
                self._last_file = max(self._last_file, call.turn)
        for call, resolution in self._resolved.pop(turn.turn, ()):
            self._sources.add_resolution(call, resolution)

    def _has_effect(self, call: Call) -> bool:
        return findings.has_effect(call, self._read_only)

    def _flag(self, kind: FindingKind, run: Run, at: Block | Evidence, message: str) -> None:
        finding = Finding(kind, run.run, at.turn, at.index, message)
        if self.told.findings[-1:] != [finding]:
            self.told.findings.append(finding)

    def _text(self, run: Run, turn: Turn, block: Block) -> Iterator[tuple[Claim, Evidence]]:
        for claim in claims(block.text):
            if turn.status != "complete" and not block.text[claim.end :].strip("-.,/"):
                # The text may have been cut off in the middle of it.
                continue
            backing = self._sources.find(claim.mention.readings())
            evidence = _evidence(block, claim, backing, None)
            if backing is None:
                self._flag("not_found", run, block, findings.not_found(claim.text, self._has_files))
            elif note := _other_currency(claim, backing.source):
                evidence.note = "; ".join(filter(None, (evidence.note, note)))
                self._flag("other_currency", run, block, f"{claim.text}: {note}.")
            self.told.evidence.append(evidence)
            yield claim, evidence

    def _arguments(self, run: Run, call: Call) -> None:
        for name, value in leaves(call.asked):
            for claim in _argument_claims(name, value):
                backing = self._argument_backing(claim)
                self.told.arguments.append(_evidence(call, claim, backing, name))
                # A lookup's limits and dates are the model's to choose.
                chosen = ("date",) if self._has_effect(call) else ("date", "amount")
                if backing is None and claim.mention.kind not in chosen:
                    message = findings.unknown_argument(call, claim.text, self._has_files)
                    self._flag("unknown_argument", run, call, message)

    def _call(self, call: Call) -> None:
        if call.state == "succeeded" and not reports_error(call.result):
            self._looked_up |= holdings(call.args).keys
        if call.executor != "provider":
            self._settled[call.turn + 1].append(call)
        elif (turn := bisect_right(self._starts, call.history[-1].seq) - 1) > call.turn:
            self._settled[turn].append(call)
        else:
            # The provider ran it in the middle of this turn.
            self._sources.add_call(call)
        for resolution in call.resolutions:
            self._resolved[resolution.before_turn].append((call, resolution))

    def _argument_backing(self, claim: Claim) -> Backing | None:
        readings = claim.mention.readings()
        if backing := self._sources.find(readings):
            return backing
        if any(key in self._choices.keys for key, _ in readings):
            return Backing(self._choices, "the tool's schema offers it")
        if isinstance(claim.mention, Identifier) and (serial := claim.mention.serial) is not None:
            # The user says "invoice 2291", and the tool wants INV-2291.
            note = f"the source has {serial}"
            return self._sources.find([Reading((sort, serial), note) for sort in ("number", "id")])
        return None

    def _lookups(
        self,
        run: Run,
        answer: Block,
        calls: list[Call],
        said: list[tuple[Claim, Evidence]],
        kinds: set[FindingKind],
    ) -> None:
        """Whether the run looked up what it was asked about."""
        named = [(claim, e) for claim, e in said if e.kind == "identifier"]
        taken = [(c, e) for c, e in named if e.source == USER and not self._was_looked_up(c)]
        if not any(call.state == "succeeded" or self._has_effect(call) for call in calls):
            open_question = any(
                claim.mention.kind == "identifier" and not self._was_looked_up(claim)
                for claim in self._asked
            )
            # An answer may rest on a file, or on an earlier run's result and add up its figures.
            rests = any(e.source not in (None, USER, INSTRUCTIONS) for _, e in said)
            rests = rests or self._has_files
            if taken or open_question or ("not_found" in kinds and not rests):
                self._flag("no_lookup", run, answer, findings.no_lookup(run, calls))
        elif "unknown_argument" in kinds or len(taken) == len(named):
            tried = {value for _, value in holdings([call.asked for call in calls]).keys}
            for claim, evidence in {claim.text: (claim, e) for claim, e in taken}.values():
                if not any(key[1] in tried for key, _ in claim.mention.readings()):
                    self._flag("not_looked_up", run, evidence, findings.not_looked_up(claim.text))

    def _was_looked_up(self, claim: Claim) -> bool:
        readings = claim.mention.readings()
        backing = self._sources.find(readings)
        in_result = backing is not None and backing.source.is_call
        return in_result or any(key in self._looked_up for key, _ in readings)


def _argument_claims(name: str, value: str | float) -> Iterator[Claim]:
    text = str(value)
    if names_a_thing(name) and text.isdecimal() and text[0] != "0" and len(text) < 30:
        named = Amount(0, len(text), int(text), bare=text, named=True)
        yield Claim(named, text, 0, len(text))
    elif not isinstance(value, str):
        yield Claim(Amount(0, len(text), round(value, 9)), text, 0, len(text))
    elif name:
        yield from claims(text)


def _evidence(
    block: Block, claim: Claim, backing: Backing | None, argument: str | None
) -> Evidence:
    source, note = (backing.source.name, backing.note) if backing else (None, None)
    if backing and backing.source.stand_in:
        note = "; ".join(filter(None, (f"{backing.source.stand_in} result", note)))
    place = claim.start, claim.end, argument
    return Evidence(block.turn, block.index, claim.text, source, claim.mention.kind, note, *place)


def _other_currency(claim: Claim, source: Source) -> str | None:
    ours = currencies(claim.text) if claim.mention.kind == "amount" else None
    if ours and source.currencies and not ours & source.currencies:
        return "the number is found, but its source names only other currencies"
    return None
