from turnlog import Agent, Approval, CallContext, tool


@tool(approval=Approval(owner="finance", expires=3600))
def refund(id: str, amount: float, call: CallContext) -> str:
    """Refund an invoice."""
    return f"Refunded {amount} of {id}, at the request of {call.user.subject}."


refunds = Agent("refunds", model="anthropic:claude-sonnet-5-5", tools=[refund])
