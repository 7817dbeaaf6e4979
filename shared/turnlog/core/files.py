"""Images and PDFs. Facts and requests name them by their hash, and the bytes are kept once."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from hashlib import sha256

import msgspec

from turnlog.core import events as e
from turnlog.core import jsontext
from turnlog.errors import Invalid, TooLarge

MAX_BYTES = 20 << 20
MAX_COUNT = 20

_SIGNATURES: dict[e.MediaType, bytes] = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "application/pdf": rb"(\xef\xbb\xbf)?\s{0,64}%PDF-",
}
# Our encoder never escapes a slash, so no text that it has encoded can look like this.
_MARK = "file\\/"
_MARKED = re.compile(rb"file\\/([0-9a-f]{64})")


def describe(data: bytes, name: str | None = None) -> e.File:
    """The type is read from the bytes, since a declared one could make a browser run them."""
    called = f"The file {name[:100]!r}" if name else "A file"
    if len(data) > MAX_BYTES:
        raise TooLarge(f"{called} is larger than the limit of {MAX_BYTES} bytes.")
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            name = jsontext.clean_text(name[:255]) if name else None
            return e.File(sha256(data).hexdigest(), media_type, len(data), name)
    raise Invalid(f"{called} is not a PNG, JPEG, GIF, WebP or PDF.")


def named_in(records: Iterable[e.Record]) -> list[str]:
    found: list[e.File] = []
    for fact in (f for record in records if isinstance(record, e.Facts) for f in record.facts):
        if isinstance(fact, e.MessageReceived | e.CallSucceeded):
            found += fact.files
        elif isinstance(fact, e.Forked):
            found += (file for recorded in fact.recorded for file in recorded.files)
    return list(dict.fromkeys(file.id for file in found))


def base64(file: e.File) -> msgspec.Raw:
    """Stands for the file's base64 in a request, until `fill` puts that in."""
    return msgspec.Raw(f'"{_MARK}{file.id}"')


def data_url(file: e.File) -> msgspec.Raw:
    return msgspec.Raw(f'"data:{file.media_type};base64,{_MARK}{file.id}"')


def count(message: str) -> int:
    return message.count(_MARK)


def marked_in(body: bytes) -> set[str]:
    return {id.decode() for id in _MARKED.findall(body)} if _MARK.encode() in body else set()


def fill(body: bytes, contents: Mapping[str, bytes]) -> bytes:
    if not contents:
        return body
    return _MARKED.sub(lambda found: b64encode(contents[found[1].decode()]), body)
