"""Finding the identifiers, amounts and dates in a text or a JSON value, in one pass."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

from turnlog.core import jsontext
from turnlog.evidence import amounts, dates, identifiers
from turnlog.evidence.spelling import LETTER, Key, Mention, Positions, plain

# Times of day are passed over: an answer gives them in the reader's zone, a result in its own.
_TIME = r"\d\d?(?::\d\d){1,2}(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?(?!\d)|\d\d?\.\d\d[ ]?[ap]m\b"
# 10-20 is two amounts, but 2026-0042 and 555-0134 are names.
_RANGE = r"(?P<low>[1-9]\d{0,2}|(?:19|20)\d\d(?=-20\d\d))-(?=[1-9]\d{0,3}(?![\d_]|[-/]\d|-?[A-Z]))"


def _read_range(found: re.Match[str]) -> list[amounts.Amount]:
    return [amounts.Amount(*found.span("low"), int(found["low"]), bare=found["low"])]


# The first to match wins, and takes the text, so no mention is found inside another.
_SORTS: dict[str, tuple[str, Callable[[re.Match[str]], Sequence[Mention]]]] = {
    "address": (identifiers.ADDRESS, identifiers.read_address),
    "date": (dates.PATTERN, dates.read),
    "time": (_TIME, lambda found: ()),
    "ending": (identifiers.ENDING, identifiers.read_ending),
    "prefixed": (identifiers.PREFIXED, identifiers.read),
    "grouped": (identifiers.GROUPED, identifiers.read_grouped),
    "range": (_RANGE, _read_range),
    "amount": (amounts.PATTERN, amounts.read),
    "identifier": (identifiers.PATTERN, identifiers.read),
}
_MENTION = re.compile(
    # Most words are passed over at once, having no digit or address within reach.
    rf"(?<![{LETTER}\d])(?=[\w$€£¥₹₩+(.-])"
    rf"(?![{LETTER}]++[ ,](?!\d|-\d|[ ]\d|the[ ]\d|(?:of|de)[ ]\d))"
    f"(?:{'|'.join(f'(?P<{name}>{pattern})' for name, (pattern, _) in _SORTS.items())})",
    re.VERBOSE,
)
_PROMISING = re.compile(r"[\d@_]|\.\w").search
names_a_thing = re.compile(r"(?:^|_)(?:id|ids|number|no|ref|reference)$|[a-z]Ids?$").search
_IN_CENTS = re.compile(r"(?i:(?<![a-z])(?:cents|minor|pence))|Cents|Minor").search


def _scan(text: str) -> Iterator[Mention]:
    for found in _MENTION.finditer(text):
        yield from _SORTS[str(found.lastgroup)][1](found)


class Claim(NamedTuple):
    """A mention that is worth checking, and where it stands in the text as that was written."""

    mention: Mention
    text: str
    start: int
    end: int


def claims(text: str) -> Iterator[Claim]:
    positions = Positions(text)
    for mention in _scan(plain(text)):
        if mention.readings():
            start, end = positions.span(mention.start, mention.end)
            yield Claim(mention, text[start:end], start, end)


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, str | float]]:
    """The texts and numbers in a JSON value, each with the name of its field."""
    pending = [(name, value)]
    for name, value in pending:
        if isinstance(value, str):
            if value[:1] in ("{", "[") and isinstance(inner := _parsed(value), dict | list):
                pending.append((name, inner))
            else:
                yield name, value
        elif isinstance(value, dict):
            pending += value.items()
            # A mapping may be keyed by what it is about.
            yield "", "\n".join(value)
        elif isinstance(value, list):
            pending += [(name, item) for item in value]
        elif value is not None and not isinstance(value, bool):
            yield name, value


def _parsed(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return jsontext.loads(text)


class Holdings(NamedTuple):
    """All that a source holds."""

    keys: set[Key]
    texts: str


def holdings(value: Any) -> Holdings:
    keys: set[Key] = set()
    texts = []
    fields = dict.fromkeys(leaves(value))
    # As Stripe does: a currency code in lower case, beside sums in cents.
    minor = any(("currency", code) in fields for code in ("usd", "eur", "gbp", "cad", "aud", "chf"))
    for name, leaf in fields:
        if isinstance(leaf, str):
            texts.append(leaf)
        elif isinstance(leaf, int) and names_a_thing(name):
            keys.update([("id", leaf), ("ending", str(leaf)[-4:])])
        else:
            keys.update(amounts.number_keys(leaf))
            if _IN_CENTS(name) or (minor and isinstance(leaf, int)):
                keys.add(("cents", abs(leaf)))
    text = plain("\n".join(filter(_PROMISING, texts)))
    inside = []
    for mention in _scan(text):
        keys.update(mention.keys())
        if isinstance(mention, identifiers.Identifier) and mention.kind == "url":
            inside += re.split("[/?#&=]", unquote(mention.name))[1:]
    # A link to an invoice holds the invoice's id.
    for mention in _scan("\n".join(inside)):
        keys.update(mention.keys())
    return Holdings(keys, "\n".join(texts))
