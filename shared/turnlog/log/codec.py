"""A record as the bytes of one JetStream message: a line of text, then the body.

    1 <object> <at> <turn> <first>          then the provider's bytes
    1 <object> <at> <id> <writer> <roles>   then the facts, as a JSON array

The first field is the format version. `<object>` is `-`, or the name under which the body lies in
the object store. `<roles>` lists the workers that the record has work for, so that others can skip
it unread. A tombstone has `erased` there.
"""

from typing import Literal

import msgspec

from turnlog.core import events as e
from turnlog.core.conversation import Unfoldable
from turnlog.core.fold import is_tombstone

VERSION = b"1"
INLINE = b"-"

Role = Literal["ingest", "dispatcher"]

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(tuple[e.Fact, ...]).decode


def role_for(fact: e.Fact) -> Role | None:
    if isinstance(fact, e.TurnRequested):
        return "ingest"
    if isinstance(fact, e.CallQueued) or (
        isinstance(fact, e.CallDecided) and fact.decision != "reject"
    ):
        return "dispatcher"
    return None


def encode(record: e.Record, *, inert: bool = False) -> tuple[bytes, bytes]:
    """The fields after `<object>`, and the body. An inert record has work for nobody."""
    if isinstance(record, e.Frames):
        return b"%d %d %d" % (record.at, record.turn, record.first), record.data
    wanted = {role for fact in record.facts if (role := role_for(fact)) and not inert}
    roles = "erased" if is_tombstone(record) else ",".join(sorted(wanted)) or "-"
    return f"{record.at} {record.id} {record.writer} {roles}".encode(), _encode(record.facts)


def pack(fields: bytes, body: bytes = b"", stored_as: bytes = INLINE) -> bytes:
    return b"%b %b %b\n%b" % (VERSION, stored_as, fields, body)


def first_line(message: bytes) -> bytes:
    """It identifies the record, even in a log that has reused its sequence."""
    return message[:512].partition(b"\n")[0]


def has_work(message: bytes, role: Role) -> bool:
    return role.encode() in first_line(message).rpartition(b" ")[2]


def tombstone(seq: int, message: bytes) -> e.Facts | None:
    """The record, if it is one. No other is decoded."""
    record = decode(seq, message) if first_line(message).endswith(b" erased") else None
    return record if isinstance(record, e.Facts) else None


def facts_id(message: bytes) -> str:
    return b"".join(first_line(message).split(b" ")[3:4]).decode(errors="replace")


def time_of(message: bytes) -> int | None:
    at = b"".join(first_line(message).split(b" ")[2:3])
    return int(at) if at.isdigit() else None


def object_name(message: bytes) -> str | None:
    if message.startswith(b"1 - ") or not message.startswith(VERSION + b" "):
        return None
    return first_line(message).split(b" ")[1].decode(errors="replace")


def decode(seq: int, message: bytes, stored: bytes | None = None) -> e.Record:
    """`stored` is the body, if it was in the object store."""
    line, _, body = message.partition(b"\n")
    try:
        version, _, at, *fields = line.split(b" ")
        if version != VERSION:
            raise ValueError(f"its format is {version[:20]!r}, and this turnlog reads {VERSION!r}")
        if len(fields) == 2:
            return e.Frames(seq, int(at), int(fields[0]), int(fields[1]), stored or body)
        id, writer, _ = fields
        return e.Facts(seq, int(at), writer.decode(), id.decode(), _decode(stored or body))
    except ValueError as error:
        raise Unfoldable(f"Record {seq} cannot be read: {error}") from error
