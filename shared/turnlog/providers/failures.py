"""What a provider's errors mean: in our words, and whether to try again."""

import re
from typing import Any

from msgspec.structs import replace

from turnlog.core.assembly import Ending
from turnlog.core.events import Blame
from turnlog.errors import TurnlogError
from turnlog.providers import sse
from turnlog.providers.values import (
    Garbled,
    argument_text,
    count,
    mapping,
    mappings,
    plain,
    string,
)

MAX_DETAIL = 2000

CUT = "The connection to the model provider was cut before the answer was complete."
GARBLED = "The model provider sent a response that could not be read."
UNREACHABLE = "The model provider could not be reached."
_QUOTA = "The account with the model provider is out of credit or over its quota."
TOO_LONG = "The conversation is too long for the model."
_REFUSED = "The model provider refused the request."
_FAILED = "The model provider had an error."
_OVERLOADED = "The model provider is overloaded."
_BY_STATUS = {
    401: "The model provider refused the API key.",
    402: _QUOTA,
    403: "The API key is not allowed to make this request to the model provider.",
    404: "The model provider does not know this model, or the base URL is wrong.",
    408: "The model provider timed out.",
    429: "The model provider's rate limit was reached.",
    503: _OVERLOADED,
    504: "The model provider timed out.",
    529: _OVERLOADED,
}
# An error frame comes under HTTP 200, so its type or code stands in for a status. First wins.
_STATUS_BY_WORD = {
    "authentication": 401,
    "api_key": 401,
    "billing": 402,
    "permission": 403,
    "not_found": 404,
    "timeout": 408,
    "too_large": 413,
    "rate_limit": 429,
    "overloaded": 529,
    "invalid": 400,
    "policy": 400,
    "content_filter": 400,
}
_NO_QUOTA = re.compile(r"insufficient_quota|credit balance is too low")
_NO_ROOM = re.compile(
    r"context[_ ](length|window|size|limit)|prompt is too long|input token count|input is too long",
    re.IGNORECASE,
)
_FILES = re.compile(r"image|\bpdf\b|document|\bfile|media.type|multimodal|vision", re.IGNORECASE)
_THINKING = re.compile(
    r"signature|encrypted[_ ]content|redacted_thinking|thinking\W+block|`thinking`"
    r"|\.\d+\.thinking|reasoning\W+item|type\W+reasoning|reasoning_(content|details)|\brs_\w",
    re.IGNORECASE,
)


class ProviderError(TurnlogError):
    """A request that brought no whole response."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending.error)
        self.ending = ending


def failed(error: str, detail: str = "", retryable: bool = True) -> Ending:
    return Ending(
        status="failed", error=error, detail=detail[:MAX_DETAIL] or None, retryable=retryable
    )


def classify(error: Any, status: int | None = None) -> Ending:
    """The ending for a provider's error, which is an object or a text."""
    fields = mapping(error)
    kind = f"{string(fields.get('type'))} {string(fields.get('code'))}".strip()
    message = string(argument_text(plain(fields.get("message") or error)))
    # OpenRouter puts the words of the provider behind it here.
    upstream = string(mapping(fields.get("metadata")).get("raw"))
    said = ": ".join(filter(None, (kind, message, upstream)))[:MAX_DETAIL]
    detail = f"HTTP {status}: {said}" if status else said
    status = status or _implied_status(fields, kind.lower())
    if _NO_QUOTA.search(said):
        return failed(_QUOTA, detail, retryable=False)
    if status == 413 or (status != 429 and _NO_ROOM.search(said)):
        return replace(failed(TOO_LONG, detail, retryable=False), blame="size")
    if "tool_use_failed" in kind:
        # Groq checks the model's call itself. Another sample may well pass.
        return failed("The model wrote a tool call that its provider refused.", detail)
    retryable = status in (408, 409, 429) or status >= 500
    known = 404 if "model_not_found" in kind else status
    return failed(_BY_STATUS.get(known, _FAILED if retryable else _REFUSED), detail, retryable)


def refused(status: int, body: str) -> Ending:
    """The ending for an answer with an error status."""
    try:
        value = sse.parse(body.encode())
    except Garbled:
        value = None
    # Gemini wraps its error in a list.
    fields = next(iter(mappings(value)), mapping(value))
    return classify(fields.get("error") or (fields if "message" in fields else body), status)


def blame(status: int, ending: Ending) -> Blame | None:
    # A reasoning item that the provider cannot find is a 404, as is OpenRouter's lack of vision.
    if ending.blame or status not in (400, 404, 415, 422):
        return ending.blame
    if _THINKING.search(ending.detail or ""):
        return "thinking"
    return "files" if _FILES.search(ending.detail or "") else None


def _implied_status(fields: dict[str, Any], kind: str) -> int:
    for key in ("status_code", "status", "code"):
        status = count(fields.get(key))
        if status and 400 <= status < 600:
            return status
    return next((status for word, status in _STATUS_BY_WORD.items() if word in kind), 500)
