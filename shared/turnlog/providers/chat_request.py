"""Builds a request for Chat Completions."""

import re
from collections.abc import Sequence

from turnlog.core.events import File
from turnlog.core.history import NOTE, Answered, Said
from turnlog.core.items import Call
from turnlog.core.jsontext import dumps
from turnlog.core.request import Request
from turnlog.providers import chat_reasoning
from turnlog.providers.attachments import for_chat
from turnlog.providers.prompt import (
    GO_ON,
    NO_OUTPUT,
    NO_TEXT,
    Prompt,
    has_text,
    text_or,
    tool_name,
)
from turnlog.providers.values import Json

# Mistral's models refuse a user message straight after a tool's.
_MISTRAL = re.compile(r"stral|ixtral", re.IGNORECASE)
# The names on Mistral's own API, which reports usage unasked and refuses `stream_options`.
_MISTRAL_API = re.compile(r"[a-z-]*(stral|ixtral)[a-z0-9.-]*-(latest|\d{4})")


def build(prompt: Prompt) -> Request:
    messages: list[Json] = []
    for entry in prompt.history:
        if isinstance(entry, Said):
            _say(prompt, messages, text_or(entry.text, NO_TEXT), entry.files)
        else:
            _answer(prompt, messages, entry)
    if not messages or messages[-1]["role"] == "assistant":
        _say(prompt, messages, GO_ON)
    if has_text(prompt.instructions):
        messages.insert(0, {"role": "system", "content": prompt.instructions})
    tools = [
        {"type": "function", "function": {"name": name, "description": text, "parameters": schema}}
        for name, text, schema in prompt.tools
    ]
    options = None if _MISTRAL_API.fullmatch(prompt.model) else {"include_usage": True}
    fields = prompt.fields({"stream_options": options}, tools)
    return Request.of(fields, "messages", messages)


def _parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _say(prompt: Prompt, messages: list[Json], text: str, files: Sequence[File] = ()) -> None:
    role = messages[-1]["role"] if messages else None
    content: str | list[Json] = [*_parts(text), *map(for_chat, files)] if files else text
    if role == "user":
        # Many chat templates insist that roles alternate.
        before = messages.pop()["content"]
        plain = isinstance(before, str) and not files
        content = f"{before}\n\n{text}" if plain else _parts(before) + _parts(content)
    if role == "tool" and _MISTRAL.search(prompt.model):
        messages.append({"role": "assistant", "content": NO_TEXT})
    messages.append({"role": "user", "content": content})


def _answer(prompt: Prompt, messages: list[Json], entry: Answered) -> None:
    own = prompt.made(entry.turn)
    texts = [block.text for block in entry.blocks if block.kind == "text"]
    # Anthropic cuts a sentence into blocks at its citations. Other formats' blocks stand apart.
    text = ("" if entry.turn.format == "anthropic" else "\n\n").join(filter(None, texts))
    if not (entry.results or has_text(text)):
        return
    if not messages:
        _say(prompt, messages, GO_ON)
    elif messages[-1]["role"] == "assistant":
        text = f"{messages.pop()['content']}\n\n{text}"
    # Null is OpenAI's way to say no text, but some servers' templates take only a string.
    message: Json = {"role": "assistant", "content": text if has_text(text) else ""}
    calls = [_call(prompt, call, own) for call, *_ in entry.results]
    if calls:
        message["tool_calls"] = calls
    if own and prompt.thinking:
        message |= _reasoning(entry)
    messages.append(message)
    for call, result in zip(calls, entry.results, strict=True):
        content = text_or(result.content, NO_OUTPUT)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    # A tool's message can hold only text.
    if files := [file for result in entry.results for file in result.files]:
        _say(prompt, messages, f"{NOTE} These files are part of the tool results above.", files)


def _call(prompt: Prompt, call: Call, own: bool) -> Json:
    # Each server has its own rules for ids, and only its own are sure to meet them.
    usable = own and call.provider_id.isprintable() and " " not in call.provider_id
    function = {"name": tool_name(call), "arguments": dumps(call.asked)}
    made = {"id": prompt.call_id(call, usable), "type": "function", "function": function}
    return made | call.native if own and prompt.thinking and call.native else made


def _reasoning(entry: Answered) -> Json:
    fields: Json = {}
    block = next((block for block in entry.blocks if block.kind == "thinking"), None)
    if entry.turn.native:
        stored = entry.turn.native["reasoning_details"]
        details = chat_reasoning.restore(stored, block.text if block else "")
        if entry.turn.status != "complete":
            details = [each for each in details if each.get("signature") or each.get("data")]
        if details:
            fields["reasoning_details"] = details
    if block and (
        block.type == "reasoning_content" or (block.type == "reasoning" and not entry.turn.native)
    ):
        fields[block.type] = block.text
    return fields
