"""A model's Markdown as HTML, with no raw HTML, no script and no image.

While a text streams it is rendered in segments of bounded size, so a delta costs one segment and
not the whole. Where the segments end depends on the text alone, never on how it arrived: that is
why a reload in mid-stream gives the same page. The finished text is rendered once, in one piece.
"""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup, escape

# A segment ends at the first paragraph or list item after _ENOUGH, and anywhere after _TOO_MUCH.
_ENOUGH, _TOO_MUCH = 300, 1500
# Past this a finished text stays in segments too: some Markdown takes quadratic time to parse.
_LONGEST_WHOLE = 200_000

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_FENCE = re.compile(r" *(`{3,}(?!.*`)|~{3,})")
_ITEM = re.compile(r"([-*+]|\d{1,9}[.)]) ")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[-|: ]+$")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_SAFE_LINK.match(url))


class _Renderer(RendererHTML):
    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Fetching it would tell its host whatever the model put in the address."""
        words = f"Image not loaded: {tokens[idx].content} ({tokens[idx].attrs['src']})"
        return f'<span class="image">{escape(words)}</span>'

    def link_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        # An empty address passes the parser unchecked, and would lead to the page itself.
        if not (href := escape(tokens[idx].attrs["href"])):
            return "<a>"
        return f'<a href="{href}" title="{href}" target="_blank" rel="noopener noreferrer">'

    def td_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """The content security policy allows no `style` attribute."""
        align = str(tokens[idx].attrs.get("style", "")).removeprefix("text-align:")
        return f'<{tokens[idx].tag} class="{align}">' if align else f"<{tokens[idx].tag}>"

    th_open = td_open


_html = _Parser("js-default", {"breaks": True, "maxNesting": 20}, renderer_cls=_Renderer).render
# The parser compiles its rules on first use, which is not safe from two threads at once.
_html("*a*")


class Growing:
    """A text that is arriving. Its HTML is all that `add` has returned, and then `tail()`."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._size = 0
        self._partial = ""
        self._fence = ""
        # What the next segment must start with to go on with a code block or a table.
        self._reopen = ""

    def add(self, text: str) -> str:
        """The HTML of the segments that `text` completes."""
        text, start, sealed = self._partial + text, 0, []
        while end := _line_end(text, start):
            line, start = text[start:end], end
            if self._ends_before(line):
                sealed.append(_html("".join(self._lines)))
                self._lines, self._size = [self._reopen if line.strip() or self._fence else ""], 0
            self._take(line)
        self._partial = text[start:]
        return "".join(sealed)

    def tail(self) -> str:
        return str(_html("".join(self._lines) + self._partial))

    def _ends_before(self, line: str) -> bool:
        if self._size < _ENOUGH or self._size >= _TOO_MUCH:
            return self._size >= _TOO_MUCH
        if self._fence or line[0].isspace():
            return False
        return self._lines[-1].isspace() or bool(_ITEM.match(line))

    def _take(self, line: str) -> None:
        bare = line.strip()
        if self._fence:
            if bare.startswith(self._fence) and not bare.strip(self._fence[0]):
                self._fence = self._reopen = ""
        elif fence := _FENCE.match(line):
            self._fence, self._reopen = fence[1], fence[1] + "\n"
        elif not bare:
            self._reopen = ""
        elif self._lines and _TABLE_RULE.match(bare):
            self._reopen = self._lines[-1] + line
        self._lines.append(line)
        self._size += len(line)


def _line_end(text: str, start: int) -> int:
    """Where the line at `start` ends, or 0 if it goes on. A long one is broken at a space."""
    limit = start + _TOO_MUCH
    if end := text.find("\n", start, limit) + 1:
        return end
    return (text.rfind(" ", start, limit) + 1 or limit) if len(text) >= limit else 0


def render(text: str, *, streaming: bool = False) -> Markup:
    if not streaming and len(text) <= _LONGEST_WHOLE:
        return Markup(_html(text))
    growing = Growing()
    return Markup(growing.add(text) + growing.tail())
