"""What all mentions share: text without its typography, and the keys by which values meet."""

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterable
from typing import Literal, NamedTuple, Protocol

Kind = Literal["identifier", "email", "url", "amount", "date"]
# A sort of value, and the value. Equal keys mean the same thing, however it was spelt.
Key = tuple[str, Hashable]

# Scripts that put spaces between words. In the others, a number may touch the text around it.
LETTER = "A-Za-zÀ-ÖØ-öø-ɏЀ-ӿ"
WORD_END = rf"(?![{LETTER}\d])"


class Reading(NamedTuple):
    """A key that would back a mention. `note` says what had to be assumed for that."""

    key: Key
    note: str | None = None


class Mention(Protocol):
    start: int
    end: int

    @property
    def kind(self) -> Kind: ...

    def keys(self) -> Iterable[Key]:
        """What a source holds by having this in it."""

    def readings(self) -> list[Reading]:
        """What would back this in an answer. Nothing, if it is not worth checking."""


_SAME = {
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2212\ufe63"), "-"),
    **dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " "),
    **{wide: chr(wide - 0xFEE0) for wide in range(0xFF03, 0xFF5F) if wide != 0xFF0C},
    0x2019: "'",
    0xFFE5: "¥",
}
# Markdown's emphasis and escapes, and invisible characters. 2*3 and a_b keep theirs.
_MARKUP = re.compile(
    r"""[*_`~\\\u00ad\u200b-\u200f\u2060\ufeff](?:
        (?<=[`\u00ad\u200b-\u200f\u2060\ufeff])
      | (?<=\*)(?<![\d*]\*)\**+ | (?<=\*)(?<!\*\*)\**+(?!\d)
      | (?<=_)(?<![\w\\]_)_*+ | (?<=_)(?<!__)_*+(?!\w)
      | (?<=~)~
      | (?<=\\)(?=[-_.$#*+()%]))""",
    re.VERBOSE,
)


def plain(text: str) -> str:
    return _MARKUP.sub("", text if text.isascii() else text.translate(_SAME))


class Positions:
    """Finds a stretch of `plain(text)` in the text itself."""

    def __init__(self, text: str) -> None:
        self._places, self._dropped = [0], [0]
        for found in _MARKUP.finditer(text.translate(_SAME)):
            self._places.append(found.start() - self._dropped[-1])
            self._dropped.append(self._dropped[-1] + len(found[0]))

    def span(self, start: int, end: int) -> tuple[int, int]:
        return self._place(start), self._place(end - 1) + 1

    def _place(self, place: int) -> int:
        return place + self._dropped[bisect_right(self._places, place) - 1]
