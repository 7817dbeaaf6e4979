import asyncio
import os

from faststream import FastStream
from faststream.nats import NatsBroker

from turnlog.changes import Call, Change, subscriber

app = FastStream(broker := NatsBroker(os.environ["TURNLOG_NATS_URL"]))


@subscriber(broker, "billing", "call.succeeded", tool="refund")
async def book(change: Change[Call]) -> None:
    print(change.id, change.item.args, change.item.result, change.item.approval.by, flush=True)


asyncio.run(app.run())
