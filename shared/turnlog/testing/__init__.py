"""A scripted model provider, to test agents without a key."""

from turnlog.testing.provider import ScriptedProvider
from turnlog.testing.request import Request, Result
from turnlog.testing.script import (
    Call,
    Cut,
    ErrorFrame,
    HttpError,
    Interleave,
    Raw,
    Reply,
    Sleep,
    Stall,
    Text,
    Thinking,
    Wait,
)

__all__ = [
    "Call",
    "Cut",
    "ErrorFrame",
    "HttpError",
    "Interleave",
    "Raw",
    "Reply",
    "Request",
    "Result",
    "ScriptedProvider",
    "Sleep",
    "Stall",
    "Text",
    "Thinking",
    "Wait",
]
