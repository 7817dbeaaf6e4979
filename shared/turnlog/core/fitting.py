"""Making a request fit the model's context: long results are shortened, and old runs left out.

A cut goes well below the limit and then stays as it is, so that the requests between two cuts
share their start. That keeps the provider's cache warm and the stored differences small.
"""

from bisect import bisect_left
from collections.abc import Callable

from msgspec.structs import replace

from turnlog.core import files
from turnlog.core.conversation import Conversation
from turnlog.core.events import Cut
from turnlog.core.items import Turn
from turnlog.core.request import Request

# Sizes are in characters. A file counts as about what an image costs.
_FILE_SIZE = 6_000
_CHARACTERS_PER_TOKEN = 4
_NEAR, _WELL_BELOW = 0.85, 0.7
_SHORTEST_RESULT = 400


def size(request: Request) -> int:
    text = "".join(request.messages)
    return len(request.head) + len(text) + _FILE_SIZE * files.count(text)


def _last_answer(c: Conversation) -> Turn | None:
    """The attempts at a message that was too long say nothing about what fits without it."""
    answers = (turn for turn in reversed(c.turns) if turn.format)
    return next((t for t in answers if t.blame != "size" or c.active is c.runs[t.run]), None)


def _room(last: Turn | None, sent: Request, window: int | None) -> float | None:
    if last and last.blame == "size":
        return size(sent) * _NEAR
    if window is None:
        return None
    counted = last and last.usage and last.usage.input_tokens
    return window * _NEAR * (size(sent) / counted if counted else _CHARACTERS_PER_TOKEN)


def fit(
    c: Conversation,
    build: Callable[[Cut], Request],
    sent: Request,
    model: str,
    window: int | None,
) -> tuple[Request, Cut] | None:
    """`sent` is the last request. None if that was too long, and nothing more can be left out."""
    last = _last_answer(c)
    last = last if last and last.model == model else None
    cut = (last and last.cut) or Cut()
    if cut.first_turn and c.turns[cut.first_turn].status == "superseded":
        cut = Cut()
    if last and any(turn.format for turn in c.turns[last.turn + 1 :]):
        last = None  # `sent` is another turn's.
    request, room = build(cut), _room(last, sent, window)
    if room is None or size(request) <= room:
        return request, cut
    cut = Cut(cut.first_turn, max(int(room / 4), _SHORTEST_RESULT), len(c.turns))
    later = c.turns[cut.first_turn :]
    starts = [turn.turn for turn in later if turn.role == "user" and turn.status == "complete"]

    starts = starts or [cut.first_turn]

    def fits(start: int) -> bool:
        return size(build(replace(cut, first_turn=start))) <= room * _WELL_BELOW

    cut = replace(cut, first_turn=starts[bisect_left(starts[:-1], True, key=fits)])
    while size(request := build(cut)) > room and cut.result_size > _SHORTEST_RESULT:
        cut = replace(cut, result_size=max(cut.result_size // 2, _SHORTEST_RESULT))
    refused = last is not None and last.blame == "size"
    return None if refused and size(request) >= size(sent) else (request, cut)
