"""States, values and times in the words that the pages use."""

import json
import re
import unicodedata
from collections.abc import Iterator
from datetime import datetime
from difflib import SequenceMatcher
from itertools import islice
from typing import Any

import msgspec
from markupsafe import Markup, escape

from turnlog.core import view
from turnlog.evidence.diff import parting

# How much of a value a card holds. The rest is loaded on demand.
PREVIEW = 3000

_STATES = {"awaiting_approval": "Awaiting approval"}
_REASONS = {
    "truncated": "cut off by the token limit",
    "tool_error": "the tool raised an error",
    "needs_approval": "it now needs approval",
    "expired": "nobody answered in time",
    "timeout": "timed out",
    "user": "stopped",
    "interrupted": "its turn broke off",
    "sandbox": "not run, because this fork is a sandbox and the tool may have an effect",
}
# Matching words takes quadratic time, so a longer stretch is marked as a whole.
_MATCHED_WORDS, _COMPARED = 400, 20_000
_WORD = re.compile(r"\w+\s*|\W")
_UNUSUAL = re.compile(r"[^\n -~]")
# Letters, marks and signs that draw nothing: fillers, and selectors that can carry a hidden text.
_BLANK = re.compile("[\u034f\u115f\u1160\u2800\u3164\uffa0\ufe00-\ufe0e\U000e0100-\U000e01ef]")
_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*"(?::|(?=,?$)))', re.MULTILINE)


def state(name: str) -> str:
    return _STATES.get(name) or name.capitalize()


def status(name: str) -> str:
    """Of a run."""
    return "Stopped" if name == "cancelled" else name.capitalize()


def outcome(run: view.Run) -> str:
    return "Stopping" if run.stopping else status(run.status)


def reason(name: str) -> str:
    return _REASONS.get(name) or name.replace("_", " ")


def owner(name: str) -> str:
    return name.removeprefix("user:") if name.startswith("user:") else f"the role {name}"


def duration(ms: float) -> str:
    if ms < 1000:
        return f"{max(ms, 0):.0f}ms"
    if ms < 60_000:
        return f"{ms / 1000:.1f}s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    return f"{minutes}m {seconds}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60}m"


def size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{max(count / 1e3, 1):.0f} kB"


def count(number: float | None) -> str:
    return "\N{EN DASH}" if number is None else f"{number:,.0f}"


def share(rate: float | None) -> str:
    return "\N{EN DASH}" if rate is None else f"{rate:.0%}"


def spent(item: view.Run | view.Turn) -> str:
    """Its tokens and its cost, as far as they are known."""
    if (usage := item.usage) is None:
        return ""
    tokens = f"{count(usage.input_tokens)} tokens in, {count(usage.output_tokens)} out"
    cost = "" if item.cost is None else f" · cost {item.cost:.6f}".rstrip("0").rstrip(".")
    return f"{'at least ' if usage.partial else ''}{tokens}{cost}"


def gist(blocks: list[view.Block]) -> str:
    """A turn in a few words."""
    shown = (b for b in blocks if isinstance(b, view.Text | view.Call))
    return " ".join(b.text[:80] if isinstance(b, view.Text) else b.name for b in shown)[:80]


def differences(text: str, other: str) -> Iterator[tuple[bool, str]]:
    """The parts of `text`, each with whether `other` lacks it. Long equal starts are left out."""
    start = max(parting(text, other) - PREVIEW, 0)
    ours, theirs = (_WORD.findall(each[start : start + _COMPARED]) for each in (text, other))
    yield False, "…" if start else ""
    if max(len(ours), len(theirs)) > _MATCHED_WORDS:
        same = parting(ours, theirs)
        yield from ((False, "".join(ours[:same])), (True, "".join(ours[same:])))
    else:
        for tag, i, j, _, _ in SequenceMatcher(None, ours, theirs).get_opcodes():
            if j > i:
                yield tag != "equal", "".join(ours[i:j])
    yield False, "…" if len(text) > start + _COMPARED else ""


def between(start: datetime, end: datetime) -> float:
    return (end - start).total_seconds() * 1000


def _spell_out(found: re.Match[str]) -> str:
    hidden = unicodedata.category(found[0]) in ("Cf", "Cc", "Co", "Zl", "Zp") or _BLANK.match(
        found[0]
    )
    return json.dumps(found[0])[1:-1] if hidden else found[0]


def visible(text: str) -> str:
    """With escapes for characters that would hide or reorder what an approver reads."""
    return _UNUSUAL.sub(_spell_out, text)


def pretty(value: Any) -> str:
    """A text as it is, and anything else as indented JSON."""
    if isinstance(value, str):
        return value
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def compact(value: Any) -> str:
    return value.strip() if isinstance(value, str) else msgspec.json.encode(value).decode()


def coloured(text: str) -> Markup:
    """Indented JSON with its keys and strings marked."""
    parts = [str(escape(part)) for part in _TOKEN.split(text)]
    parts[1::2] = (
        f'<span class="{"key" if part.endswith(":") else "string"}">{part}</span>'
        for part in parts[1::2]
    )
    return Markup("".join(parts))


def brief(call: view.Call) -> str:
    """A call's arguments on one line."""
    if call.args is None:
        return visible(call.args_text[:120])
    pairs = (f"{name[:60]}: {compact(value)[:120]}" for name, value in islice(call.args.items(), 6))
    return visible(", ".join(pairs))


def parts(call: view.Call) -> dict[str, Any]:
    """The values on a card that may be too long for it, by their name in an address."""
    found = {
        "arguments": call.args_text if call.args is None else call.args,
        "result": call.result,
        "error": call.error,
        "detail": call.detail,
        "proposed": call.approval and call.approval.proposed_args,
    }
    for number, resolution in enumerate(call.resolutions):
        found[f"resolution-{number}"] = resolution.error or resolution.result
    return found
