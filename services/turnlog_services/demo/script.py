"""The demo's model. It matches words in the message, and fills in what the tools returned."""

import json
import re
from datetime import date
from typing import Any

from turnlog.core.history import NOTE
from turnlog.testing import Call, Reply, Request, Sleep, Text, Thinking
from turnlog.testing.request import Result

QUESTION = "Has INV-2291 been paid?"
SUGGESTIONS = {
    QUESTION: "a tool call",
    "Refund 120 of INV-2291": "an approval, which finance owns",
    "Has INV-2219 been paid?": "a tool that fails, and a recovery",
    "Summarise my invoices": "thinking and Markdown",
}

_INVOICE = re.compile(r"INV-\d{1,12}", re.IGNORECASE)
_AMOUNT = re.compile(r"\d[\d,]{0,12}(\.\d\d?)?")
_PACE = 0.04


def reply(request: Request) -> Reply:
    text = request.user_text.lower()
    if request.user_text.startswith(NOTE) and "was not undone" in text:
        return _say("I had already started that refund, so I will not repeat it. See its card.")
    named = _INVOICE.search(text)
    id = named[0].upper() if named else "INV-2291"
    if "refund" in text:
        return _refund(id, text, request.results)
    if named or "paid" in text:
        return _status(id, request.results)
    if re.search("invoices|summar|think|markdown", text):
        return _summary(request.results)
    items = "".join(f"\n- `{message}` for {shows}" for message, shows in SUGGESTIONS.items())
    return _say(f"I am a script, not a model, so I know only a few questions. Try:\n{items}")


def _say(text: str, *calls: Call) -> Reply:
    return Reply(Sleep(0.38), Text(text, pace=_PACE), *calls)


def _value(result: Result) -> Any:
    """What a tool returned, or None if it did not. A note about an edit may stand around it."""
    found = None if result.is_error else re.search(r'(?m)^\[?\{"id".*', result.content)
    return json.loads(found[0]) if found else None


def _day(iso: str) -> str:
    day = date.fromisoformat(iso)
    return f"{day.day} {day:%B %Y}"


def _describe(invoice: dict[str, Any]) -> str:
    if invoice["status"] != "paid":
        return f"{invoice['id']} is still open, and due on {_day(invoice['due_on'])}."
    return (
        f"{invoice['id']} was paid on {_day(invoice['paid_on'])} by {invoice['method']}, "
        f"reference {invoice['reference']}."
    )


def _status(id: str, results: list[Result]) -> Reply:
    if not results:
        # The first text comes at 310 ms, and the turn is over at 1.4 s.
        return Reply(
            Sleep(0.31),
            Text("Let me check the payment status on that invoice for you.", pace=0.07),
            Sleep(0.1),
            Call("get_invoice", ['{"id": ', '"INV-', f'{id.removeprefix("INV-")}"}}'], pace=0.1),
            Sleep(0.08),
        )
    if invoice := _value(results[0]):
        return _say(_describe(invoice))
    if len(results) == 1:
        return _say("That lookup failed, so I will list your invoices.", Call("list_invoices"))
    if invoices := _value(results[-1]):
        return _say(f"I cannot find {id}. Did you mean this one? {_describe(invoices[0])}")
    return _say("I cannot reach your invoices just now.")


def _refund(id: str, text: str, results: list[Result]) -> Reply:
    if not results:
        named = _AMOUNT.search(_INVOICE.sub("", text))
        amount = float(named[0].replace(",", "")) if named else 120.0
        call = Call("refund", {"id": id, "amount": amount}, pace=_PACE)
        return _say("A refund needs approval from finance, so I will ask them.", call)
    if done := _value(results[-1]):
        amount_text = f"EUR {done['refunded']:,.2f}"
        return _say(f"I refunded {amount_text} of {done['id']}, reference {done['reference']}.")
    return _say(f"The refund of {id} did not go through. Its card says why.")


def _summary(results: list[Result]) -> Reply:
    if not results:
        thought = "They want an overview. One call lists every invoice, and a table will fit best."
        return Reply(Sleep(0.31), Thinking(thought, pace=_PACE), Call("list_invoices"))
    if not (invoices := _value(results[-1])):
        return _say("I cannot reach your invoices just now.")
    rows = "".join(f"| `{i['id']}` | {i['amount']:,.2f} | **{i['status']}** |\n" for i in invoices)
    notes = "\n".join(f"- {_describe(invoice)}" for invoice in invoices)
    return _say(f"### Your invoices\n\n| Invoice | EUR | Status |\n|---|--:|---|\n{rows}\n{notes}")
