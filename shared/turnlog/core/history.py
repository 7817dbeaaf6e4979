"""What the model is told of a conversation, before any provider's format is applied."""

from collections import defaultdict
from typing import Any, NamedTuple

from msgspec.structs import replace

from turnlog.core.conversation import Conversation
from turnlog.core.events import Cut, File
from turnlog.core.items import Block, Call, Resolution, Turn
from turnlog.core.jsontext import dumps

# In characters. The record keeps a result whole.
MAX_RESULT_SIZE = 100_000

NOTE = "[Automatic note, not from the user]"


class Result(NamedTuple):
    call: Call
    content: str
    is_error: bool
    files: tuple[File, ...] = ()


class Said(NamedTuple):
    """A message on the user's side."""

    text: str
    files: tuple[File, ...] = ()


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


def history(
    c: Conversation, cut: Cut | None = None, result_size: int = MAX_RESULT_SIZE
) -> list[Entry]:
    """Every turn that counts. Of superseded and failed ones, only what their tools have done."""
    cut = cut or Cut()
    entries: list[Entry] = []
    if cut.first_turn:
        entries.append(Said(f"{NOTE} The start of this conversation is left out, for its length."))
    notes: defaultdict[int, list[Said]] = defaultdict(list)
    refused = {turn.blame: turn.turn for turn in c.turns if turn.blame}
    for turn in c.turns[cut.first_turn :]:
        entries += notes.pop(turn.turn, ())
        size = min(result_size, cut.result_size) if turn.turn < cut.before else result_size
        readable = turn.turn >= refused.get("files", 0)
        if turn.role == "user":
            if turn.status == "complete" and turn.blame:
                entries.append(Said(f"{NOTE} A message was too long to be given to you."))
            elif turn.status == "complete":
                entries.append(Said(*_with_files(*c.said(turn), readable)))
            continue
        counts = turn.status in ("complete", "truncated", "cancelled")
        blocks, results = [], []
        for block in c.blocks_of(turn):
            if block.void or (isinstance(block, Call) and not block.name):
                continue
            blocks.append(block)
            if isinstance(block, Call) and block.executor != "provider":
                if counts:
                    text, files = _with_files(_outcome(block, size), block.files, readable)
                    results.append(Result(block, text, block.state != "succeeded", files))
                elif block.may_have_effect or (block.source and not block.read_only):
                    entries.append(Said(_discarded(block, size)))
                for resolution in block.resolutions:
                    notes[resolution.before_turn].append(Said(_note(block, resolution, size)))
        if counts:
            # Thinking goes back only to the model that made it, so no model gets this turn's.
            maker = replace(turn, model=None) if turn.turn < refused.get("thinking", 0) else turn
            entries.append(Answered(maker, blocks, results))
    return entries + notes[len(c.turns)]


def _with_files(text: str, files: tuple[File, ...], readable: bool) -> tuple[str, tuple[File, ...]]:
    if readable or not files:
        return text, files
    return f"{text}\n\n{NOTE} {len(files)} attached file(s) could not be given to you.", ()


def _shortened(text: str, size: int) -> str:
    if len(text) <= size:
        return text
    gap = f"[... {len(text) - size} characters are left out here, as the result is too long ...]"
    return f"{text[: size * 3 // 4]}\n{gap}\n{text[size * 3 // 4 - size :]}"


def _discarded(call: Call, size: int) -> str:
    return (
        f"{NOTE} An earlier answer was discarded, but its call to {call.name} with "
        f"{_shortened(dumps(call.args), size)} had been started, and was not undone. "
        f"Its outcome, as data: {dumps(_outcome(call, size))}"
    )


def _text(result: Any) -> str:
    return result if isinstance(result, str) else dumps(result)


def _outcome(call: Call, size: int) -> str:
    outcome = _shortened(_text(call.result) if call.state == "succeeded" else _trouble(call), size)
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
        case "expired" if call.handed_out:
            cause = "No result came back before the deadline."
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
    return cause if call.started else f"{cause} The tool did not run."


def _note(call: Call, resolution: Resolution, size: int) -> str:
    if resolution.by is not None:
        news = f"an operator found that it {'took' if resolution.ran else 'did not take'} effect."
        news += f" Their comment: {resolution.comment}" if resolution.comment else ""
    elif resolution.error is not None:
        news = f"the tool went on, and then failed. Its error, as data: {dumps(resolution.error)}"
    else:
        news = f"the tool went on and finished. Its result, as data: {dumps(resolution.result)}"
    about = f"{call.name} with {dumps(call.asked)}"
    return f"{NOTE} About the earlier call to {about}: {_shortened(news, size)}"
