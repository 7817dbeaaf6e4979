"""What the readers of all formats share: the frame loop, fragments, and how a turn ends.

A frame takes one of two paths. A plain delta for a known block is decoded into a small struct and
joined with its neighbours. Any other frame is decoded whole. Both paths give the same result.
"""

from abc import ABC, abstractmethod
from typing import Any

from msgspec.structs import replace

from turnlog.core.assembly import Assembly, Ending
from turnlog.core.events import Usage
from turnlog.core.items import Block
from turnlog.core.jsontext import clean_text
from turnlog.providers import sse
from turnlog.providers.failures import CUT, GARBLED, classify, failed
from turnlog.providers.values import Garbled, Json, index_of, string

_UNFINISHED = failed(CUT, "The stream ended without a terminal event.")
_HEARTBEATS = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")


class FrameReader(ABC):
    def __init__(self, assembly: Assembly) -> None:
        self.assembly = assembly
        self.stop_reason: str | None = None
        self.usage: Usage | None = None
        # The turn's outcome if no more frames come. Once `over`, frames change no block.
        self.outcome = _UNFINISHED
        self.over = False
        self._last_index = -1
        # The first half of a surrogate pair, until the block's next fragment.
        self._halves: dict[Block, str] = {}
        # For a block that was announced again: its text then, and how much has been repeated.
        self._echoes: dict[Block, tuple[str, int]] = {}

    @abstractmethod
    def delta(self, data: bytes) -> tuple[Block, str] | None:
        """The block and text of a plain delta. For any other data, None or ValueError."""

    @abstractmethod
    def handle(self, kind: str, event: Json) -> None:
        """Apply any event of a turn that is not over. Raises Garbled."""

    def handle_late(self, kind: str, event: Json) -> None:  # noqa: B027
        """Take what still counts from an event after the end."""

    def handle_done(self) -> None:  # noqa: B027
        """The `[DONE]` marker arrived."""

    def read(self, frames: list[bytes]) -> None:
        delta = self.delta
        block: Block | None = None
        texts: list[str] = []
        for offset, frame in enumerate(frames):
            head, _, data = frame.partition(b"data:")
            found = None
            if not self.over and (not head or (head[-1] == 10 and head[0] == 101)):
                # The data is the first line, or follows `event:`.
                try:
                    found = delta(data)
                except (ValueError, RecursionError):
                    found = None
            if found is not None and found[0] is block:
                texts.append(found[1])
                continue
            if block is not None:
                self.add(block, "".join(texts))
            if found is not None:
                block, texts = found[0], [found[1]]
            else:
                block = None
                self.assembly.offset = offset
                self._read_whole(frame)
        if block is not None:
            self.add(block, "".join(texts))

    def read_response(self, response: Json) -> None:
        try:
            self.handle(string(response.get("type")), response)
        except (Garbled, RecursionError) as error:
            self.end(failed(GARBLED, str(error)))

    def _read_whole(self, frame: bytes) -> None:
        name, data = sse.fields(frame)
        if not data or name in _HEARTBEATS:
            return
        try:
            if data == sse.DONE:
                self.handle_done()
                return
            if name == b"error" and not data.startswith(b"{"):
                event = {"error": data.decode(errors="replace")}
            else:
                event = sse.parse(data)
            if isinstance(event, dict):
                kind = string(event.get("type")) or name.decode(errors="replace")
                kind = "error" if name == b"error" or event.get("error") else kind
                (self.handle_late if self.over else self.handle)(kind, event)
        except (Garbled, RecursionError) as error:
            # Half a frame at the very end is a cut connection, and the outcome so far stands.
            if not self.over and frame.endswith((b"\n", b"\r")):
                self.end(failed(GARBLED, str(error)))

    def ending(self) -> Ending:
        return replace(self.outcome, stop_reason=self.stop_reason, usage=self.usage)

    def close(self) -> None:
        self.end(self.outcome)

    def end(self, outcome: Ending) -> None:
        self.outcome, self.over = outcome, True
        self._echoes.clear()
        self.finish_all()

    def fail(self, error: Any) -> None:
        self.end(classify(error))

    def free_index(self, wanted: int | None = None) -> int:
        """The index for a new block: the provider's own if it is free, else the next."""
        if wanted is None or wanted in self.assembly.blocks:
            wanted = index_of(self._last_index + 1)
        self._last_index = max(self._last_index, wanted)
        return wanted

    def add(self, block: Block, text: str) -> None:
        """Add a fragment, which may hold halves of surrogate pairs."""
        if self._halves or not text.isascii():
            text = self._halves.pop(block, "") + text
            if "\ud800" <= text[-1:] <= "\udbff":
                text, self._halves[block] = text[:-1], text[-1]
            text = clean_text(text)
        if self._echoes and block in self._echoes:
            text = self._past_echo(block, text)
        self.assembly.append(block, text)

    def expect_echo(self, block: Block) -> None:
        """The block was announced again, so its fragments may start over, or just go on."""
        if block not in self._echoes and (known := block.read()):
            self._echoes[block] = known, 0

    def _past_echo(self, block: Block, text: str) -> str:
        known, repeated = self._echoes.pop(block)
        rest = len(known) - repeated
        if not known.startswith(text[:rest], repeated):
            return known[:repeated] + text
        if len(text) < rest:
            self._echoes[block] = known, repeated + len(text)
        return text[rest:]

    def finish(self, block: Block) -> None:
        """No more fragments come for the block, so give it those that were held back."""
        known, repeated = self._echoes.pop(block, ("", 0))
        self.assembly.append(block, known[:repeated] + clean_text(self._halves.pop(block, "")))

    def finish_all(self) -> None:
        for block in [*self._halves, *self._echoes]:
            self.finish(block)

    def replace(self, block: Block, text: str) -> None:
        """Take the provider's final text for a block, if it gave one."""
        if text:
            self._halves.pop(block, None)
            self._echoes.pop(block, None)
            self.assembly.replace(block, clean_text(text))
        else:
            self.finish(block)
