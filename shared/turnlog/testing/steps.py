"""A reply laid out as the steps of a stream, the same for every wire format."""

import json
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from turnlog.errors import TurnlogError
from turnlog.testing.script import Block, Call, Control, Interleave, Reply, Sleep, Thinking

_WORD = re.compile(r"\s*\S+|\s+")


@dataclass
class Streamed:
    """A block in one response. `index` is its order of announcement."""

    block: Block
    cut_off: bool
    text: str = ""
    index: int = -1


@dataclass
class Open:
    of: Streamed


@dataclass
class Delta:
    of: Streamed
    text: str


@dataclass
class Close:
    of: Streamed


Step = Open | Delta | Close | Control


def lay_out(reply: Reply) -> list[Step]:
    parts = [Interleave(part) if isinstance(part, Block) else part for part in reply.parts]
    groups = [part for part in parts if isinstance(part, Interleave)]
    steps: list[Step] = []
    for part in parts:
        if isinstance(part, Interleave):
            steps += _weave(part, cut_off=reply.stop == "length" and part is groups[-1])
        else:
            steps.append(part)
    for index, step in enumerate(step for step in steps if isinstance(step, Open)):
        step.of.index = index
    return steps


def _weave(group: Interleave, cut_off: bool) -> Iterator[Step]:
    blocks = [
        Streamed(block, cut_off and position == len(group.blocks))
        for position, block in enumerate(group.blocks, 1)
    ]
    moves = [_moves(block) for block in blocks]
    for entry in group.order:
        if not isinstance(entry, int):
            yield entry
        elif moves[entry]:
            yield from moves[entry].popleft()
        else:
            raise TurnlogError(f"order names block {entry} more often than it has fragments")
    while moves := [left for left in moves if left]:
        for left in moves:
            yield from left.popleft()
    for position in group.close:
        yield Close(blocks[position])


def _moves(streamed: Streamed) -> deque[list[Step]]:
    """The block's steps, in one group for each fragment. Also fills in its text."""
    fragments = _fragments(streamed)
    streamed.text = "".join(part for part in fragments if isinstance(part, str))
    moves: deque[list[Step]] = deque()
    pending: list[Step] = [Open(streamed)]
    for fragment in fragments:
        if isinstance(fragment, str):
            pause = [Sleep(streamed.block.pace)] if moves and streamed.block.pace else []
            moves.append([*pending, *pause, Delta(streamed, fragment)])
            pending = []
        else:
            pending.append(fragment)
    if pending:
        moves.append(pending)
    return moves


def _fragments(streamed: Streamed) -> Sequence[str | Control]:
    block = streamed.block
    if isinstance(block, Thinking) and block.redacted:
        return []
    content = block.args if isinstance(block, Call) else block.content
    if isinstance(content, Mapping):
        text = json.dumps(dict(content))
        content = text[: len(text) * 3 // 4] if streamed.cut_off else text
    return _WORD.findall(content) if isinstance(content, str) else content
