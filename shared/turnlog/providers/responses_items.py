"""What the output items of OpenAI Responses mean."""

from typing import Any

from turnlog.core.items import Kind
from turnlog.core.lifecycle import Executor
from turnlog.providers.values import Json, argument_text, mapping, mappings, plain, string, without

# Calls whose argument text streams, and the field that holds it.
STREAMED = {"function_call": "arguments", "custom_tool_call": "input", "mcp_call": "arguments"}
# Items that hold the result of a call that the provider ran, and that call's type.
OUTPUTS = {
    "shell_call_output": "shell_call",
    "tool_search_output": "tool_search_call",
    "program_output": "program",
}
_OURS = ("function_call", "apply_patch_call", "local_shell_call", "computer_call")
_X_SEARCH = ("x_keyword_search", "x_semantic_search", "x_user_search", "x_thread_fetch")
_PARTS = {"message": ("content",), "reasoning": ("summary", "content")}


def kind_of(type: str) -> Kind:
    if type.endswith("_call") or type == "program":
        return "call"
    return "text" if type == "message" else "thinking" if type == "reasoning" else "other"


def executor_of(type: str, item: Json) -> Executor:
    match type:
        case "custom_tool_call":
            # xAI labels its own search so.
            ours = item.get("name") not in _X_SEARCH
        case "shell_call":
            ours = mapping(item.get("environment")).get("type") in (None, "local")
        case _:
            ours = type in _OURS or item.get("execution") == "client"
    return "dispatcher" if ours else "provider"


def arguments_of(type: str, item: Json) -> str:
    if type in STREAMED:
        return argument_text(item.get(STREAMED[type]))
    for field in ("action", "operation", "arguments"):
        if item.get(field) is not None:
            return argument_text(item[field])
    fields = ("actions", "queries", "code", "revised_prompt")
    return argument_text({field: item[field] for field in fields if item.get(field)} or None)


def result_of(item: Json) -> Any:
    values = (item.get(field) for field in ("output", "outputs", "result", "results", "tools"))
    return plain(next((value for value in values if value is not None), None))


def split_text(type: str, item: Json) -> tuple[str, Json]:
    """A message's or reasoning's text, and the item with each part's length in place of it."""
    texts, native = [], without(item, "type", *_PARTS[type])
    for field in _PARTS[type]:
        value = item.get(field)
        parts = [{"type": "output_text", "text": value}] if isinstance(value, str) else value
        for part in mappings(parts):
            key = "refusal" if part.get("type") == "refusal" else "text"
            texts.append(string(part.get(key)))
            kept = without(part, key, "logprobs")
            native.setdefault(field, []).append([key, len(texts[-1]), kept])
    return "".join(texts), native


def join_text(type: str, text: str, native: Json) -> Json:
    """The item that `split_text` took apart."""
    item, start = {"type": type, **native}, 0
    for field in _PARTS[type]:
        if field in native:
            item[field] = []
            for key, length, kept in native[field]:
                item[field].append({**kept, key: text[start : start + length]})
                start += length
    return item
