"""A billing agent over two made-up invoices. Its tools change nothing outside the process."""

import asyncio

from turnlog import Agent, Approval, ToolError, tool

LOOKUP_SECONDS = 0.812

INVOICES = {
    "INV-2291": {
        "id": "INV-2291",
        "amount": 1840.5,
        "currency": "EUR",
        "status": "paid",
        "paid_on": "2026-02-14",
        "method": "bank transfer",
        "reference": "BT-88214",
    },
    "INV-2307": {
        "id": "INV-2307",
        "amount": 420.0,
        "currency": "EUR",
        "status": "open",
        "due_on": "2026-03-31",
    },
}


def _find(id: str) -> dict[str, object]:
    if id not in INVOICES:
        raise ToolError(f"There is no invoice {id}.")
    return INVOICES[id]


@tool(read_only=True)
async def get_invoice(id: str) -> dict[str, object]:
    """Look up an invoice."""
    await asyncio.sleep(LOOKUP_SECONDS)
    return _find(id)


@tool(read_only=True)
async def list_invoices() -> list[dict[str, object]]:
    """List the customer's invoices."""
    await asyncio.sleep(0.25)
    return list(INVOICES.values())


@tool(
    approval=Approval(
        owner="finance",
        expires=3600,
        summary=lambda args, _: f"Refund EUR {args['amount']:,.2f} of {args['id']}",
    )
)
async def refund(id: str, amount: float) -> dict[str, object]:
    """Refund all or part of a paid invoice."""
    await asyncio.sleep(0.4)
    invoice = _find(id)
    if invoice["status"] != "paid":
        raise ToolError(f"{id} has not been paid, so there is nothing to refund.")
    return {"id": id, "refunded": amount, "currency": "EUR", "reference": "RF-10442"}


billing = Agent(
    "billing",
    model="anthropic:scripted",
    instructions="You answer a customer's questions about their invoices.",
    tools=[get_invoice, list_invoices, refund],
)
