"""Numbers: sums of money, percentages and plain ones."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from turnlog.evidence import rounding
from turnlog.evidence.spelling import LETTER, WORD_END, Key, Kind, Reading

# Whole numbers up to this one are counting words, unless they are money or a percentage.
COUNTING = 20

_DOLLARS = "USD CAD AUD NZD SGD HKD MXN"
_CODES = f"{_DOLLARS} EUR GBP JPY CNY CHF INR SEK NOK DKK PLN CZK BRL ZAR KRW AED"
_CURRENCIES = {
    name: frozenset(codes.split())
    for names, codes in {
        **{code.lower(): code for code in _CODES.split()},
        "$ dollar dollars": f"{_DOLLARS} BRL",
        "€ euro euros": "EUR",
        "£": "GBP",
        "¥ yen": "JPY CNY",
        "₹ rupees": "INR",
        "₩": "KRW",
        "francs": "CHF",
        "kr": "SEK NOK DKK",
    }.items()
    for name in names.split()
}
_SIGN = "[$€£¥₹₩]"
_WORD = f"(?ai:{'|'.join(name for name in _CURRENCIES if name.isalpha())})(?![{LETTER}])"
_CURRENCY = re.compile(rf"{_SIGN}|(?<![{LETTER}]){_WORD}")
_SCALES = {"k": 3, "thousand": 3, "m": 6, "million": 6, "b": 9, "bn": 9, "billion": 9}

PATTERN = rf"""
    (?P<minus>(?<![\w%)-])-)?
    (?P<before>(?:[A-Z]{{1,2}})?{_SIGN}[ ]?
      | (?=[A-Za-z]{{3}}[ ]?-?\d)(?ai:{_CODES.replace(" ", "|")})[ ]?)?
    (?P<minus2>(?(before)-|(?!)))?
    (?P<digits>
        [1-9]\d{{0,2}}(?:
            (?:,\d{{2,3}}){{0,6}},\d{{3}}(?:\.\d{{1,20}})?
          | (?:\.\d{{3}}){{1,6}}(?:,\d{{1,20}})?(?!\.\d)
          | (?:[ ']\d{{3}}){{1,6}}(?:[.,]\d{{1,20}})?)(?!\d)
      | \d{{1,30}}+(?:\.\d{{1,20}}+|(?<![\d],\d)(?<!\d,\d\d),\d{{1,4}}+(?![.,/-]\d))?+
      | (?<![.)])\.\d{{1,20}}+)
    (?!\d|\.\d)
    (?:[ ]?(?P<percent>%|(?ai:per[ ]?cent)\b)
      | (?(before)(?!)|[ ]?(?P<cents>¢|(?ai:cents?|pence)\b))
      | (?:(?P<scale>[ ](?ai:thousand|million|billion|bn)|[kK]|bn|(?(before)[mMbB]|M)){WORD_END})?
        (?:[ ]?(?P<after>(?(before)(?<=[ ]){_WORD}|(?:{_SIGN}|{_WORD})(?![ ]?\d(?<![ ]\d)))))?)
    (?(before)|(?(percent)|(?(after)|(?(cents)|
        (?=[a-z]{{1,5}}\b(?!-\w*\d)|(?<=\.\d)/(?:5|10)\b|
          [KMGT]i?B\b|{WORD_END}(?!_[{LETTER}\d]|[-/]\d|-[A-Z]|-[a-z]*\d))))))
"""
_DECIMALS = re.compile(r"[.,](\d\d?)\Z")
_ORDINAL = re.compile(r"(?:st|nd|rd|th)\b")
_LIST_NUMBER = re.compile(r"(?:^|\n)[ \t>#(|-]*\Z")
# A citation's mark, and figures of speech.
_CITED = re.compile(r"\[\^?\d{1,3}\]")
_IDIOM = re.compile(r"100 ?% (?:sure|certain|confident|right|clear)|40[13] ?\(?[kb]\b|\d+-bit")
_LABEL = re.compile(rf"(?<![{LETTER}])([{LETTER}]+)(\.? ?[#:]? ?)\Z|#\Z")
_NAMING = re.compile(
    "invoice|order|ticket|case|account|booking|ref|reference|number|no|nr|id|code|rechnung", re.I
)


def currencies(text: str) -> frozenset[str]:
    """The codes that the text's signs and words can stand for."""
    names = {name.lower() for name in _CURRENCY.findall(text)}
    return frozenset().union(*(_CURRENCIES[name] for name in names))


def number_keys(value: float) -> Iterator[Key]:
    yield "number", value if isinstance(value, int) else round(value, 9)
    yield from rounding.keys(value)
    if isinstance(value, int) and 1990_01_01 <= value <= 2099_12_31:
        year, month, day_of_month = value // 10_000, value // 100 % 100, value % 100
        yield "compact date", (year, month, day_of_month)
        yield "compact date", (None, month, day_of_month)
    seconds = value / 1000 if 1e12 <= value < 4e12 else value
    if 1e9 <= seconds < 4e9:
        day = datetime.fromtimestamp(seconds, UTC)
        yield "unix time", (day.year, day.month, day.day)
        yield "unix time", (None, day.month, day.day)


@dataclass(slots=True)
class Amount:
    start: int
    end: int
    value: float
    # "number", "money" or "percent".
    sort: str = "number"
    # What 1.840 is to those who write decimal commas.
    other: float | None = None
    # The digits of a number that has nothing else, and so may name something.
    bare: str | None = None
    # The word before such a number, and whether that makes it a name: "order 7", "#7".
    label: str = ""
    named: bool = False
    numbering: bool = False
    checked: bool = True
    # The decimal places that it was written to, if it may be a rounded figure.
    places: int | None = None
    hedged: bool = False

    @property
    def kind(self) -> Kind:
        return "identifier" if self.named else "amount"

    def keys(self) -> Iterator[Key]:
        if self.numbering:
            return
        if self.sort == "number":
            yield from number_keys(self.value)
        else:
            yield self.sort, self.value
            yield from rounding.keys(self.value)
        if self.other is not None:
            yield "grouped", self.other
        if self.bare:
            yield "identifier", self.label.lower() + self.bare
            if len(self.bare) > 7:
                yield "ending", self.bare[-4:]

    def readings(self) -> list[Reading]:
        value, bare = self.value, self.bare
        if self.numbering or not self.checked or (bare and not self.named and value <= COUNTING):
            return []
        if self.named:
            found = [
                ("number", value),
                ("id", value),
                ("identifier", f"{self.label.lower()}{bare}"),
            ]
            # In "REF 2291" the letters are part of the name, so INV-2291 is another thing.
            prefix = self.label.isupper() and self.label != "ID"
            return [Reading(key) for key in (found if prefix else [*found, ("serial", value)])]
        sorts = ("number", "money", "percent") if self.sort == "number" else ("number", self.sort)
        readings = [Reading((sort, value)) for sort in sorts]
        readings.append(Reading(("grouped", value), "the source's dot is read as thousands"))
        if self.other is not None:
            readings += [Reading((sort, self.other), f"read as {self.other}") for sort in sorts]
        if value > 0:
            readings += [Reading((sort, -value), "the source has it as negative") for sort in sorts]
        if self.sort == "percent":
            share = round(value / 100, 9)
            readings.append(Reading(("number", share), f"the source has {share}"))
        else:
            readings.append(Reading(("cents", round(value * 100, 6)), "the source has it in cents"))
        if bare:
            readings += map(Reading, [("year", value), ("identifier", bare), ("id", value)])
            readings.append(Reading(("identifier", self.label.lower() + bare)))
            if value >= 1000:
                readings.append(Reading(("serial", value), "the source has it as part of an id"))
        if self.places is not None:
            readings += rounding.readings(value, self.places, hedged=self.hedged)
            if self.sort == "percent":
                readings += rounding.readings(share, self.places + 2, hedged=self.hedged)
        return readings


def _value(digits: str, power: int) -> float:
    digits = digits.replace(" ", "").replace("'", "")
    point = max(digits.rfind("."), digits.rfind(","))
    if point < 0:
        return int(digits + "0" * power)
    whole, mark, fraction = digits[:point], digits[point], digits[point + 1 :]
    grouping = mark == "," and len(fraction) == 3 and len(whole) <= 3 and whole != "0"
    if mark in whole or grouping:
        whole, fraction = whole + fraction, ""
    return round(float(f"0{whole.replace(',', '').replace('.', '')}.{fraction}e{power}"), 9)


def read(found: re.Match[str]) -> list[Amount]:
    start, end = found.span()
    text, digits = found.string, found["digits"]
    if _ORDINAL.match(text, end):
        return []
    power = _SCALES[found["scale"].strip().lower()] if found["scale"] else 0
    sign = -1 if found["minus"] or found["minus2"] else 1
    amount = Amount(start, end, sign * _value(digits, power))
    cited = any(_CITED.match(text, max(start - back, 0), end + 1) for back in (1, 2))
    amount.checked = not (cited or _IDIOM.match(text, start))
    if found["cents"]:
        amount.sort, amount.value = "money", round(amount.value / 100, 9)
    elif found["before"] or found["after"]:
        amount.sort = "money"
    elif found["percent"]:
        amount.sort = "percent"
    elif end - start == len(digits) and digits.isdecimal():
        _name(amount, digits, text)
    decimals = len(f"{_value(digits, 0) % 1:.9f}".rstrip("0")) - 2
    if written := _DECIMALS.search(digits):
        decimals = max(decimals, len(written[1]))
    amount.hedged = rounding.is_hedged(text, start)
    # $1,841 for 1840.50 is another sum, unless the answer says that it rounds.
    if amount.hedged or power or decimals > 1 or amount.sort != "money":
        amount.places = decimals - power
    dotted = digits[-4:-3] == "." and 4 < len(digits) < 8 and digits[0] != "0"
    if dotted and not power and found["before"] not in ("$", "£"):
        amount.other = sign * int(digits.replace(".", ""))
    return [amount]


def _name(amount: Amount, digits: str, text: str) -> None:
    """Look at what stands around a bare number."""
    start, end = amount.start, amount.end
    amount.bare = digits
    near = max(start - 16, 0)
    if len(digits) < 4 and text[end : end + 2] in (". ", ") "):
        amount.numbering = bool(_LIST_NUMBER.search(text, near, start))
    if label := _LABEL.search(text, near, start):
        word, gap = label[1] or "", label[2] or ""
        prefix = word.isupper() and 1 < len(word) < 6 and gap == " " and len(digits) > 2
        hashed = label[0].endswith("#") and amount.value > COUNTING
        naming = bool(_NAMING.fullmatch(word)) and ("." not in gap or len(word) < 4)
        counts = amount.value <= COUNTING and "#" not in gap and text[end : end + 1] == " "
        amount.checked &= word.lower() != "step"
        amount.label, amount.named = word, prefix or hashed or (naming and not counts)
        if prefix:
            amount.start = label.start()
