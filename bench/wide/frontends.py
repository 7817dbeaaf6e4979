"""The CPU of a run through each front-end protocol, against the native updates."""

from collections.abc import AsyncIterator
from functools import partial
from statistics import median
from typing import Any
from uuid import uuid4

from msgspec import Struct, json

from bench.deployment import Deployment, deploy
from bench.measures import OnText
from bench.rows import Row
from bench.session import Session
from bench.workload import PROMPT, expect

_ROUNDS = 5


class _Event(Struct, gc=False):
    type: str
    delta: str = ""


_decode = json.Decoder(_Event).decode


def _ag_ui(conversation: str) -> Any:
    message = {"id": uuid4().hex, "role": "user", "content": PROMPT}
    return {"threadId": conversation, "runId": "run", "messages": [message], "tools": []}


def _ai_sdk(conversation: str) -> Any:
    message = {"id": uuid4().hex, "role": "user", "parts": [{"type": "text", "text": PROMPT}]}
    return {"id": conversation, "trigger": "submit-message", "messages": [message]}


# The route, its body, and the types of a text's delta and of the last event.
_PROTOCOLS = {
    "AG-UI": ("ag-ui", _ag_ui, "TEXT_MESSAGE_CONTENT", "RUN_FINISHED"),
    "the AI SDK stream": ("ai-sdk", _ai_sdk, "text-delta", "finish"),
}


async def _run(turnlog: Deployment, protocol: str, conversation: str, on_text: OnText) -> None:
    route, body, delta, last = _PROTOCOLS[protocol]
    chunks: list[bytes] = []
    await turnlog.http.stream(f"/v1/{route}/{turnlog.agent}", body(conversation), chunks.append)
    lines = b"".join(chunks).split(b"\n")
    events = [_decode(line[6:]) for line in lines if line.startswith(b"data: {")]
    expect(events[-1].type == last, f"the stream ended with {events[-1].type}")
    on_text("".join(event.delta for event in events if event.type == delta))


class Frontends:
    name = "frontends"

    async def __call__(self, session: Session) -> AsyncIterator[Row]:
        cpu: dict[str, list[float]] = {name: [] for name in ("native", *_PROTOCOLS)}
        async with deploy(session.rig) as turnlog:
            ways = {"native": turnlog.run} | {p: partial(_run, turnlog, p) for p in _PROTOCOLS}
            # In turns, so that a machine whose speed drifts affects all alike.
            for _ in range(1 if session.quick else _ROUNDS):
                for name, turnlog.run in ways.items():
                    users = session.count("throughput")
                    figures = await turnlog.measure("throughput", users, session.seconds)
                    cpu[name].append(figures["cpu_ms"])
        session.keep("frontends", {f"{name} cpu_ms": each for name, each in cpu.items()})
        native = median(cpu["native"])
        for name in _PROTOCOLS:
            what = f"CPU of a run through {name}"
            yield Row(what, median(cpu[name]), "ms", "native updates", native, at_most="1.2")


CASES = [Frontends()]
