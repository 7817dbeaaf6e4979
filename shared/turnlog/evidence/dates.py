"""Dates: whole, without a year or without a day."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from turnlog.evidence.spelling import LETTER, WORD_END, Key, Kind, Reading

# English, then German, French and Spanish.
_NAMES = (
    "january jan januar janvier janv enero",
    "february feb februar février févr febrero",
    "march mar märz mars marzo",
    "april apr avril abril",
    "may mai mayo",
    "june jun juni juin junio",
    "july jul juli juillet julio",
    "august aug août agosto",
    "september sept sep septembre septiembre",
    "october oct oktober okt octobre octubre",
    "november nov novembre noviembre",
    "december dec dezember dez décembre déc diciembre",
)
_MONTHS = {name: month for month, names in enumerate(_NAMES, 1) for name in names.split()}
# "May" is a month, but "may" only before a year.
_NAME = (
    rf"(?=(?i:[adefjmnos][aebcgknopuäé]))(?!may\b(?!,? \d{{4}}| \d\d?\w{{0,2}},? \d{{4}}))"
    rf"(?ai:{'|'.join(_MONTHS)}|F[Éé]VRIER|M[Ää]RZ|AO[Ûû]T|D[Éé]CEMBRE)(?![{LETTER}])"
)
_DAY = r"(?:3[01]|[12]\d|0?[1-9])(?!\d)"
_MONTH = r"(?:1[0-2]|0?[1-9])(?!\d)"
_YEAR = r"(?:19|2[01])\d\d(?!\d)"
_TH = r"(?i:st|nd|rd|th|er)?"
_TO = r"(?: ?- ?| to | and )"
_NO_AMOUNT = r"(?![.:]\d|,\d{2,3}\b|%)"
_CLOCK = r"(?:T\d\d:?\d\d(?::?\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"

PATTERN = rf"""
    (?=\d)(?:
        (?P<y1>{_YEAR})[-/.年](?P<m1>{_MONTH})[-/.月](?P<d1>{_DAY})日?{_CLOCK}{WORD_END}(?!-\d)
      | (?P<a>{_DAY})(?P<mark>[-/.])(?P<b>{_DAY})(?P=mark)
        (?P<y2>{_YEAR}|(?<=/)\d\d|(?<=\d\d.\d\d.)\d\d){WORD_END}(?![-/.]\d)
      | (?P<y3>{_YEAR})-(?P<m3>0[1-9]|1[0-2]){WORD_END}(?!-\d)
      | (?P<m6>0[1-9]|1[0-2])/(?P<y6>{_YEAR})(?![-/]\d)
      | (?:(?P<first4>{_DAY}){_TH}{_TO.replace(" ", "[ ]")})?
        (?P<d4>{_DAY}){_TH}(?:\.?[ ]|-|[ ]of[ ]|[ ]de[ ])?(?P<m4>{_NAME.replace(" ", "[ ]")})
        (?:(?:\.?,?[ ]|-|[ ]de[ ])?(?P<y4>{_YEAR}|(?<=-)\d\d\b){_NO_AMOUNT})?)
  | (?P<m5>{_NAME.replace(" ", "[ ]")})\.?(?:
        [ ](?:the[ ])?(?P<d5>{_DAY}){_TH}{WORD_END}{_NO_AMOUNT}(?:-(?P<last5>{_DAY}){_TH})?
        (?:,?[ ]?(?P<y5>{_YEAR}){_NO_AMOUNT})?
      | ,?[ ](?:of[ ]|de[ ])?(?P<y7>{_YEAR}){_NO_AMOUNT})
"""


@dataclass(slots=True)
class Date:
    kind: ClassVar[Kind] = "date"
    start: int
    end: int
    year: int | None
    month: int
    day: int | None
    # As in 03/04/2026, the day and the month may be the other way round.
    either: bool = False

    def keys(self) -> Iterator[Key]:
        year, month, day = self.year, self.month, self.day
        yield "year", year
        if self.either:
            yield "as written", (year, month, day)
            yield "either way", (year, month, day)
            yield "either way", (year, day, month)
            yield "either way", (None, month, day)
            yield "either way", (None, day, month)
        else:
            yield "date", (year, month, day)
            yield "date", (None, month, day)
            yield "date", (year, month, None)

    def readings(self) -> list[Reading]:
        year, month, day = date = self.year, self.month, self.day
        if not (self.either and day):
            doubt = "the source's date can be read day first or month first"
            return [
                Reading(("date", date)),
                Reading(("either way", date), doubt),
                Reading(("unix time", date), "the source has a Unix time, read in UTC"),
                Reading(("compact date", date), "the source has a number, read as YYYYMMDD"),
            ]
        one, other = _spell(month, day), _spell(day, month)
        return [
            Reading(("as written", date)),
            Reading(("date", date), f"read as {one}, though it could mean {other}"),
            Reading(("date", (year, day, month)), f"read as {other}, though it could mean {one}"),
        ]


def _spell(month: int, day: int) -> str:
    return f"{day} {_NAMES[month - 1].split()[0].title()}"


def _year(text: str | None) -> int | None:
    return None if text is None else int(text) + (2000 if len(text) == 2 else 0)


def read(found: re.Match[str]) -> list[Date]:
    """One date, or the two ends of a range of days."""
    start, end = found.span()
    if found["y1"]:
        return [Date(start, end, int(found["y1"]), int(found["m1"]), int(found["d1"]))]
    if found["a"]:
        day, month = int(found["a"]), int(found["b"])
        if month > 12:
            day, month = month, day
        # With dots, the day comes first wherever they are used.
        either = day <= 12 and day != month and found["mark"] != "."
        return [Date(start, end, _year(found["y2"]), month, day, either)]
    if number := found["m3"] or found["m6"]:
        return [Date(start, end, _year(found["y3"] or found["y6"]), int(number), None)]
    month = _MONTHS[(found["m4"] or found["m5"]).lower()]
    year = _year(found["y4"] or found["y5"] or found["y7"])
    days = [name for name in ("first4", "d4", "d5", "last5") if found[name]]
    if len(days) < 2:
        return [Date(start, end, year, month, int(found[days[0]]) if days else None)]
    first, last = days
    return [
        Date(start, found.end(first), year, month, int(found[first])),
        Date(found.start(last), end, year, month, int(found[last])),
    ]
