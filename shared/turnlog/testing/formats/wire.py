"""What the server needs from a wire format."""

import json
import secrets
from abc import ABC, abstractmethod
from typing import ClassVar

from turnlog.testing import signatures
from turnlog.testing.formats.history import History, Json
from turnlog.testing.request import FormatName, Request
from turnlog.testing.script import Call, ErrorFrame, HttpError, Reply
from turnlog.testing.steps import Delta, Open, Step, Streamed


class Wire(ABC):
    """An instance writes the frames of one response."""

    name: ClassVar[FormatName]
    path: ClassVar[str]
    ping: ClassVar[bytes] = b": ping\n\n"
    can_pause: ClassVar[bool] = False

    def __init__(self, request: Request, reply: Reply, steps: list[Step]) -> None:
        self.request = request
        self.stop = reply.stop
        self.id = secrets.token_hex(8)
        self.blocks = [step.of for step in steps if isinstance(step, Open)]
        self.has_calls = any(isinstance(streamed.block, Call) for streamed in self.blocks)
        given = reply.input_tokens
        self.input_tokens = len(request.raw) // 4 if given is None else given
        given = reply.output_tokens
        self.output_tokens = sum(isinstance(s, Delta) for s in steps) if given is None else given

    @staticmethod
    @abstractmethod
    def read(history: History, body: Json) -> None:
        """Take a request body through the format's rules."""

    @staticmethod
    def error(error: HttpError | ErrorFrame) -> Json:
        """The body of an error, in the shape that both of OpenAI's formats use."""
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        if error.status == 429:
            kind = "rate_limit_error"
        codes = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}
        code = error.code or codes.get(error.status)
        return {"error": {"message": error.message, "type": kind, "param": None, "code": code}}

    @abstractmethod
    def start(self) -> bytes: ...

    @abstractmethod
    def open(self, streamed: Streamed) -> bytes: ...

    @abstractmethod
    def delta(self, streamed: Streamed, text: str) -> bytes: ...

    @abstractmethod
    def close(self, streamed: Streamed) -> bytes: ...

    @abstractmethod
    def finish(self) -> bytes: ...

    @abstractmethod
    def fail(self, error: ErrorFrame) -> bytes: ...

    def signature(self, streamed: Streamed) -> str:
        return signatures.sign(self.request.model, self.id, streamed.index, streamed.text)

    def make_id(self, prefix: str, streamed: Streamed) -> str:
        return f"{prefix}_{self.id}{streamed.index}"


def frame(data: Json, *, named: bool = True) -> bytes:
    # The standard encoder writes NUL and lone surrogates as escapes.
    event = f"event: {data['type']}\n" if named else ""
    return f"{event}data: {json.dumps(data, separators=(',', ':'))}\n\n".encode()
