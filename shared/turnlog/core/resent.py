"""What in a history of messages is new to a conversation.

Programs trim, rewrite and repeat their history, so it is matched from its end: all up to the last
answer that the conversation has counts as known.
"""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from turnlog.core.calls import to_answer
from turnlog.core.conversation import Conversation
from turnlog.core.exchanges import BETWEEN, Answer, Content, Exchange
from turnlog.core.items import Block, Turn

# How many earlier messages tell apart answers that read the same.
_CONTEXT = 4
_RECENT = 16


class Unseen(NamedTuple):
    """The last of `exchanges` has no answer yet. The first follows the turn `after`."""

    exchanges: list[Exchange]
    after: int | None = None
    # The request repeats the one that the last turn answered.
    again: bool = False


class _Known(NamedTuple):
    """How many exchanges the conversation has, and the turn that answered the last of them."""

    exchanges: int
    turn: int


def _key(blocks: list[Block]) -> Hashable:
    """What stays of an answer when a program stores it in its own way."""
    if calls := to_answer(blocks):
        return tuple((call.provider_id, call.name) for call in calls)
    return "".join(word for block in blocks if block.kind == "text" for word in block.text.split())


def _says(c: Conversation, turn: Turn, said: Content) -> bool:
    return turn.role == "user" and c.said(turn) == (said.text, tuple(said.attached))


def _is(c: Conversation, turn: Turn, item: Content | Answer) -> bool:
    if isinstance(item, Content):
        return _says(c, turn, item)
    return turn.role == "assistant" and _key(c.blocks_of(turn)) == _key(item.read[0])


def _before(c: Conversation, number: int) -> Iterable[Turn]:
    return (c.turns[n] for n in range(number - 1, -1, -1) if c.turns[n].status != "superseded")


def _last_known(
    c: Conversation, exchanges: list[Exchange], among: list[Turn], least: int
) -> _Known | None:
    """The last of the exchanges from `least` on whose answer is `among` these turns."""
    turns: dict[Hashable, list[int]] = {}
    for turn in reversed(among):
        if turn.role == "assistant" and (key := _key(c.blocks_of(turn))):
            turns.setdefault(key, []).append(turn.turn)
    for count in range(len(exchanges) if turns else 0, max(least, 0), -1):
        answer = exchanges[count - 1].answer
        if answer and (alike := turns.get(_key(answer.read[0]))):
            near = exchanges[max(count - _CONTEXT, 0) : count]
            earlier = [item for each in near for item in (each.said, each.answer) if item][-2::-1]
            scores = [
                sum(_is(c, *pair) for pair in zip(_before(c, n), earlier, strict=False))
                for n in (alike[:_CONTEXT] if len(alike) > 1 else ())
            ]
            return _Known(count, alike[scores.index(max(scores)) if scores else 0])
    return None


def _in_place(c: Conversation, exchanges: list[Exchange], known: _Known) -> _Known:
    """Go on while the messages are the same, though a program has reworded the answers."""
    numbers = range(known.turn + 1, len(c.turns))
    later = (c.turns[n] for n in numbers if c.turns[n].status != "superseded")
    for exchange in exchanges[known.exchanges :]:
        if exchange.said and not ((asked := next(later, None)) and _says(c, asked, exchange.said)):
            break
        turn = next(later, None)
        if not (turn and exchange.answer and turn.role == "assistant" and turn.status != "failed"):
            break
        ours, theirs = _key(c.blocks_of(turn)), _key(exchange.answer.read[0])
        if isinstance(theirs, tuple) and not (isinstance(ours, tuple) and len(ours) == len(theirs)):
            break
        known = _Known(known.exchanges + 1, turn.turn)
    return known


def _known(c: Conversation, exchanges: list[Exchange]) -> _Known | None:
    # Nearly always, the history's last answer is one of the conversation's last.
    found = _last_known(c, exchanges, c.turns[-_RECENT:], len(exchanges) - 2)
    if found := found or _last_known(c, exchanges, c.turns, 0):
        return _in_place(c, exchanges, found)
    first = next((n for n, each in enumerate(exchanges) if each.said and each.answer), None)
    said = None if first is None else exchanges[first].said
    starts = [turn.turn for turn in c.turns if said and _says(c, turn, said)]
    walks = (
        _in_place(c, exchanges, _Known(first or 0, start - 1))
        for start in starts[:1] + starts[-_CONTEXT:]
    )
    return max((walk for walk in walks if walk.exchanges != first), default=None)


def _continued(c: Conversation, first: Exchange, repeated: bool) -> int | None:
    """The turn that a request goes on from, when the provider holds the history."""
    ids = {result.provider_id for result in first.results}
    for turn in reversed(c.turns):
        if ids & {call.provider_id for call in c.calls_of(turn)}:
            return turn.turn
    answers = (t.turn for t in reversed(c.turns) if t.role == "assistant" and t.status != "failed")
    return None if repeated else next(answers, None)


def unseen(
    c: Conversation, exchanges: list[Exchange], *, continues: bool = False, repeated: bool = False
) -> Unseen:
    """`continues` if the provider holds the start, and `repeated` if that is the last request's."""
    known, after = _known(c, exchanges) or (0, None)
    if continues and not known:
        after = _continued(c, exchanges[0], repeated)
    new = exchanges[known:]
    if len(new) > 1 and not new[-1].contents:
        # The request ends with words for the model to go on from, which are no answer.
        new = [*new[:-2], replace(new[-2], answer=None)]
    first, asked = new[0], next((turn for turn in reversed(c.turns) if turn.role == "user"), None)
    if not (asked and c.turns[-1].role == "assistant"):
        return Unseen(new, after)
    before = next(iter(_before(c, len(c.turns) - 1)))
    if first.said is None:
        return Unseen(new, after, again=before.turn == after)
    if after is not None and after > asked.turn:
        return Unseen(new, after)
    if before is asked and _says(c, asked, first.said):
        return Unseen([replace(first, said=None), *new[1:]], after, again=True)
    # A message that got no answer comes again, with the next one behind it.
    text, attached = c.said(asked)
    if before is asked and first.said.text.startswith(text + BETWEEN):
        rest = Content(first.said.text[len(text + BETWEEN) :], first.said.encoded[len(attached) :])
        if c.turns[-1].status in ("failed", "cancelled"):
            new = [replace(first, said=rest), *new[1:]]
    return Unseen(new, after)
