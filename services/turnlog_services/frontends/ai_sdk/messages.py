"""The transcript as `UIMessage`s, for a page that is loading."""

from typing import Any

from turnlog.core import access, view
from turnlog.core.conversation import Conversation
from turnlog.core.events import User
from turnlog.core.items import Run
from turnlog.core.lifecycle import UNSETTLED
from turnlog.core.runs import message_of
from turnlog_services.frontends import posted
from turnlog_services.frontends.ai_sdk.chunks import denied, kind_of, label
from turnlog_services.frontends.ai_sdk.input import answer_id
from turnlog_services.frontends.teller import failure, shown

Json = dict[str, Any]


def transcript(c: Conversation, conversation: str, user: User) -> list[Json]:
    audience = access.audience(c, user)
    messages: list[Json] = []
    for turn in c.turns:
        if turn.status == "superseded":
            continue
        if turn.role == "user":
            messages.append(_user_message(c, conversation, c.runs[turn.run]))
            continue
        parts: list[Json] = []
        for index in sorted(c.blocks[turn.turn]):
            block = shown(c, turn, index, user, audience)
            if isinstance(block, view.Call):
                parts += [
                    _tool(c, block, user),
                    {"type": "data-card", "id": block.id, "data": block},
                ]
            elif block:
                state = "streaming" if turn.status == "streaming" else "done"
                text = {"type": kind_of(block), "text": block.text, "state": state}
                parts.append(text | {"providerMetadata": label(f"{turn.turn}.{index}")})
        if parts:
            if not messages or messages[-1]["id"] != answer_id(turn.run):
                messages.append({"id": answer_id(turn.run), "role": "assistant", "parts": []})
            messages[-1]["parts"] += [{"type": "step-start"}, *parts]
    return messages + [_user_message(c, conversation, run) for run in posted.queued(c)]


def _user_message(c: Conversation, conversation: str, run: Run) -> Json:
    text, files = message_of(c, run)
    parts = [
        {"type": "file", "mediaType": file.media_type, "url": posted.url_of(conversation, file)}
        | ({"filename": file.name} if file.name else {})
        for file in files
    ]
    parts += [{"type": "text", "text": text}] if text else []
    return {"id": posted.message_id(run), "role": "user", "parts": parts}


def _tool(c: Conversation, card: view.Call, user: User) -> Json:
    task = posted.task(c, c.call(card.id), user)
    part = {
        "type": f"tool-{card.name}",
        "toolCallId": card.id,
        "input": card.args or {},
        "providerExecuted": task != "run",
    }
    if task == "decide":
        return part | {"state": "approval-requested", "approval": {"id": card.id}}
    if card.state in UNSETTLED:
        return part | {
            "state": "input-streaming" if card.state == "preparing" else "input-available"
        }
    if card.state == "succeeded":
        return part | {"state": "output-available", "output": card.result}
    if denied(c, card, user):
        return part | {"state": "output-denied", "approval": {"id": card.id, "approved": False}}
    return part | {"state": "output-error", "errorText": failure(card)}
