"""A viewer of a conversation's latest run, which applies updates by the contract's rules."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, json

from bench.workload import expect


class Run(Struct, gc=False):
    run: int
    status: str
    error: str | None = None


class Turn(Struct, gc=False):
    turn: int
    run: int
    role: str


class Block(Struct, gc=False):
    turn: int
    index: int
    kind: str
    text: str = ""
    args_text: str = ""
    id: str = ""
    state: str = ""
    result: Any = None


class Delta(Struct, gc=False):
    turn: int
    index: int
    text: str


class Update(Struct, gc=False):
    seq: int
    runs: list[Run] = []
    turns: list[Turn] = []
    blocks: list[Block] = []
    deltas: list[Delta] = []


_decode = json.Decoder(Update).decode


class Viewer:
    """`on_text` gets the model's new words, whether they come as a delta or in a whole block."""

    def __init__(self, on_text: Callable[[str], None] = lambda text: None) -> None:
        self.on_text = on_text
        self.run = Run(-1, "")
        self.seq = self.received_bytes = 0
        self.blocks: dict[tuple[int, int], Block] = {}
        self._texts: dict[tuple[int, int], list[str]] = {}
        self._turns: set[int] = set()
        self._rest: list[bytes] = []

    def text(self, kind: str) -> str:
        """All that the run's blocks of one kind hold; for calls, their arguments."""
        places = sorted(place for place, block in self.blocks.items() if block.kind == kind)
        return "".join(part for place in places for part in self._texts[place])

    @property
    def calls(self) -> list[Block]:
        return [block for block in self.blocks.values() if block.kind == "call"]

    def expect_status(self, status: str) -> None:
        expect(self.run.status == status, f"the run should be {status}, and is {self.run}")

    def feed(self, data: bytes) -> None:
        self.received_bytes += len(data)
        self._rest.append(data)
        if b"\n" not in data:
            return
        *lines, rest = b"".join(self._rest).split(b"\n")
        self._rest = [rest] if rest else []
        for line in lines:
            if line.startswith(b"data:"):
                self._apply(_decode(line[5:]))

    def feed_until_ended(self, data: bytes) -> bool:
        self.feed(data)
        return self.run.status in ("finished", "failed", "cancelled")

    def _apply(self, update: Update) -> None:
        self.seq = update.seq
        for run in update.runs:
            if run.run >= self.run.run:
                self.run = run
        for turn in update.turns:
            if turn.run == self.run.run and turn.role == "assistant":
                self._turns.add(turn.turn)
        for block in update.blocks:
            if block.turn in self._turns:
                place, text = (block.turn, block.index), block.text or block.args_text
                known = "".join(self._texts.get(place, ()))
                expect(text.startswith(known), "a block came again with other words")
                self.blocks[place], self._texts[place] = block, [text]
                if block.kind == "text" and len(text) > len(known):
                    self.on_text(text[len(known) :])
        for delta in update.deltas:
            place = delta.turn, delta.index
            self._texts[place].append(delta.text)
            if self.blocks[place].kind == "text":
                self.on_text(delta.text)
