"""An app whose tools keep a ledger, and a conversation with it."""

from turnlog import Agent, Approval, CallContext, tool
from turnlog.testing import Call, Reply, Thinking

LEDGER = []


@tool(read_only=True)
async def get_invoice(id: str, call: CallContext) -> dict[str, str]:
    """Look up an invoice."""
    LEDGER.append(("get_invoice", id, call.user.subject, call.user.tenant))
    return {"id": id, "status": "paid"}


@tool(approval=Approval(owner="finance"))
async def refund(id: str, amount: float) -> str:
    """Refund an invoice."""
    LEDGER.append(("refund", id, amount))
    return f"Refunded {amount}."


@tool
async def email(to: str) -> str:
    """Send the receipt."""
    LEDGER.append(("email", to))
    return "Sent."


@tool(approval=Approval())
async def close_account() -> str:
    """Close the account."""
    LEDGER.append(("close_account",))
    return "Closed."


TOOLS = [get_invoice, refund, email, close_account]
AGENTS = [
    Agent(format, f"{format}:m", instructions="Be brief.", tools=TOOLS)
    for format in ("anthropic", "openai", "openai-chat")
]

LOOKUP = Reply(Thinking("Hm."), "Let me check \0 \U0001f9fe.", Call("get_invoice", {"id": "INV-1"}))
REFUND = Reply(Call("refund", {"id": "INV-1", "amount": 120}))


async def refunded(talk):
    """Turn 1 looks up, turn 2 refunds after an approval, and turn 3 answers."""
    talk.script(LOOKUP, REFUND, Reply("Refunded."))
    await talk.ask("Refund INV-1.")
    await talk.operator.approve(talk.id, "2.0")
    await talk.ended()
    LEDGER.clear()
    talk.requests.clear()
    return await talk.operator.view(talk.id)
