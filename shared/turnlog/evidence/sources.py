"""What the model had been told so far, and by whom. Nothing that it wrote itself gets in."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from turnlog.core.items import Call, Resolution
from turnlog.evidence.amounts import currencies
from turnlog.evidence.mentions import holdings
from turnlog.evidence.spelling import Key, Reading

USER, INSTRUCTIONS = "user", "instructions"
_LEFT_OUT = "left out of this turn's request, for its length"


class Source:
    def __init__(
        self, name: str, value: Any, stand_in: str | None = None, turn: int | None = None
    ) -> None:
        # The turn with which a request has it or leaves it out.
        self.turn = turn
        # In a fork, `stand_in` is "recorded" or "changed" for a result that no tool gave.
        self.name, self.stand_in = name, stand_in
        self.keys, self._texts = holdings(value)

    @property
    def is_call(self) -> bool:
        return self.name not in (USER, INSTRUCTIONS)

    @cached_property
    def currencies(self) -> frozenset[str]:
        return currencies(self._texts)


class Backing(NamedTuple):
    source: Source
    note: str | None


class Sources:
    def __init__(self) -> None:
        self._results: dict[Key, Source] = {}
        self._messages: dict[Key, Source] = {}
        self._instructions: dict[Key, Source] = {}
        self._instructed = ""
        # The oldest turn that the model was given.
        self.first_turn = 0

    def left_out(self, source: Source) -> bool:
        return source.turn is not None and source.turn < self.first_turn

    def instruct(self, text: str) -> None:
        """Earlier instructions no longer count."""
        if text != self._instructed:
            source = Source(INSTRUCTIONS, text)
            self._instructed, self._instructions = text, dict.fromkeys(source.keys, source)

    def add_message(self, text: str, turn: int) -> None:
        source = Source(USER, text, turn=turn)
        self._messages.update(dict.fromkeys(source.keys, source))

    def add_call(self, call: Call) -> None:
        if approval := call.approval:
            edited = call.args if approval.decision == "edit" else None
            # The model hears the comment on an edit or a rejection, but not on an approval.
            comment = None if approval.decision == "approve" else approval.comment
            self._add_news(call, [edited, comment])
        self._add_outcome(call, call.result, call.error)

    def add_resolution(self, call: Call, resolution: Resolution) -> None:
        self._add_outcome(call, resolution.result, resolution.error or resolution.comment)

    def _add_outcome(self, call: Call, result: Any, error: str | None) -> None:
        if error is not None or reports_error(result):
            self._add_news(call, [result, error])
        elif result is not None:
            source = Source(call.id, result, call.source, call.turn)
            self._results.update(dict.fromkeys(source.keys, source))

    def _add_news(self, call: Call, told: Any) -> None:
        """Leave out what repeats the call: "no invoice INV-2219" does not vouch for that id."""
        own = {value for _, value in holdings([call.name, call.text, call.asked]).keys}
        source = Source(call.id, told, call.source, call.turn)
        self._results.update({key: source for key in source.keys if key[1] not in own})

    def find(self, readings: Sequence[Reading]) -> Backing | None:
        """The latest result that holds it; else a message; else the instructions.

        One that the request left out counts only if there is no other.
        """
        forgotten = None
        for index in (self._results, self._messages, self._instructions):
            for key, note in readings:
                if source := index.get(key):
                    if not self.left_out(source):
                        return Backing(source, note)
                    forgotten = forgotten or Backing(source, _LEFT_OUT)
        return forgotten


def reports_error(result: Any) -> bool:
    """Many tools return their errors instead of raising them."""
    if isinstance(result, str):
        return result[:6].lower() in ("error:", "error ")
    return isinstance(result, dict) and bool(result.get("error"))
