"""A stream that is written line by line, with colour and a passing line if it is a terminal."""

import os
import shutil
from typing import Literal, TextIO

Style = Literal["bold", "dim", "cyan", "yellow", "red"]
_CODES: dict[Style, int] = {"bold": 1, "dim": 2, "cyan": 36, "yellow": 33, "red": 31}


class Terminal:
    """Its callers make their text safe."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._live = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._colour = self._live and not os.environ.get("NO_COLOR")
        self._fresh, self._passing = True, False

    def write(self, text: str, style: Style | None = None, margin: str = "") -> None:
        """`margin` starts each line."""
        if not text:
            return
        self.clear()
        if margin:
            text = margin * self._fresh + text[:-1].replace("\n", f"\n{margin}") + text[-1]
        self._fresh = text.endswith("\n")
        self._stream.write(self._styled(text, style))

    def end_line(self) -> None:
        if not self._fresh:
            self.write("\n")

    def line(self, text: str, style: Style | None = None) -> None:
        self.end_line()
        self.write(f"{text}\n", style)

    def passing(self, text: str) -> None:
        """Show a line until the next write. A pipe does not get it."""
        if self._live and self._fresh:
            from rich.cells import set_cell_size

            self.clear()
            # A line that wraps could not be erased.
            fitted = set_cell_size(text, shutil.get_terminal_size().columns - 1).rstrip()
            self._stream.write(self._styled(fitted, "dim"))
            self._passing = True

    def clear(self) -> None:
        if self._passing:
            self._stream.write("\r\x1b[K")
            self._passing = False

    def flush(self) -> None:
        self._stream.flush()

    def _styled(self, text: str, style: Style | None) -> str:
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if style and self._colour else text
