"""A conversation's items as rows. The fields are the tables' columns, in order."""

import re
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from turnlog.core.address import Address
from turnlog.core.conversation import Conversation, Head, Unfoldable
from turnlog.core.events import Origin, Usage
from turnlog.core.items import Block, Call, Item, Run, Turn
from turnlog.core.show import maybe, moment
from turnlog.core.usage import COUNTS

Row = tuple[Any, ...]


class Table(NamedTuple):
    key: str
    rest: str


_USAGE = ", ".join((*COUNTS, "usage_partial", "cost"))

TABLES = {
    "conversations": Table(
        "tenant, id",
        "user_id, agent, status, title, created_at, updated_at, seq, due_at, set_aside, origin, "
        "head",
    ),
    "runs": Table(
        "tenant, conversation, run",
        "agent, user_id, status, reason, error, marked_wrong, received_at, started_at, ended_at, "
        f"trace_id, {_USAGE}, seq, item",
    ),
    "turns": Table(
        "tenant, conversation, turn",
        "run, role, status, stop_reason, model, started_at, first_text_at, ended_at, "
        f"{_USAGE}, seq, item",
    ),
    "blocks": Table("tenant, conversation, turn, index", "kind, type, text, seq, item"),
    "calls": Table(
        "tenant, conversation, turn, index",
        "id, run, agent, user_id, name, executor, state, reason, args, result, error, ms, owner, "
        "allow_self, requested_at, expires_at, decision, decided_by, decided_at, may_have_run, "
        "unresolved, expanded, waits_for, origin, copied, announced_at, seq",
    ),
    "call_transitions": Table(
        "tenant, conversation, call, step", 'state, reason, at, seq, "offset"'
    ),
}

_encode = msgspec.json.Encoder().encode
# For the columns `head` and `item`.
decode_head = msgspec.json.Decoder(Head).decode
decode_call = msgspec.json.Decoder(Call).decode
_NO_USAGE = (None,) * len(Usage.__struct_fields__)
_NUL_ESCAPE = re.compile(r"(\\\\)|\\u0000")
_TITLE_LENGTH = 120
_KEY_BYTES = 2000
# A model can make up a name of any length, and the column has an index.
_NAME_LENGTH = 256


def _text(text: str | None) -> str | None:
    return text and text.replace("\0", "\ufffd")


def _key(text: str) -> str | None:
    """For a column with an index, which refuses a long value only once it is written."""
    if len(text.replace("\0", "\ufffd").encode()) > _KEY_BYTES:
        raise ValueError(f"a user's or an owner's name is over {_KEY_BYTES} bytes")
    return _text(text)


def _json(value: Any) -> str | None:
    if value is None:
        return None
    text = _encode(value).decode()
    return _NUL_ESCAPE.sub(lambda found: found[1] or "\ufffd", text) if "\\u0000" in text else text


class Erasure(NamedTuple):
    head: Head
    # Its last record: the tombstone, or frames that a stale worker sent after it.
    seq: int


