"""The words of each finding. They say what the record holds, and never that an answer is untrue."""

from collections.abc import Container, Iterator

from turnlog.core.items import Call, Run
from turnlog.evidence.explanation import Finding

_FILES = " It may be in an image or a PDF, which are not searched."


def has_effect(call: Call, read_only: Container[str]) -> bool:
    """A call that failed its checks has no policy of its own, so its tool's name must tell."""
    if call.policy is None or call.policy.read_only:
        return False
    checked = any(step.state in ("queued", "awaiting_approval") for step in call.history)
    return checked or call.name not in read_only


def not_found(text: str, files: bool) -> str:
    return f"{text} is not found in any result, message or instructions before it.{_FILES * files}"


def unknown_argument(call: Call, text: str, files: bool) -> str:
    return (
        f"Call {call.id} ({call.name}) was given {text}, which is in no earlier message or result."
        f"{_FILES * files}"
    )


def not_looked_up(text: str) -> str:
    return f"{text} is backed only by the user: no call was given it, and no result holds it."


def no_lookup(run: Run, calls: list[Call]) -> str:
    why = "none of its calls succeeded" if calls else "it made no call"
    return f"Run {run.run} answered with no lookup: {why}."


def missing_effects(run: Run, calls: list[Call], read_only: Container[str]) -> Iterator[Finding]:
    """Of a run that finished: the text around such a call may have promised its effect."""
    succeeded = {call.name: call for call in calls if call.state == "succeeded"}
    for call in calls:
        if not has_effect(call, read_only) or call.state == "succeeded":
            continue
        if call.reason == "unknown_tool" and any(c.turn > call.turn for c in succeeded.values()):
            # The model got a name wrong, and then found its tool.
            continue
        message = (
            f"Run {run.run} finished, but call {call.id} ({call.name}), which may have side "
            f"effects, did not succeed: {call.state} ({call.reason}). "
        )
        later = succeeded.get(call.name)
        if call.resolutions:
            ran = "ran" if call.resolutions[-1].ran else "did not run"
            message += f"It was later found that it {ran}. "
        elif call.may_have_run:
            message += "It may have run. "
        elif later and later.turn > call.turn:
            message += f"Call {later.id} of the same tool did succeed. "
        message += "Check whether the text promises its effect."
        yield Finding("no_effect", run.run, call.turn, call.index, message)
