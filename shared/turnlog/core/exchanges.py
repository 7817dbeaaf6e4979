"""A history of messages as a program sends or saves it, in no provider's format."""

import contextlib
from base64 import b64decode
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from turnlog.core import files
from turnlog.core.assembly import Ending, OpenReader
from turnlog.core.conversation import Conversation
from turnlog.core.events import File, Format
from turnlog.core.fold import recall
from turnlog.core.items import Block, Turn
from turnlog.errors import Invalid, Refusal

# Joins the texts of one message, or of neighbouring ones.
BETWEEN = "\n\n"


class Encoded(NamedTuple):
    where: str
    base64: str
    name: str | None

    def decode(self) -> tuple[File, bytes]:
        try:
            data = b64decode(self.base64)
            return files.describe(data, self.name), data
        except (ValueError, Refusal) as error:
            raise Invalid(f"{self.where}: its file cannot be read. {error}") from None


@dataclass
class Content:
    """What a user said, or a tool gave."""

    text: str = ""
    encoded: list[Encoded] = field(default_factory=list)

    @cached_property
    def attached(self) -> dict[File, bytes]:
        """The files that can be shown. The request keeps the others."""
        found: dict[File, bytes] = {}
        for each in self.encoded:
            with contextlib.suppress(Invalid):
                found.update([each.decode()])
        return found


class Result(NamedTuple):
    where: str
    provider_id: str
    content: Content
    is_error: bool


@dataclass
class Answer:
    """A model's message, in the form of a whole response. `position` counts the messages before."""

    where: str
    position: int
    format: Format
    response: dict[str, Any]
    open_reader: OpenReader

    @cached_property
    def read(self) -> tuple[list[Block], Ending]:
        turn = Turn(
            turn=0,
            run=0,
            role="assistant",
            status="streaming",
            started_at=0,
            started_seq=0,
            format=self.format,
        )
        c = Conversation(items=[turn])
        ending = recall(self.open_reader, c, self.response, 0)
        return c.blocks_of(turn), ending


@dataclass
class Exchange:
    """What a model is given after its previous answer, and its answer if the history has one."""

    results: list[Result] = field(default_factory=list)
    said: Content | None = None
    answer: Answer | None = None

    @property
    def contents(self) -> list[Content]:
        return [result.content for result in self.results] + ([self.said] if self.said else [])