class Rows:
    """Rows to write, by table."""

    def __init__(self) -> None:
        self.tables: dict[str, list[Row]] = {name: [] for name in TABLES}
        # Conversations that cannot be folded, with the reason. Their rows stay as they were.
        self.set_aside: dict[Address, str] = {}
        self.erased: dict[Address, Erasure] = {}
        # New forks, each with the id of its original.
        self.forks: dict[Address, str] = {}

    def add_all(self, address: Address, c: Conversation) -> None:
        self.add(address, c, list(c.items()), 0)

    def add(self, address: Address, c: Conversation, changed: list[Item], after: int) -> None:
        """The rows of items that changed after the record `after`: all, or none and Unfoldable."""
        if c.head.copying:
            return
        sizes = [len(table) for table in self.tables.values()]
        try:
            self._add(address, c, changed, after)
        except Exception as error:
            for table, size in zip(self.tables.values(), sizes, strict=True):
                del table[size:]
            raise Unfoldable(f"Its rows cannot be made: {error!r}") from error

    def _add(self, address: Address, c: Conversation, changed: list[Item], after: int) -> None:
        key = address.tenant, address.conversation
        tables = self.tables
        tables["conversations"].append(key + _conversation(c))
        blocks: dict[Block, None] = {}
        for item in changed:
            if isinstance(item, Block):
                if item.growth is None or isinstance(item, Call):
                    blocks[item] = None
            elif isinstance(item, Turn):
                tables["turns"].append(key + _turn(item))
                if item.status != "streaming":
                    blocks.update(dict.fromkeys(c.blocks[item.turn].values()))
            elif isinstance(item, Run):
                tables["runs"].append(key + _run(item))
        for block in blocks:
            tables["blocks"].append(key + _block(block))
            if isinstance(block, Call):
                tables["calls"].append(key + _call(block, c.run_of(block), c.head.origin))
                tables["call_transitions"] += (
                    (
                        *key,
                        block.id,
                        n,
                        step.state,
                        step.reason,
                        moment(step.at),
                        step.seq,
                        step.offset,
                    )
                    for n, step in enumerate(block.history)
                    if step.seq > after
                )


def _conversation(c: Conversation) -> Row:
    first, fork = c.runs[0], c.head.fork
    last = c.active or next(run for run in reversed(c.runs) if run.started_at is not None)
    return (
        _key(fork.by if fork else first.user.subject),
        last.agent,
        last.status,
        _text(c.blocks[0][0].text[:_TITLE_LENGTH]),
        moment(first.received_at),
        moment(c.head.at),
        c.head.seq,
        maybe(c.due_at),
        None,
        c.head.origin,
        _encode(c.head),
    )


def _run(run: Run) -> Row:
    return (
        run.run,
        run.agent,
        _text(run.user.subject),
        run.status,
        run.reason,
        _text(run.error),
        run.marked_wrong,
        moment(run.received_at),
        maybe(run.started_at),
        maybe(run.ended_at),
        run.trace_id,
        *_usage(run),
        run.seq,
        _encode(run),
    )


def _usage(item: Run | Turn) -> Row:
    # In the order of its fields, which is that of the columns.
    counted = msgspec.structs.astuple(item.usage) if item.usage else _NO_USAGE
    return *counted, item.cost


def _turn(turn: Turn) -> Row:
    return (
        turn.turn,
        turn.run,
        turn.role,
        turn.status,
        _text(turn.stop_reason),
        _text(turn.model),
        moment(turn.started_at),
        maybe(turn.first_text_at),
        maybe(turn.ended_at),
        *_usage(turn),
        turn.seq,
        _encode(turn),
    )


def _block(block: Block) -> Row:
    text = _text(block.text) if block.kind in ("text", "thinking") else None
    item = _encode(block) if block.growth is None else None
    return block.turn, block.index, block.kind, _text(block.type), text, block.seq, item


def _requested_at(call: Call) -> datetime | None:
    asked = (step.at for step in call.history if step.state == "awaiting_approval")
    return maybe(next(asked, None))


def _call(call: Call, run: Run, origin: Origin | None) -> Row:
    approval = call.approval
    asked: Row = (None,) * 7
    if approval:
        asked = (
            _key(approval.owner),
            approval.allow_self,
            _requested_at(call),
            moment(approval.expires_at),
            approval.decision,
            _text(approval.by),
            maybe(approval.at),
        )
    return (
        call.turn,
        call.index,
        call.id,
        run.run,
        run.agent,
        _text(run.user.subject),
        _text(call.name[:_NAME_LENGTH]),
        call.executor,
        call.state,
        call.reason,
        _json(call.args),
        _json(call.result),
        _text(call.error),
        call.ms,
        *asked,
        call.may_have_run,
        call.unresolved,
        call.expanded,
        _key(call.waits_for) if call.waits_for and call.state == "queued" else None,
        origin,
        call.copied,
        moment(call.history[0].at),
        call.seq,
    )
