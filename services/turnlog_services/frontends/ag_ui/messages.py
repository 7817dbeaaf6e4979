"""Blocks as AG-UI messages. Each has its own, since a message cannot order texts among calls."""

from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from turnlog.core import jsontext, view
from turnlog.core.conversation import Conversation
from turnlog.core.items import Run
from turnlog.core.runs import message_of
from turnlog_services.frontends import posted
from turnlog_services.frontends.teller import Part, encode, failure

CARD = "turnlog.card"
# The client refuses a frame of 10 MiB, and a character can take six bytes.
MAX_TEXT, MAX_SNAPSHOT = 1 << 20, 9 << 20


def clip(text: str) -> str:
    return text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + "… [cut: the view has the rest]"


def id_of(block: str, suffix: str = "") -> str:
    return f"turnlog-{block}{suffix}"


def user_message(c: Conversation, conversation: str, run: Run) -> dict[str, Any]:
    text, files = message_of(c, run)
    parts = [
        {
            "type": "image" if file.media_type.startswith("image/") else "document",
            "source": {
                "type": "url",
                "value": posted.url_of(conversation, file),
                "mimeType": file.media_type,
            },
            "metadata": {"filename": file.name},
        }
        for file in files
    ]
    content = [{"type": "text", "text": clip(text)}, *parts] if parts else clip(text)
    return {"id": posted.message_id(run), "role": "user", "content": content}


def arguments(card: view.Call) -> str:
    """What the tool is given, or else what the model wrote. A private call shows none."""
    return (card.args_text or "{}") if card.args is None else jsontext.dumps(card.args)


def card_content(card: view.Call) -> Raw:
    content = encode(card)
    if len(content) > MAX_TEXT:
        approval = card.approval and replace(card.approval, proposed_args=None)
        bare = replace(card, args_text="", args=None, result=None, progress=None, resolutions=[])
        content = encode(replace(bare, approval=approval, error=card.error and clip(card.error)))
    return Raw(content)


def result(card: view.Call) -> dict[str, Any]:
    """The fields that a result's event and its message share."""
    if card.state != "succeeded":
        content = failure(card)
    else:
        content = card.result if isinstance(card.result, str) else jsontext.dumps(card.result)
    state = {"state": card.state, "reason": card.reason, "seq": card.history[-1].seq}
    return {"toolCallId": card.id, "content": clip(content), "metadata": {"turnlog": state}}


def of_part(part: Part) -> list[dict[str, Any]]:
    block, id = part.block, id_of(part.id)
    if not isinstance(block, view.Call):
        role = "assistant" if isinstance(block, view.Text) else "reasoning"
        return [{"id": id, "role": role, "content": clip(block.text)}]
    function = {"name": block.name, "arguments": clip(arguments(block))}
    call = {"id": block.id, "type": "function", "function": function}
    card = {"activityType": CARD, "content": card_content(block)}
    messages: list[dict[str, Any]] = [
        {"id": id, "role": "assistant", "toolCalls": [call]},
        {"id": id_of(part.id, "-card"), "role": "activity", **card},
    ]
    if part.settled:
        outcome = result(block)
        error = {} if block.state == "succeeded" else {"error": outcome["content"]}
        messages.append({"id": id_of(part.id, "-result"), "role": "tool", **outcome, **error})
    return messages
