"""Changes: what other services are told. Each is one item, whole, as it entered a state."""

from base64 import urlsafe_b64encode
from datetime import datetime
from hashlib import blake2b
from typing import Any, Generic, NamedTuple, TypeVar, get_args

from msgspec import Struct

from turnlog.core import events as e
from turnlog.core import show, view
from turnlog.core.address import Address
from turnlog.core.conversation import Conversation, Head
from turnlog.core.items import Call, Item, Run, RunStatus, Turn, TurnStatus
from turnlog.core.lifecycle import State

ItemT = TypeVar("ItemT")


class Change(Struct, Generic[ItemT]):
    """An item as of the event at `(seq, offset)`. A change that comes twice has the same `id`."""

    id: str
    tenant: str
    conversation: str
    # Those of the item's run.
    user: str
    agent: str
    seq: int
    offset: int
    at: datetime
    kind: str
    item: ItemT


class Abridged(Change[dict[str, Any]]):
    """A change too large for a message. `item` lacks its long fields, and `object` has it all."""

    object: str


class ErasedConversation(Struct):
    """`by` is whoever asked for it, or `retention`."""

    id: str
    by: str


ERASED = "conversation.erased"

# Each kind of change, and the type of its item.
KINDS: dict[str, type[Struct]] = {
    **{f"run.{status}": view.Run for status in get_args(RunStatus)},
    **{f"turn.{status}": view.Turn for status in get_args(TurnStatus)},
    "block.text": view.Text,
    "block.thinking": view.Thinking,
    "block.other": view.Other,
    **{f"call.{state}": view.Call for state in (*get_args(State), "resolved")},
    ERASED: ErasedConversation,
}

# The order of the changes that one event causes.
_STARTED, _BLOCK, _CALL, _TURN, _RUN = range(5)


class _Noted(NamedTuple):
    offset: int
    rank: int
    kind: str
    key: str
    run: Run
    item: Any


def _stage(item: Item) -> object:
    """Whenever this differs, there is a change."""
    if isinstance(item, Call):
        return len(item.history), len(item.resolutions)
    return item.status if isinstance(item, Run | Turn) else None


class Observed(Conversation):
    """A conversation that copies each item as it enters a state, since a record can hold several.

    It notes nothing unless `record` is set to the record that is being applied.
    """

    __slots__ = ("_noted", "_stages", "record")

    def __init__(self, stored: Conversation) -> None:
        super().__init__(stored.head, stored.items())
        self.record: e.Record | None = None
        self._stages = {item: _stage(item) for item in stored.items()}
        self._noted: list[_Noted] = []

    def touch(self, item: Item, *, only_grew: bool = False) -> None:
        Conversation.touch(self, item, only_grew=only_grew)
        if only_grew or (stage := _stage(item)) == (before := self._stages.get(item)):
            return
        self._stages[item] = stage
        if self.record is None or self.head.copying or self.head.fork:
            return
        facts = self.record.facts if isinstance(self.record, e.Facts) else ()
        if isinstance(item, Call):
            self._note_call(item)
        elif isinstance(item, Turn):
            self._note_turn(item, facts, had_ended=before not in (None, "streaming"))
        elif isinstance(item, Run):
            self._note_run(item, facts)

    def _note(self, offset: int, rank: int, kind: str, key: str, run: int, item: Any) -> None:
        if rank != _BLOCK:
            # A traceback can hold anything, and a change is copied to places that we never see.
            item.detail = None
        self._noted.append(_Noted(offset, rank, kind, key, self.runs[run], item))

    def _note_call(self, call: Call) -> None:
        if not call.history:
            return
        if call.resolutions:
            offset, kind = call.resolutions[-1].offset, "call.resolved"
        else:
            offset, kind = call.history[-1].offset, f"call.{call.state}"
        card = show.card_in(self, call, "operator")
        self._note(offset, _CALL, kind, call.id, self.turns[call.turn].run, card)

    def _note_turn(self, turn: Turn, facts: tuple[e.Fact, ...], had_ended: bool) -> None:
        rank = _TURN
        if had_ended and self.active:
            # A new run replaces it. Its blocks were announced when it ended.
            offset, rank = _find(facts, e.RunStarted, "run", self.active.run), _STARTED
        elif turn.role == "user":
            offset = _find(facts, e.RunStarted, "run", turn.run)
        else:
            cause = e.TurnStarted if turn.status == "streaming" else e.TurnEnded
            offset = _find(facts, cause, "turn", turn.turn)
        shown = show.turn_of(turn, "operator")
        self._note(offset, rank, f"turn.{turn.status}", str(turn.turn), turn.run, shown)

    def _note_run(self, run: Run, facts: tuple[e.Fact, ...]) -> None:
        offset = _find(facts, _RUN_CAUSES.get(run.status, e.RunEnded), "run", run.run)
        rank = _STARTED if isinstance(facts[offset], e.RunStarted) else _RUN
        shown = show.run_of(run, "operator")
        self._note(offset, rank, f"run.{run.status}", str(run.run), run.run, shown)

    def _note_blocks(self, turn: Turn, offset: int) -> None:
        """A text is whole only once its turn has ended."""
        for block in self.blocks_of(turn):
            if block.kind != "call" and (shown := show.block(block, turn, "operator")):
                key = e.call_id(block.turn, block.index)
                self._note(offset, _BLOCK, f"block.{block.kind}", key, turn.run, shown)

    def take(self, address: Address) -> list[Change[Any]]:
        """The changes of the record that was just applied, in the order of their events."""
        self.record = None
        if not self._noted:
            return []
        for each in tuple(self._noted):
            if each.rank == _TURN and each.item.status != "streaming":
                self._note_blocks(self.turns[each.item.turn], each.offset)
        noted, self._noted = sorted(self._noted, key=lambda each: each[:2]), []
        tenant, conversation, seq = address.tenant, address.conversation, self.head.seq
        # With the time, because a log that lost its tail gives its sequences to other records.
        record, at = f"{tenant} {conversation} {seq} {self.head.at}", show.moment(self.head.at)
        return [
            Change(
                _id(f"{record} {offset} {kind} {key}"),
                tenant,
                conversation,
                run.user.subject,
                run.agent,
                seq,
                offset,
                at,
                kind,
                item,
            )
            for offset, _, kind, key, run, item in noted
        ]


def of_tombstone(address: Address, head: Head) -> list[Change[Any]]:
    erased, tenant, id = head.erased, address.tenant, address.conversation
    if erased is None or erased.user is None or erased.agent is None:
        return []
    about = _id(f"{tenant} {id} {ERASED} {head.facts_id}"), tenant, id, erased.user, erased.agent
    item = ErasedConversation(id, erased.by)
    return [Change(*about, head.seq, 0, show.moment(head.at), ERASED, item)]


def _id(name: str) -> str:
    """Short, since the stream stores each three times."""
    return urlsafe_b64encode(blake2b(name.encode(), digest_size=12).digest()).decode()


_RUN_CAUSES: dict[str, Any] = {
    "queued": (e.MessageReceived, e.RetryReceived),
    "running": e.RunStarted,
    "waiting": (),
}


def _find(facts: tuple[e.Fact, ...], kind: Any, field: str, number: int) -> int:
    """The offset of a fact. That a run waits, or goes on, follows from the record as a whole."""
    for offset, fact in enumerate(facts):
        if isinstance(fact, kind) and getattr(fact, field) == number:
            return offset
    return len(facts) - 1
