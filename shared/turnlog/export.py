"""A conversation as a JSON Lines file: a heading, a line for each record and file, and an end.

Each record's line has its number `n` and a checksum, so that damage is found and named by line.
"""

import base64
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from typing import Annotated, NamedTuple
from zlib import crc32

import msgspec
from msgspec import Meta, Struct

from turnlog.core import copies, files, frames, jsontext
from turnlog.core import events as e
from turnlog.core.address import Address
from turnlog.core.conversation import Unfoldable
from turnlog.core.fold import Fold
from turnlog.errors import Invalid, Refusal
from turnlog.providers import open_reader

VERSION = 1
MEDIA_TYPE = "application/jsonl"
_MAX_COUNT = 2**45

# These go into a record's first line, between spaces.
_Word = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,64}\Z")]
_Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
_Seq = Annotated[int, Meta(ge=1, le=2**63 - 2)]
_Time = Annotated[int, Meta(ge=0, le=2**45)]


class _Version(Struct):
    turnlog_export: int


class _Heading(_Version):
    tenant: str
    conversation: str


class _Line(Struct, tag_field="type", omit_defaults=True, forbid_unknown_fields=True):
    n: int


class _Facts(_Line, tag="facts"):
    seq: _Seq
    at: _Time
    writer: _Word
    id: _Word
    facts: Annotated[tuple[e.Fact, ...], Meta(min_length=1)]
    check: int | None = None


class _Frames(_Line, tag="frames"):
    seq: _Seq
    at: _Time
    turn: _Count
    first: _Count
    frames: tuple[str, ...] = ()
    # In place of `frames`, for bytes that are not UTF-8.
    base64: str = ""
    check: int | None = None


class _File(_Line, tag="file"):
    id: str
    base64: bytes


class _End(_Line, tag="end"):
    pass


class Export(NamedTuple):
    address: Address
    records: list[e.Record]
    # The files' bytes, by their ids.
    contents: dict[str, bytes]
    # The conversation at the file's end, as an import would hold it.
    fold: Fold


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Facts | _Frames | _File | _End).decode


def _content(record: e.Record) -> bytes:
    """All of a record that stays the same in another log."""
    if isinstance(record, e.Frames):
        return b"%d %d %d %b" % (record.at, record.turn, record.first, record.data)
    return _encode((record.at, record.writer, record.id, record.facts))


def digest(records: Iterable[e.Record]) -> str:
    whole = sha256()
    for record in records:
        whole.update(_content(record))
    return whole.hexdigest()[:32]


def _line(n: int, record: e.Record) -> _Line:
    check = crc32(_content(record))
    if isinstance(record, e.Facts):
        return _Facts(n, record.seq, record.at, record.writer, record.id, record.facts, check)
    line = _Frames(n, record.seq, record.at, record.turn, record.first, check=check)
    try:
        line.frames = tuple(frame.decode() for frame in frames.split(record.data))
    except UnicodeError:
        line.base64 = base64.b64encode(record.data).decode()
    return line


def write(
    address: Address, records: list[e.Record], contents: Mapping[str, bytes]
) -> Iterator[bytes]:
    kept = copies.content(records)
    yield _encode(_Heading(VERSION, address.tenant, address.conversation)) + b"\n"
    for n, record in enumerate(kept, 1):
        yield _encode(_line(n, record)) + b"\n"
    for n, (id, data) in enumerate(contents.items(), len(kept) + 1):
        yield _encode(_File(n, id, data)) + b"\n"
    yield _encode(_End(len(kept) + len(contents) + 1)) + b"\n"


def is_export(data: bytes) -> bool:
    return b'"turnlog_export"' in data[:4096].removeprefix(BOM_UTF8).lstrip().partition(b"\n")[0]


