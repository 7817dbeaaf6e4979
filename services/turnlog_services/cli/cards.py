"""The words for a call, a turn and a run in a terminal. What these return is safe to print."""

from typing import Any

from turnlog.core import jsontext
from turnlog.core.events import REFUSALS
from turnlog.core.lifecycle import UNSETTLED
from turnlog.core.view import Call, Other, Run, Turn
from turnlog_services.cli.output import cell, one_line

_ARGUMENTS = 100
_ERROR = 300


def is_settled(call: Call) -> bool:
    return call.state not in UNSETTLED


def _value(value: Any) -> str:
    return value if isinstance(value, str) and value else jsontext.dumps(value)


def arguments(call: Call, limit: int | None = _ARGUMENTS) -> str:
    """Only final ones: what is still being written must not look like a call that was made."""
    pairs = (f"{name}: {_value(value)}" for name, value in (call.args or {}).items())
    return one_line(", ".join(pairs), limit)


def duration(ms: int) -> str:
    return f"{ms}ms" if ms < 10_000 else f"{ms / 1000:.1f}s"


def owner(name: str) -> str:
    return one_line(name.removeprefix("user:"))


def state(call: Call) -> str:
    if call.state == "awaiting_approval" and call.approval:
        return f"awaiting approval by {owner(call.approval.owner)}"
    if call.waits_for:
        return f"waiting for {owner(call.waits_for)} to run it"
    return call.state + (f" ({call.reason.replace('_', ' ')})" if call.reason else "")


def _remarks(call: Call) -> list[str]:
    remarks = []
    if (approval := call.approval) and approval.decision:
        verb = {"approve": "approved", "edit": "edited", "reject": "rejected"}[approval.decision]
        by = f" by {approval.by}" if approval.by else ""
        remarks.append(f"{verb}{by}: {approval.comment}" if approval.comment else f"{verb}{by}")
    remarks += (f"file {file.name or file.media_type}" for file in call.files)
    if call.source:
        remarks.append(f"{call.source} result")
    if call.resolutions:
        found = call.resolutions[-1]
        source = f"says {found.by}" if found.by else "known later"
        remarks.append(f"{'it ran' if found.ran else 'it did not run'}, {source}")
    elif call.may_have_run:
        remarks.append("may have run")
    if call.state == "running" and call.progress is not None:
        remarks.append(_value(call.progress))
    if call.error:
        remarks.append(call.error)
    return [one_line(remark, _ERROR) for remark in remarks]


def card(call: Call) -> str:
    parts = (
        one_line(call.name, _ARGUMENTS) or "(unnamed)",
        # Whoever decides has to see all that would run.
        arguments(call, None if call.state == "awaiting_approval" else _ARGUMENTS),
        "" if call.ms is None else duration(call.ms),
        "" if call.state == "succeeded" else state(call),
        *_remarks(call),
    )
    return "  ▸ " + " · ".join(filter(None, parts))


def other(block: Other) -> str:
    name = (block.file.name or block.file.media_type) if block.file else block.type
    return f"  ▹ {one_line(name or 'unknown block', 100)}"


def _label(words: str, *causes: str | None) -> str:
    """Of a traceback, the last line says the most."""
    lines = (cause.strip().splitlines()[-1] for cause in causes if cause and cause.strip())
    because = " ".join(one_line(line, _ERROR) for line in lines)
    return f"  [{words}: {because}]" if because else f"  [{words}]"


def turn_label(turn: Turn, run: Run) -> str | None:
    """A turn that was stopped or that failed ends its run, whose label says so once."""
    if turn.status == "truncated":
        return _label("truncated", "the model reached its token limit")
    if turn.status == "superseded":
        return _label("retried, so disregard the part above", turn.error)
    if turn.stop_reason in REFUSALS:
        return _label("refused by the model's provider")
    if turn.status == "cancelled" and not run.ended_at:
        return _label("stopping")
    return None


def run_label(run: Run) -> str | None:
    if run.status == "failed":
        return _label("failed", run.error, run.detail)
    if run.status == "cancelled":
        return _label("interrupted" if run.reason == "interrupted" else "stopped")
    if run.status == "queued":
        return _label("queued")
    return _label("stopping") if run.stopping else None


def waiting_label(call: Call) -> str:
    assert call.approval
    whom, until = owner(call.approval.owner), cell(call.approval.expires_at)
    return _label(f"call {call.id} waits for {whom} until {until}")
