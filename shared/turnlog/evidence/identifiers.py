"""Identifiers, e-mail addresses and URLs. Each is matched whole, never as part of a longer one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from turnlog.evidence.spelling import LETTER, WORD_END, Key, Kind, Reading

_PART = rf"[{LETTER}\d]"
_PATH = r"""(?:[^\s<>"()\[\]|,]|,(?=\w)|\([^\s()]{0,200}\))*+"""

ADDRESS = rf"""
    (?=[\w+-]{{1,64}}+[.@:])(?:
        (?P<email>\w[\w.+'-]{{0,63}}+@[\w-]{{1,63}}+(?:\.[\w-]{{1,63}}+){{1,8}})
      | (?:(?ai:https?)://|(?ai:www)\.|(?=(?:[a-z\d-]{{1,63}}+\.){{1,4}}(?:com|org|net|io)\b))
        [\w.-]++(?::\d+)?(?:[/?\#]{_PATH})?)
"""
# Written in groups, with spaces that mean nothing: telephone, card and bank account numbers.
GROUPED = rf"""
    (?:\+\d{{1,3}}(?:[ .-]?(?:\(\d{{1,4}}\)|\d{{1,4}})){{2,5}}(?<=[\d ().-]{{8}})(?<!\.\d\d)
      | \(\d{{3}}\)[ ]?\d{{3}}[ -]\d{{4}}
      | [A-Z]{{2}}\d\d(?:[ ][A-Z\d]{{4}})(?:[ ]\d{{4}}){{2,6}}(?:[ ]\d{{1,3}})?
      | \d{{4}}(?:[ ]\d{{4}}){{3}}
      | 0\d{{1,4}}(?:[ ]\d{{3,8}}){{1,3}}
      | 0\d++(?![-.,/_]\d|[-_][{LETTER}])
    ){WORD_END}
"""
PATTERN = rf"""
    (?=(?:[{LETTER}]{{1,40}}+[-_/]){{0,6}}[{LETTER}]{{0,40}}+\d)(?![{LETTER}]++/[{LETTER}])
    {_PART}++(?:(?:[-_]|/(?=\d)|(?<=\d)\.(?=\d)){_PART}++)*+
"""
_SEPARATOR = re.compile(r"[-_/](?:(?<!\d.)|(?!\d))")
_SERIAL = re.compile(r"\D+(\d{1,30})")
_NOT_PART = re.compile(r"[\W_]")
_URL = re.compile(r"(?i:https?://)?(?i:www\.)?([^/?#]*)(.*)")
# Words and not names: B2B, Q1, 24/7, mid-2026, 2-for-1.
_WORDS = re.compile(
    r"(?=\D*\d\D*\Z)\w{2,3}|\d\d?/\d\d?|(?i:pre|post|mid|top|under|over|early|late|for|in|to)-\d+"
    r"|\d\d?x\d\d?"
)
_SUFFIX = re.compile(r"(?<=\d)-[a-z]{4,}\Z")


@dataclass(slots=True)
class Identifier:
    start: int
    end: int
    kind: Kind
    name: str
    checked: bool = True

    @property
    def serial(self) -> int | None:
        """The 2291 of INV-2291, by which people call it too."""
        found = _SERIAL.fullmatch(self.name)
        return int(found[1]) if found and self.kind == "identifier" else None

    def keys(self) -> Iterator[Key]:
        yield self.kind, self.name
        if self.kind == "url":
            yield "url", re.split("[/?#]", self.name, maxsplit=1)[0]
        elif self.kind == "email":
            yield "url", self.name.partition("@")[2]
        elif (serial := self.serial) is not None:
            yield "serial", serial
        elif self.name[0].isdecimal():
            yield "identifier", self.name.replace("-", "")

    def readings(self) -> list[Reading]:
        names = [self.name]
        if self.name.count("-") > 1 and (digits := self.name.replace("-", "")).isdecimal():
            names.append(digits)
        return [Reading((self.kind, name)) for name in names if self.checked]


def read_address(found: re.Match[str]) -> list[Identifier]:
    text = found[0].rstrip(".:;!?'")
    start, end = found.start(), found.start() + len(text)
    if found["email"]:
        return [Identifier(start, end, "email", text.lower())]
    parts = _URL.fullmatch(text)
    assert parts
    return [Identifier(start, end, "url", parts[1].lower() + parts[2].rstrip("/"))]


def read_grouped(found: re.Match[str]) -> list[Identifier]:
    name = _NOT_PART.sub("", found[0]).lower()
    return [Identifier(*found.span(), "identifier", name, checked=len(name) > 2)]


def read(found: re.Match[str]) -> list[Identifier]:
    text, start = found[0], found.start()
    if text[0].isupper():
        text = _SUFFIX.sub("", text)
    # Between digits a separator matters: A-1-23 is not A-12-3.
    name = _SEPARATOR.sub("", text).replace("_", "-").replace("/", "-").lower()
    checked = len(text) > 12 or not _WORDS.fullmatch(text)
    return [Identifier(start, start + len(text), "identifier", name, checked)]
