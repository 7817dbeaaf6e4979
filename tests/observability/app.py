"""An app whose tools make spans and log lines of their own."""

import logging

import structlog
from opentelemetry import trace

from turnlog import Agent, Approval, ToolError, tool

tracer = trace.get_tracer("billing")


@tool(read_only=True, retry_on=ConnectionError)
async def lookup(id: str) -> str:
    with tracer.start_as_current_span("query"):
        structlog.get_logger().info("looking")
        return f"{id} is paid"


@tool(approval=Approval(owner="finance"))
def refund(id: str) -> str:
    with tracer.start_as_current_span("bank"):
        logging.getLogger("billing").warning("calling the %s", "bank")
        return f"{id} refunded"


@tool
def broken(id: str, told: bool = False) -> str:
    raise (ToolError if told else KeyError)(f"no invoice {id}")


billing = Agent("billing", "anthropic:m", tools=[lookup, refund, broken])
