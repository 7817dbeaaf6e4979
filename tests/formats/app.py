"""The app that the kept conversations were held with. Their waiting call needs its tool."""

import asyncio

from turnlog import Agent, Approval, CallContext, ToolError, tool


@tool(read_only=True)
async def get_invoice(id: str, call: CallContext) -> dict[str, str]:
    """Look up an invoice."""
    if id == "INV-0":
        raise ToolError("There is no such invoice.")
    call.progress({"looking for": id})
    # Long enough for the progress to be stored.
    await asyncio.sleep(0.5)
    return {"id": id, "status": "paid"}


@tool(approval=Approval(owner="finance"))
def refund(id: str, amount: float) -> str:
    """Refund an invoice."""
    return f"Refunded {amount:g} of {id}."


@tool
async def post_letter() -> None:
    """It never ends by itself."""
    await asyncio.Event().wait()


@tool(read_only=True)
def statement() -> str:
    """More than a NATS message holds."""
    return "A line of the statement.\n" * 45_000


MODELS = [f"{format}:m" for format in ("anthropic", "openai", "openai-chat")]
billing = Agent(
    "billing", MODELS[0], models=MODELS[1:], tools=[get_invoice, refund, post_letter, statement]
)
