"""Chosen items of many conversations at once, at a cost that does not grow with their length."""

from collections.abc import Collection
from dataclasses import dataclass, field

import msgspec

from turnlog.core.address import Address
from turnlog.core.conversation import Head
from turnlog.core.items import Block, Call, Run, Turn
from turnlog.errors import Unavailable
from turnlog.store.database import Database
from turnlog.store.rows import decode_head

_decode_item = msgspec.json.Decoder(Run | Turn | Block | Call).decode

# Each subquery reads its primary key, whatever the planner believes of the tables' sizes.
_WANTED = "unnest($1::text[], $2::text[], $3::int[]) with ordinality w (tenant, id, number, n)"
_SAME = "where conversation = w.id and tenant = w.tenant"
_HEAD = "(select head from turnlog.conversations where id = w.id and tenant = w.tenant)"
_RUNS = f"select (select item from turnlog.runs {_SAME} and run = number), {_HEAD} from {_WANTED}"
_TURNS = f"select (select item from turnlog.turns {_SAME} and turn = number) from {_WANTED}"
_BLOCKS = f"select array(select item from turnlog.blocks {_SAME} and turn = number) from {_WANTED}"
_CALLS = f"""
    select (select item from turnlog.blocks {_SAME} and turn = number and index = w.position)
    from unnest($1::text[], $2::text[], $3::int[], $4::int[])
        with ordinality w (tenant, id, number, position, n)"""


@dataclass(slots=True, eq=False)
class Excerpt:
    """What has no rows, as in a copy that is being written, stays absent."""

    address: Address
    head: Head = field(default_factory=Head)
    runs: dict[int, Run] = field(default_factory=dict)
    turns: dict[int, Turn] = field(default_factory=dict)
    blocks: dict[int, dict[int, Block]] = field(default_factory=dict)

    def blocks_of(self, turn: int) -> list[Block]:
        return [block for _, block in sorted(self.blocks.get(turn, {}).items())]

    def answered_by(self, turn: Turn) -> int:
        """The turn that it answers, past broken and replaced ones, as far as those were read."""
        while True:
            run, number = self.runs.get(turn.run), turn.turn - 1
            # An imported run can claim to replace any turn.
            if run and run.first_turn == turn.turn and run.replaces and 0 < run.replaces <= number:
                number = run.replaces - 1
            before = self.turns.get(number)
            if before is None or before.error is None:
                return number
            turn = before

    def place(self, stored: bytes | None) -> None:
        item = _decode_item(stored) if stored else None
        if isinstance(item, Block):
            self.blocks.setdefault(item.turn, {})[item.index] = item
        elif isinstance(item, Turn):
            self.turns[item.turn] = item
        elif item:
            self.runs[item.run] = item


Wanted = tuple[Excerpt, *tuple[int, ...]]


async def _fill(database: Database, query: str, wanted: Collection[Wanted]) -> None:
    if not wanted:
        return
    keys = [(of.address.tenant, of.address.conversation, *numbers) for of, *numbers in wanted]
    rows = await database.fetch(f"{query} order by n", *zip(*keys, strict=True))
    for key, (stored, *head) in zip(wanted, rows, strict=True):
        try:
            if any(head):
                key[0].head = decode_head(head[0])
            for each in stored if isinstance(stored, list) else (stored,):
                key[0].place(each)
        except ValueError:
            raise Unavailable("Rows are damaged. `turnlog rebuild` makes them again.") from None


async def fill(
    database: Database,
    runs: set[tuple[Excerpt, int]],
    turns: set[tuple[Excerpt, int]],
    calls: set[tuple[Excerpt, int, int]],
    *,
    content: bool,
) -> None:
    """Read these items, and the turns and runs that they belong to.

    `content` adds their turns' blocks, those of the turns that these answer, and each run's first.
    """
    turns = turns | {(of, turn) for of, turn, _ in calls}
    found = await _fill_turns(database, turns, runs)
    if not content:
        return await _fill(database, _CALLS, calls)
    firsts = {(of, of.runs[run].first_turn or 0) for of, run in runs if run in of.runs}
    while more := (firsts | {(of, of.answered_by(turn)) for of, turn in found}) - turns:
        await _fill_turns(database, more, set())
        turns |= more
    return await _fill(database, _BLOCKS, turns)


async def _fill_turns(
    database: Database, turns: set[tuple[Excerpt, int]], runs: set[tuple[Excerpt, int]]
) -> list[tuple[Excerpt, Turn]]:
    """With their own runs, and `runs`. Returns those that have rows."""
    await _fill(database, _TURNS, turns)
    found = [(of, of.turns[turn]) for of, turn in turns if turn in of.turns]
    runs = runs | {(of, turn.run) for of, turn in found if turn.run not in of.runs}
    await _fill(database, _RUNS, runs)
    return found
