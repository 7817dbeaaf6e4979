"""Tells approvers what waits for them, and when it no longer does."""

import asyncio
import json
import os

from faststream import FastStream
from faststream.nats import NatsBroker

from turnlog.changes import Call, Change, subscriber

broker = NatsBroker(os.environ["TURNLOG_NATS_URL"])
app = FastStream(broker)


def send(key: str, to: str, text: str) -> None:
    """Put your mail or chat here. A change can come twice, and then has the same `key`."""
    print(json.dumps({"key": key, "to": to, "text": text}), flush=True)


# One subscriber for both messages, so that the second never overtakes the first.
@subscriber(broker, "notifier", "call.*")
async def notify(change: Change[Call]) -> None:
    call, approval = change.item, change.item.approval
    if approval is None or change.kind == "call.resolved":
        return
    what = f"{call.name} in {change.conversation} (call {call.id})"
    if call.state == "awaiting_approval":
        asked = approval.summary or json.dumps(call.args)
        text = f"{what} waits until {approval.expires_at:%d %b %H:%M} UTC: {asked}"
    elif call.history[-2].state == "awaiting_approval":
        outcome = f"{approval.decision} by {approval.by}" if approval.decision else call.reason
        text = f"{what} no longer waits: {outcome}"
    else:
        return
    send(change.id, f"{change.tenant}/{approval.owner}", text)


if __name__ == "__main__":
    asyncio.run(app.run())
