"""Identifiers, e-mail addresses and URLs. Each is matched whole, never as part of a longer one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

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
# The last digits of a card or an account.
ENDING = r"""
    (?:(?:[xX]{2,12}[ -]?){1,3} | (?<=ending[ ]) | (?<=ending[ ]in[ ]) | (?<=ending[ ]with[ ])
      | (?<=ends[ ]in[ ]) | (?<=[•…]) | (?<=•[ ]))\d{4}(?![\w-]|[.,]\d|[ ]\d{4})
"""
# An id with a prefix need not hold a digit: cus_NffrFeUf.
PREFIXED = r"[a-z]{2,6}_(?=(?:[a-z]*+[A-Z]){3})[A-Za-z]{8,40}+(?![\w-])"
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
    r"|\d\d?x\d\d?|\d\d?h\d\d?(?:m|min)?|[pP](?:50|9[059])"
    r"|(?i:utf-?\d\d?|sha-?(?:1|256|512)|aes-?(?:128|256)|base64|covid-19|ipv[46]|oauth2|html5)"
)
_VERSION = re.compile(r"v(?=\d+\.\d+\.\d)")
_HASH = re.compile(r"[\da-f-]{32,64}")
_PERIOD = re.compile(r"(?:fy|[qh][1-4]-)?((?:19|20)\d\d)(?:[qh][1-4]|w\d\d)?")
_SUFFIX = re.compile(r"(?<=\d)-[a-z]{4,}\Z")


@dataclass(slots=True)
class Identifier:
    start: int
    end: int
    kind: Kind
    name: str
    checked: bool = True
    # A telephone number with its country's code.
    international: bool = False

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
        else:
            yield from self._other_forms()

    def _other_forms(self) -> Iterator[Key]:
        name, joined = self.name, self.name.replace("-", "")
        if (serial := self.serial) is not None:
            yield "serial", serial
        elif name[0].isdecimal():
            yield "identifier", joined
        if len(joined) > 7:
            yield "ending", joined[-4:]
        if self.international:
            yield from (("national", name[code:]) for code in (1, 2, 3))
        elif len(joined) > 8 and joined.isdecimal():
            yield "no country", joined.lstrip("0")
        if _HASH.fullmatch(name):
            yield from (("start", joined[:length]) for length in (7, 8, 10, 12))
        if period := _PERIOD.fullmatch(name):
            yield "year", int(period[1])

    def readings(self) -> list[Reading]:
        if not self.checked:
            return []
        name, joined = self.name, self.name.replace("-", "")
        readings = [Reading((self.kind, name))]
        if name.isdecimal() and len(name) < 30:
            readings.append(Reading(("id", int(name))))
        if name.count("-") > 1 and joined.isdecimal():
            readings.append(Reading((self.kind, joined)))
        if self.international:
            note = "the source has no country code"
            readings += [Reading(("no country", name[code:]), note) for code in (1, 2, 3)]
        elif len(joined) > 8 and joined.isdecimal():
            note = "the source has a country code"
            readings.append(Reading(("national", joined.lstrip("0")), note))
        return [*readings, Reading(("start", name), "the source has a longer id that starts so")]


@dataclass(slots=True)
class Ending:
    kind: ClassVar[Kind] = "identifier"
    start: int
    end: int
    digits: str

    def keys(self) -> list[Key]:
        return [("ending", self.digits), ("identifier", self.digits), ("year", int(self.digits))]

    def readings(self) -> list[Reading]:
        return [Reading(key) for key in (*self.keys(), ("number", int(self.digits)))]


def read_ending(found: re.Match[str]) -> list[Ending]:
    return [Ending(*found.span(), found[0][-4:])]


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
    return [Identifier(*found.span(), "identifier", name, len(name) > 2, found[0][0] == "+")]


def read(found: re.Match[str]) -> list[Identifier]:
    text, start = found[0], found.start()
    if text[0].isupper():
        text = _SUFFIX.sub("", text)
    # Between digits a separator matters: A-1-23 is not A-12-3.
    name = _SEPARATOR.sub("", text).replace("_", "-").replace("/", "-").lower()
    name = name[1:] if _VERSION.match(name) else name
    checked = len(text) > 12 or not _WORDS.fullmatch(text)
    return [Identifier(start, start + len(text), "identifier", name, checked)]
