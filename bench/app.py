"""The app that turnlog serves. An agent is named for the provider's mode and its format."""

import os
import time

from bench.workload import FORMATS, INVOICE, MODEL
from turnlog import Agent, Approval, Model, tool


def model(mode: str, format: str = "anthropic") -> Model:
    url = f"{os.environ['BENCH_PROVIDER']}/{mode}"
    return Model(f"{format}:{MODEL}", base_url=url, api_key="mock")


@tool
async def get_invoice(id: str) -> str:
    """Look up an invoice."""
    return INVOICE


def _needing_approval():
    @tool(approval=Approval())
    async def get_invoice(id: str) -> str:
        """Look up an invoice."""
        return f"{time.monotonic()} {INVOICE}"

    return get_invoice


@tool
async def count_characters(text: str) -> int:
    """Count a text's characters."""
    return len(text)


@tool
async def make_text(size: int) -> str:
    """Make a text of that many characters."""
    return (INVOICE * (size // len(INVOICE) + 1))[:size]


_approved = _needing_approval()
_AGENTS = [
    Agent("hop-anthropic", model("hop"), tools=[get_invoice]),
    Agent("approval", model("unpaced"), tools=[_approved]),
    Agent("scripted-approval", model("scripted"), tools=[_approved]),
]
for _format in FORMATS:
    _tools = [get_invoice, count_characters, make_text]
    _AGENTS += [
        Agent(f"paced-{_format}", model("paced", _format), tools=[get_invoice]),
        Agent(f"unpaced-{_format}", model("unpaced", _format), tools=[get_invoice]),
        Agent(f"scripted-{_format}", model("scripted", _format), tools=_tools),
    ]
globals().update({agent.name: agent for agent in _AGENTS})
