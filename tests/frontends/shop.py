"""The agents that the pages talk to."""

import asyncio
import base64

from tests.runs.talk import agents
from turnlog import Agent, Approval, ToolError, tool

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
LOCATE = {"name": "locate", "description": "Where the user is.", "parameters": {"type": "object"}}
effects = []
released = set()


@tool(read_only=True)
async def get_invoice(id: str) -> dict[str, str]:
    """Look up an invoice."""
    if id == "none":
        raise ToolError("There is no such invoice.")
    return {"id": id, "status": "paid"}


@tool(read_only=True)
async def slow(key: str) -> str:
    """Take until the test says."""
    while key not in released:
        await asyncio.sleep(0.01)
    return "at last"


@tool(read_only=True)
async def repeat(times: int) -> str:
    """Give a long result."""
    return "ab" * times


@tool(approval=Approval())
async def pay(amount: int) -> str:
    """Pay, if the user agrees."""
    effects.append(amount)
    return f"paid {amount}"


@tool(approval=Approval(owner="finance"))
async def refund(amount: int) -> str:
    """Refund, if finance agrees."""
    effects.append(-amount)
    return f"refunded {amount}"


@tool(private=True)
async def score(key: str) -> str:
    """Score the customer."""
    return "secret result"


@tool(private=True, approval=Approval())
async def consent(key: str) -> str:
    """Check the customer, if they agree."""
    return "secret result"


@tool(external=True, approval=Approval())
def sign(text: str) -> str:
    """Sign in the browser."""


TOOLS = [get_invoice, slow, repeat, pay, refund, score, consent, sign]
AGENTS = [*agents(*TOOLS), Agent("discreet", "anthropic:m", tools=TOOLS, show_thinking=False)]
