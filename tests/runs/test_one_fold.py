"""The live view, a reload, a cold load and a replay are equal at every point of a run."""

import asyncio
import copy
import random

import pytest

from tests.runs.talk import PATIENCE, agents, every_format, forget
from turnlog import Approval, CallContext, tool
from turnlog.core.view import View
from turnlog.testing import Call, Cut, Interleave, Reply, Sleep, Text, Thinking, Wait


@tool
async def look(query: str, call: CallContext) -> str:
    call.progress("looking")
    await asyncio.sleep(0.005)
    return query.upper()


@tool(private=True)
def peek(query: str) -> str:
    raise ValueError(query)


@tool(approval=Approval(owner="finance"))
def pay(query: str) -> str:
    return "paid"


AGENTS = agents(look, peek, pay, show_thinking=False)
WORDS = ["paid", "über", "😀", "a\\b", '"', "line\n", "\0"]
CAUSES = {
    "preparing": {"frame"},
    "queued": {"call_queued", "call_decided"},
    "awaiting_approval": {"approval_requested"},
    "running": {"call_started"},
    "succeeded": {"call_succeeded"},
    "failed": {"call_failed"},
    "cancelled": {"call_decided", "turn_ended"},
}


def random_reply(rng, *ending, calls):
    def words():
        return " ".join(rng.choices(WORDS, k=rng.randint(1, 4)))

    names = rng.choices(["look", "peek", "pay", "missing"], k=calls)
    blocks = [Text(words(), pace=0.002), *(Call(n, {"query": words()}, pace=0.002) for n in names)]
    rng.shuffle(blocks)
    close = rng.sample(range(len(blocks)), len(blocks))
    return Reply(Thinking(words(), pace=0.002), Interleave(*blocks, close=close), *ending)


async def record(client, id, seen):
    view = View(id)
    async for update in client.updates(id):
        whole = {(block.turn, block.index) for block in update.blocks}
        assert not whole & {(delta.turn, delta.index) for delta in update.deltas}
        view.apply(update)
        seen.append(copy.deepcopy(view))


async def caught_up(client, view):
    """A viewer who left with `view` and comes back."""
    updates = client.updates(view.id, after=view.seq)
    view.apply(await anext(updates))
    await updates.aclose()
    return view


@every_format
@pytest.mark.parametrize("seed", range(2))
async def test_live_equals_reload_equals_cold_load_equals_replay(
    talk, shared_harness, format, seed
):
    rng, gate = random.Random(f"{format}{seed}"), asyncio.Event()
    talk.script(
        random_reply(rng, Sleep(0.01), Cut(), calls=1),
        random_reply(rng, calls=3),
        random_reply(rng, Text(["so far", Wait(gate), " so good"]), Call("pay", "{}"), calls=2),
        random_reply(rng, Call("pay", {"query": "last"}), calls=0),
        random_reply(rng, calls=0),
    )
    await talk.send()
    seen = {talk.user: [], talk.operator: []}
    viewers = [asyncio.create_task(record(client, talk.id, to)) for client, to in seen.items()]

    async with shared_harness.serve(AGENTS, only=["gateway"]) as other:

        async def load_cold():
            await anext(talk.operator.conversations())  # A list waits for the projector.
            for client, cold in ((talk.user, other.user), (talk.operator, other.operator)):
                await forget(other)
                view = await cold.view(talk.id)
                assert view == await client.view(talk.id, at=view.seq)

        def at_rest(view):
            paused = view.answer.endswith("so far") and not gate.is_set()
            return paused or view.runs[0].status in ("waiting", "finished")

        while not (view := await talk.until(at_rest)).runs[0].ended_at:
            await load_cold()
            if view.runs[0].status == "running":
                gate.set()
            for card in view.calls:
                if card.state == "awaiting_approval":
                    await rng.choice([talk.operator.approve, talk.operator.reject])(
                        talk.id, card.id
                    )
                    await load_cold()
        await load_cold()

        async with asyncio.timeout(PATIENCE):
            while any(not to or to[-1].seq < view.seq for to in seen.values()):
                assert not any(viewer.done() and viewer.result() for viewer in viewers)
                await asyncio.sleep(0.01)
        for viewer in viewers:
            viewer.cancel()
        for (client, views), cold in zip(seen.items(), (other.user, other.operator), strict=True):
            final = await client.view(talk.id)
            assert len(views) > 5 and views[-1] == final
            for live in views:
                assert live == await client.view(talk.id, at=live.seq)
            for live in rng.sample(views[:-1], 5):
                assert await caught_up(cold, live) == final

    events = {(event.seq, event.offset): event for event in await talk.events()}
    for card in (block for block in final.blocks if block.kind == "call"):
        for step in card.history:
            cause = events[step.seq, step.offset]
            assert cause.type in CAUSES[step.state] and cause.at == step.at
            if cause.type == "frame":
                assert card.provider_id in cause.data
            else:
                assert cause.data.get("call", card.id) == card.id
    turns = [turn.turn for turn in final.turns if turn.role == "assistant"]
    for turn, request in zip(turns, talk.requests, strict=True):
        assert "".join(e.data for e in events.values() if e.turn == turn).encode() == request.sent