def read(data: bytes) -> Export:
    """The whole file, or Invalid with the line and the cause."""
    if not is_export(data):
        raise Invalid("Line 1: this is not a file that `turnlog export` wrote.")
    lines = enumerate(data.removeprefix(BOM_UTF8).splitlines(), 1)
    (number, heading), *rest = ((number, line) for number, line in lines if line.strip())
    records: list[e.Record] = []
    contents: dict[str, bytes] = {}
    fold, ended = Fold(open_reader), False
    # Folded as a copy, so that what passes here is what the log's readers will fold.
    fold.conversation.head.copying = "import"
    try:
        address = _address(heading)
        for n, (number, text) in enumerate(rest, 1):  # noqa: B007 (the error names it)
            if ended:
                raise ValueError("the file goes on after its end")
            line = _decode(text)
            if line.n != n:
                raise ValueError(f"record {n} is missing: this one is {line.n}")
            ended = isinstance(line, _End)
            if isinstance(line, _File):
                contents[line.id] = line.base64
                if files.describe(line.base64).id != line.id:
                    raise ValueError("the attached file does not match its id")
            elif not isinstance(line, _End):
                records.append(record := _record(line, records[-1].seq if records else 0))
                for fact in record.facts if isinstance(record, e.Facts) else ():
                    _check_storable(fact)
                fold.apply(record)
        if not ended:
            raise ValueError("the file is cut off after this line")
        if absent := set(files.named_in(records)) - contents.keys():
            raise ValueError(f"the attached file {min(absent)} is missing")
        if not fold.conversation.turns:
            raise ValueError("the file holds no message")
    except (ValueError, RecursionError, Refusal, Unfoldable) as error:
        cut = "truncated" in str(error) and rest and number == rest[-1][0]
        cause = "the file is cut off in this line" if cut else str(error).rstrip(".")
        raise Invalid(f"Line {number}: {jsontext.clean_text(cause[:300])}.") from None
    fold.conversation.head.copying = None
    return Export(address, records, contents, fold)


def _check_storable(fact: e.Fact) -> None:
    """What no service would write, and Postgres would refuse once the import is in the log."""
    names: tuple[str | None, ...] = ()
    counts: tuple[int | None, ...] = ()
    match fact:
        case e.MessageReceived():
            names = fact.agent, fact.traceparent
        case e.TurnStarted():
            names = (fact.model,)
        case e.TurnEnded(usage=e.Usage() as usage):
            counts = msgspec.structs.astuple(usage)
        case e.CallSucceeded() | e.CallFailed() | e.CallCancelled():
            counts = (fact.ms,)
    if any("\0" in name for name in names if name):
        raise ValueError("the name of an agent, a model or a trace holds a NUL")
    if any(abs(count) > _MAX_COUNT for count in counts if count):
        raise ValueError(f"a count of tokens or milliseconds is over {_MAX_COUNT}")


def _address(heading: bytes) -> Address:
    version = msgspec.json.decode(heading, type=_Version).turnlog_export
    if version != VERSION:
        raise ValueError(f"its format is {version}, and this turnlog reads {VERSION}. Upgrade it")
    found = msgspec.json.decode(heading, type=_Heading)
    return Address(found.tenant, found.conversation)


def _record(line: _Facts | _Frames, after: int) -> e.Record:
    record: e.Record
    if isinstance(line, _Facts):
        if any(isinstance(fact, e.CopyStarted | e.CopyEnded) for fact in line.facts):
            raise ValueError("an export holds no `copy_started` or `copy_ended`")
        record = e.Facts(line.seq, line.at, line.writer, line.id, line.facts)
    else:
        data = "".join(line.frames).encode() or base64.b64decode(line.base64, validate=True)
        record = e.Frames(line.seq, line.at, line.turn, line.first, data)
    if line.check not in (None, crc32(_content(record))):
        raise ValueError("it does not match its checksum. If you edited it, remove its `check`")
    if record.seq <= after:
        raise ValueError(f"its `seq` is not past the previous one, {after}")
    return record
