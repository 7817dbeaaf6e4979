"""A conversation's state: its items, and which of them changed when."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from turnlog.core import lifecycle
from turnlog.core.events import Erased, File, Forked, Origin, TurnRequested
from turnlog.core.items import Block, Call, Item, Run, Transition, Turn
from turnlog.core.lifecycle import Reason, State
from turnlog.errors import NotFound, TurnlogError


class Unfoldable(TurnlogError):
    """A record breaks the rules, so the conversation cannot be read past it."""


class Head(Struct, omit_defaults=True):
    """What a conversation holds besides its items."""

    seq: int = 0
    at: int = 0
    # The last record of facts: what the next append must expect.
    facts_seq: int = 0
    facts_id: str = ""
    # A turn that no worker has claimed yet.
    requested: TurnRequested | None = None
    # Set while a copy is being written, during which nobody sees the conversation.
    copying: Origin | None = None
    # How many runs, from the first, came from a file.
    imported_runs: int = 0
    fork: Forked | None = None
    held_until: int | None = None
    # With it, the conversation has no items.
    erased: Erased | None = None

    @property
    def proxied(self) -> bool:
        return self.held_until is not None

    @property
    def origin(self) -> Origin | None:
        return "fork" if self.fork else "import" if self.imported_runs else None


class Conversation:
    __slots__ = (
        "_changed",
        "active",
        "blocks",
        "head",
        "loaded_at",
        "messages",
        "queue",
        "runs",
        "turns",
    )

    def __init__(self, head: Head | None = None, items: Iterable[Item] = ()) -> None:
        """An empty conversation, or a stored one: its runs in order, its turns, then its blocks."""
        self.head = head or Head()
        self.loaded_at = self.head.seq
        self.runs: list[Run] = []
        self.turns: list[Turn] = []
        self.blocks: list[dict[int, Block]] = []
        self.active: Run | None = None
        self.queue: list[Run] = []
        self.messages: dict[str, Run] = {}
        self._changed: dict[Item, None] = {}
        for item in items:
            self._place(item)

    def _place(self, item: Item) -> None:
        if isinstance(item, Block):
            self.blocks[item.turn][item.index] = item
        elif isinstance(item, Turn):
            self.turns.append(item)
            self.blocks.append({})
        elif isinstance(item, Run):
            self.runs.append(item)
            if item.message_id is not None:
                self.messages[item.message_id] = item
            if item.status == "queued":
                self.queue.append(item)
            elif item.ended_at is None:
                self.active = item

    def add(self, item: Item) -> None:
        if self.head.copying and isinstance(item, Call):
            item.copied = True
        self._place(item)
        self.touch(item)

    def touch(self, item: Item, *, only_grew: bool = False) -> None:
        """Note that the current record changed `item`."""
        item.seq = self.head.seq
        if not only_grew and isinstance(item, Block) and item.growth is not None:
            item.replaced = item.seq
        self._changed.pop(item, None)
        self._changed[item] = None

    def move(self, call: Call, state: State, offset: int, reason: Reason | None = None) -> None:
        """Put a call in a state, citing the event at `offset` in the current record."""
        if call.history and not lifecycle.allows(call.executor, call.state, state, reason):
            raise Unfoldable(f"call {call.id} cannot go from {call.state} to {state} ({reason})")
        self.put(call, state, offset, reason)

    def put(self, call: Call, state: State, offset: int, reason: Reason | None = None) -> None:
        """As `move`, for an outcome that a fork gives without the tool: no lifecycle applies."""
        call.state, call.reason = state, reason
        call.history.append(Transition(state, self.head.at, self.head.seq, offset, reason))
        self.touch(call)

    def changed_after(self, seq: int) -> list[Item]:
        """The items that later records changed, for a `seq` of `loaded_at` or later."""
        changed = []
        for item in reversed(self._changed):
            if item.seq <= seq:
                break
            changed.append(item)
        return changed

    def items(self) -> Iterator[Item]:
        yield from self.runs
        yield from self.turns
        for turn in self.turns:
            yield from self.blocks_of(turn)

    def size(self) -> int:
        """Roughly the bytes that it holds. The requests repeat most of what the blocks do."""
        requests = (turn.request.add for turn in self.turns if turn.request)
        return 2000 * len(self.turns) + 2 * sum(len(part) for add in requests for part in add)

    def blocks_of(self, turn: Turn) -> list[Block]:
        blocks = self.blocks[turn.turn]
        return [blocks[index] for index in sorted(blocks)]

    def calls_of(self, turn: Turn) -> list[Call]:
        return [block for block in self.blocks_of(turn) if isinstance(block, Call)]

    def said(self, turn: Turn) -> tuple[str, tuple[File, ...]]:
        """The text and the files of a user's turn."""
        text, *attached = self.blocks_of(turn)
        return text.text, tuple(block.files[0] for block in attached)

    def call(self, id: str) -> Call:
        turn, _, index = id.partition(".")
        try:
            block = self.blocks[int(turn)][int(index)]
        except (ValueError, LookupError):
            block = None
        if not isinstance(block, Call) or block.id != id:
            raise NotFound(f"There is no call {id!r}. A call's id is turn.index, such as 1.1.")
        return block

    def run_of(self, block: Block) -> Run:
        return self.runs[self.turns[block.turn].run]

    @property
    def open_turn(self) -> Turn | None:
        return self.turns[-1] if self.turns and self.turns[-1].status == "streaming" else None

    @property
    def open_calls(self) -> list[Call]:
        """The proposed calls that have not settled. Only the last turn can have any."""
        calls = self.calls_of(self.turns[-1]) if self.turns else []
        return [call for call in calls if call.policy and not call.settled]

    @property
    def due_at(self) -> int | None:
        """When time alone next changes something."""
        if self.active is None:
            return None
        if self.active.stop:
            return self.active.stop.deadline
        waits = filter(None, (call.due_at for call in self.open_calls))
        return min(waits, default=self.head.held_until)
