"""What a script is made of. Parts hold no state, so one reply can answer many requests."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, get_args

from turnlog.errors import TurnlogError

Stop = Literal["end", "length", "refusal", "pause"]


@dataclass(frozen=True)
class Sleep:
    seconds: float


@dataclass(frozen=True)
class Wait:
    """Hold the stream until the event is set."""

    event: asyncio.Event


@dataclass(frozen=True)
class Raw:
    """Exact bytes. A reply that has these and no blocks sends no frames of its own."""

    data: bytes


@dataclass(frozen=True)
class Cut:
    """Drop the connection."""


@dataclass(frozen=True)
class Stall:
    """Go silent until the client hangs up, with a ping every `pings` seconds if given."""

    pings: float | None = None


@dataclass(frozen=True)
class ErrorFrame:
    """End the stream, under HTTP 200, with the kind of error that `status` stands for."""

    status: int = 529
    message: str = "The scripted provider failed in mid-stream."
    _: KW_ONLY
    code: str | None = None


Control = Sleep | Wait | Raw | Cut | Stall | ErrorFrame
Content = str | Sequence[str | Control]


@dataclass(frozen=True)
class Text:
    """A string goes out word by word, a list as given, `pace` seconds between fragments."""

    content: Content
    _: KW_ONLY
    pace: float = 0


@dataclass(frozen=True)
class Thinking:
    """Signed thinking. Redacted thinking has an opaque payload and shows no text."""

    content: Content = ""
    _: KW_ONLY
    redacted: bool = False
    pace: float = 0


@dataclass(frozen=True)
class Call:
    """A tool call. `args` is a dict, or their exact text, whole or in fragments."""

    name: str
    args: Mapping[str, Any] | Content = field(default_factory=dict)
    _: KW_ONLY
    id: str | None = None
    pace: float = 0


Block = Text | Thinking | Call


class Interleave:
    """Blocks that are open at once. `order` and `close` name them by their position here.

    Each entry of `order` sends a block's next fragment, and the first also announces the block.
    The fragments left over take turns. Then the blocks close: those in `close` first.
    """

    def __init__(
        self, *blocks: Block, order: Sequence[int | Control] = (), close: Sequence[int] = ()
    ) -> None:
        for position in (*order, *close):
            if isinstance(position, int) and position not in range(len(blocks)):
                raise TurnlogError(f"Interleave has {len(blocks)} blocks and no block {position}")
        self.blocks = blocks
        self.order = order
        self.close = list(dict.fromkeys([*close, *range(len(blocks))]))


class Reply:
    """One model response. A plain string is a `Text`. Token counts default to estimates."""

    def __init__(
        self,
        *parts: str | Block | Interleave | Control,
        stop: Stop = "end",
        input_tokens: int | None = None,
        output_tokens: int | None = None,
    ) -> None:
        if stop not in get_args(Stop):
            raise TurnlogError(f"stop is one of {', '.join(get_args(Stop))}, not {stop!r}")
        self.parts = [Text(part) if isinstance(part, str) else part for part in parts]
        for part in self.parts:
            if not isinstance(part, Block | Interleave | Control):
                raise TurnlogError(f"{part!r} cannot be a part of a reply")
        self.stop = stop
        self.input_tokens = input_tokens
        self.output_tokens = output_tokens


@dataclass(frozen=True)
class HttpError:
    """An error status in place of a reply. `code` is OpenAI's `error.code`."""

    status: int
    message: str = "The scripted provider answered with an error."
    _: KW_ONLY
    retry_after: float | None = None
    code: str | None = None
