"""The audit trail of approvals, as entries and as CSV or JSON."""

import csv
import io
import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from datetime import datetime
from typing import Any, Literal

import msgspec

from turnlog.core.items import Call
from turnlog.core.jsontext import dumps
from turnlog.core.lifecycle import Reason, State
from turnlog.core.show import maybe, moment

Format = Literal["csv", "json"]
Outcome = Literal["pending", "approved", "edited", "rejected", "expired", "ignored", "withdrawn"]

_DECIDED: dict[str, Outcome] = {"approve": "approved", "edit": "edited", "reject": "rejected"}
_UNDECIDED: dict[Reason | None, Outcome] = {
    None: "pending",
    "expired": "expired",
    "user": "ignored",
    "interrupted": "ignored",
}
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_FORMULA = re.compile(r"[\t\r\n]|[\s\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]")


class AuditEntry(msgspec.Struct):
    requested_at: datetime
    tenant: str
    conversation: str
    call: str
    agent: str
    tool: str
    requested_by: str
    owner: str
    summary: str | None
    expires_at: datetime
    outcome: Outcome
    decided_by: str | None
    # When the wait ended, with a decision or without.
    decided_at: datetime | None
    comment: str | None
    proposed_args: dict[str, Any]
    # Null unless the tool was started.
    ran_args: dict[str, Any] | None
    ran: Literal["yes", "no", "unknown"]
    state: State
    reason: Reason | None
    # It came from a file, so this installation did not witness it.
    imported: bool
    # The tool ran from an operator's fork, which `requested_by` then names.
    fork: bool


def entry(
    call: Call, tenant: str, conversation: str, agent: str, user: str, fork: bool
) -> AuditEntry:
    approval = call.approval
    assert approval
    states = [step.state for step in call.history]
    asked, *after = call.history[states.index("awaiting_approval") :]
    ran: Literal["yes", "no", "unknown"] = "yes" if call.started else "no"
    if call.resolutions:
        ran = "yes" if call.resolutions[-1].ran else "no"
    elif call.may_have_run or (call.started and not call.settled):
        ran = "unknown"
    undecided = _UNDECIDED.get(call.reason, "withdrawn")
    return AuditEntry(
        requested_at=moment(asked.at),
        tenant=tenant,
        conversation=conversation,
        call=call.id,
        agent=agent,
        tool=call.name,
        requested_by=user,
        owner=approval.owner,
        summary=approval.summary,
        expires_at=moment(approval.expires_at),
        outcome=_DECIDED[approval.decision] if approval.decision else undecided,
        decided_by=approval.by,
        decided_at=maybe(after[0].at if after else None),
        comment=approval.comment,
        proposed_args=approval.proposed_args,
        ran_args=call.args if call.started or ran != "no" else None,
        ran=ran,
        state=call.state,
        reason=call.reason,
        imported=call.copied,
        fork=fork,
    )


async def encode(pages: AsyncIterable[list[AuditEntry]], format: Format) -> AsyncIterator[bytes]:
    """One chunk a page. The first comes after the first page is read, so that it can still fail."""
    pending = _csv([AuditEntry.__struct_fields__]) if format == "csv" else b"["
    separator = b"\n"
    async for page in pages:
        if format == "csv":
            yield pending + _csv(msgspec.to_builtins(each).values() for each in page)
        else:
            yield pending + separator + b",\n".join(map(msgspec.json.encode, page))
        pending, separator = b"", b",\n"
    yield pending + (b"" if format == "csv" else b"\n]\n")


def _csv(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def _cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from running the text as a formula."""
    text = _CONTROL.sub("\ufffd", dumps(value) if isinstance(value, dict | bool) else value or "")
    return f"'{text}" if _FORMULA.match(text) else text
