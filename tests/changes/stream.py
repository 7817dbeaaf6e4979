"""The changes stream, as a plain NATS client reads it."""

import contextlib
import json
from pathlib import Path

import jsonschema
import msgspec
import nats

from tests.crashes.cluster import until
from turnlog import Agent, Approval, tool
from turnlog.log.bookmarks import Bookmark
from turnlog.log.changes import READER
from turnlog.testing import Call, Reply

ROOT = Path(__file__).parents[2]
STREAM = "TURNLOG_CHANGES"
validator = jsonschema.Draft202012Validator(json.loads((ROOT / "schemas/change.json").read_text()))

START = ["run.queued", "run.running", "block.text", "turn.complete"]
ANSWER = ["turn.streaming", "block.text", "turn.complete", "run.finished"]
ASKING = [*START, "turn.streaming", "call.preparing", "block.text", "turn.complete"]
TOOL_RUN = [*ASKING, "call.queued", "call.running", "call.succeeded", *ANSWER]


@tool(read_only=True)
async def lookup(size: int = 2) -> str:
    """Look something up."""
    if size < 0:
        raise RuntimeError("the password is hunter2")
    return "x" * size


@tool(approval=Approval(owner="finance"))
async def refund(id: str, amount: float) -> str:
    """Refund an invoice."""
    return f"refunded {amount}"


billing = Agent("billing", "anthropic:m", tools=[lookup, refund])


def model(request):
    """A message is the name of a tool, and its arguments."""
    if request.results:
        return Reply("Done.")
    name, _, args = request.user_text.partition(" ")
    return Reply("One moment.", Call(name, json.loads(args or "{}")))


@contextlib.asynccontextmanager
async def jetstream(url):
    connection = await nats.connect(url, reconnect_time_wait=0.1)
    try:
        yield connection.jetstream()
    finally:
        await connection.close()


async def stored(js, conversation="*"):
    subscription = await js.subscribe(f"turnlog.changes.*.{conversation}.>", ordered_consumer=True)
    info = await subscription.consumer_info()
    changes = []
    for _ in range(info.num_pending + info.delivered.consumer_seq):
        message = await subscription.next_msg(20)
        changes.append(change := json.loads(message.data))
        assert message.subject == "turnlog.changes.{tenant}.{conversation}.{kind}".format(**change)
        assert message.headers["Nats-Msg-Id"] == change["id"]
    await subscription.unsubscribe()
    return changes


async def read(app, conversation="*"):
    """Once the projector has got to the end of the log."""
    await announced(app)
    async with jetstream(app.settings.nats_url) as js:
        return await stored(js, conversation)


async def announced(app):
    log = app.conversations.sources.log

    async def at_the_end():
        return [await Bookmark(log, READER, p).read() for p in range(log.partitions)] == [
            await log.last_seq(p) for p in range(log.partitions)
        ]

    await until(at_the_end)


def kinds(changes):
    return [change["kind"] for change in changes]


def plain(item):
    return json.loads(msgspec.json.encode(item))
