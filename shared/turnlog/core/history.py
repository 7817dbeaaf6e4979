"""What the model is told of a conversation, before any provider's format is applied."""

from collections import defaultdict
from typing import Any, NamedTuple

from msgspec.structs import replace

from turnlog.core.conversation import Conversation
from turnlog.core.items import Block, Call, Resolution, Turn
from turnlog.core.jsontext import dumps


class Result(NamedTuple):
    call: Call
    content: str
    is_error: bool


class Said(NamedTuple):
    """A message on the user's side."""

    text: str


class Answered(NamedTuple):
    """A model's turn, with exactly one result for each call in `blocks` that is ours to answer."""

    turn: Turn
    blocks: list[Block]
    results: list[Result]


Entry = Said | Answered


class ToolSpec(NamedTuple):
    name: str
    description: str
    schema: dict[str, Any]


def history(c: Conversation) -> list[Entry]:
    """Every turn that counts. Superseded and failed ones do not: none of their calls ran."""
    entries: list[Entry] = []
    notes: defaultdict[int, list[Said]] = defaultdict(list)
    refused = max((turn.turn for turn in c.turns if turn.bad_thinking), default=0)
    for turn in c.turns:
        entries += notes.pop(turn.turn, ())
        if turn.role == "user":
            entries.append(Said(c.blocks[turn.turn][0].text))
        elif turn.status in ("complete", "truncated", "cancelled"):
            blocks, results = [], []
            for block in c.blocks_of(turn):
                if block.void or (isinstance(block, Call) and not block.name):
                    continue
                blocks.append(block)
                if isinstance(block, Call) and block.executor != "provider":
                    results.append(Result(block, _outcome(block), block.state != "succeeded"))
                    for resolution in block.resolutions:
                        notes[resolution.before_turn].append(Said(_note(block, resolution)))
            # Thinking goes back only to the model that made it, so no model gets this turn's.
            maker = replace(turn, model=None) if turn.turn < refused else turn
            entries.append(Answered(maker, blocks, results))
    return entries + notes[len(c.turns)]


def _text(result: Any) -> str:
    return result if isinstance(result, str) else dumps(result)


def _outcome(call: Call) -> str:
    outcome = _text(call.result) if call.state == "succeeded" else _trouble(call)
    approval = call.approval
    if approval is None or approval.decision != "edit":
        return outcome
    comment = f" Their comment: {approval.comment}" if approval.comment else ""
    return (
        f"The approver changed this call's arguments to {dumps(call.args)}. This was deliberate, "
        f"so do not repeat the call with the original arguments.{comment}\n\n{outcome}"
    )


def _trouble(call: Call) -> str:
    match call.reason:
        case "rejected":
            comment = call.approval and call.approval.comment
            why = f" Their comment: {comment}" if comment else ""
            return f"The approver rejected this call. The tool did not run.{why}"
        case "expired":
            return "The approval expired before anyone decided. The tool did not run."
        case "timeout":
            cause = "The tool timed out."
        case "user":
            cause = "The call was cancelled because the user stopped the run."
        case "interrupted":
            cause = "The call was cancelled because its turn broke off."
        case _:
            cause = call.error or "The call failed."
    if call.may_have_run:
        return (
            f"{cause} The tool started and its outcome is unknown: it may have taken effect. "
            "Do not repeat it without checking first."
        )
    started = any(step.state == "running" for step in call.history)
    return cause if started else f"{cause} The tool did not run."


def _note(call: Call, resolution: Resolution) -> str:
    if resolution.by is not None:
        news = f"an operator found that it {'took' if resolution.ran else 'did not take'} effect."
        news += f" Their comment: {resolution.comment}" if resolution.comment else ""
    elif resolution.error is not None:
        news = f"the tool went on, and then failed. Its error, as data: {dumps(resolution.error)}"
    else:
        news = f"the tool went on and finished. Its result, as data: {dumps(resolution.result)}"
    about = f"{call.name} with {dumps(call.asked)}"
    return f"[Automatic note, not from the user] About the earlier call to {about}: {news}"
