"""Each wire format's two directions: frames to block operations, and history to a request.

Importing this package imports no SDK; only `transport.Endpoint` does, when one is made.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from turnlog.core.assembly import Assembly, Reader
from turnlog.core.events import Format
from turnlog.core.history import Entry, ToolSpec
from turnlog.core.request import Request
from turnlog.providers import anthropic_request, chat_request, responses_request
from turnlog.providers.anthropic_reader import AnthropicReader
from turnlog.providers.chat_reader import ChatReader
from turnlog.providers.failures import ProviderError
from turnlog.providers.prompt import Prompt
from turnlog.providers.responses_reader import ResponsesReader

__all__ = ["ProviderError", "build_request", "open_reader"]

_READERS: dict[Format, Callable[[Assembly], Reader]] = {
    "anthropic": AnthropicReader,
    "openai": ResponsesReader,
    "openai-chat": ChatReader,
}
_BUILDERS: dict[Format, Callable[[Prompt], Request]] = {
    "anthropic": anthropic_request.build,
    "openai": responses_request.build,
    "openai-chat": chat_request.build,
}


def open_reader(format: Format, assembly: Assembly) -> Reader:
    return _READERS[format](assembly)


def build_request(
    format: Format,
    *,
    model: str,
    instructions: str,
    tools: Sequence[ToolSpec],
    history: list[Entry],
    settings: Mapping[str, Any],
    thinking: bool = True,
) -> Request:
    """The next request. With `thinking=False` it holds no thinking from earlier turns."""
    prompt = Prompt(format, model, instructions, tools, history, settings, thinking)
    return _BUILDERS[format](prompt)
