from turnlog import Agent, tool


@tool(read_only=True)
async def get_invoice(id: str) -> dict[str, str]:
    """Look up an invoice."""
    return {"id": id, "status": "paid"}


billing = Agent("billing", model="anthropic:claude-sonnet-5-5", tools=[get_invoice])
