"""An app whose tools note each start in a file, which the product knows nothing of."""

import asyncio
import json
import os
import time
from pathlib import Path

from turnlog import Agent, Approval, CallContext, tool


def note(name, ref, call):
    entry = {
        "tool": name,
        "ref": ref,
        "conversation": call.conversation,
        "call": call.id,
        "key": call.idempotency_key,
        "pid": os.getpid(),
        "at": time.time(),
    }
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(json.dumps(entry) + "\n")


def is_held():
    """A test keeps tools running for as long as this file exists."""
    return Path(os.environ["LEDGER"]).with_name("hold").exists()


async def linger(seconds):
    await asyncio.sleep(seconds)
    while is_held():
        await asyncio.sleep(0.02)


@tool
def pay(ref: str, call: CallContext, seconds: float = 0) -> str:
    """Pay, on a thread. It is not safe to repeat."""
    note("pay", ref, call)
    time.sleep(seconds)
    while is_held():
        time.sleep(0.02)
    return f"paid {ref}"


@tool(idempotent=True)
async def sync(ref: str, call: CallContext, seconds: float = 0) -> str:
    """Safe to repeat."""
    note("sync", ref, call)
    await linger(seconds)
    return f"synced {ref}"


@tool(approval=Approval(owner="finance"))
async def refund(ref: str, call: CallContext, seconds: float = 0) -> str:
    """Needs an approval, and is not safe to repeat."""
    note("refund", ref, call)
    await linger(seconds)
    return f"refunded {ref}"


FORMATS = ("anthropic", "openai", "openai-chat")
MODELS = [f"{format}:m" for format in FORMATS]
billing = Agent("billing", MODELS[0], models=MODELS[1:], tools=[pay, sync, refund])
