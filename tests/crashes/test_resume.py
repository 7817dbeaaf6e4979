"""Work goes on, or ends with the truth, when the process that held it goes away."""

import asyncio
import signal

from tests.crashes.cluster import restart, until
from tests.crashes.ledger_app import billing
from turnlog.core.view import View
from turnlog.testing import Call, Reply, Stall, Text, Wait

EVERYTHING = "ingest,projector,dispatcher,approvals,gateway"


async def following(client, view):
    await client.wait(view.id, view=view)


async def test_a_killed_worker_leaves_an_unknown_outcome_or_a_retry_with_the_same_key(cluster):
    (server,) = await cluster.start(EVERYTHING)
    user, operator = cluster.client(server), cluster.client(server, "boss", ["operator"])
    both = Reply(Call("pay", {"ref": "A"}), Call("sync", {"ref": "A"}))
    cluster.provider.script(both, Reply("I will check."))
    cluster.ledger.hold.touch()
    await user.send("c", "billing", "Pay A.")
    await until(lambda: len(cluster.ledger.entries()) == 2)
    server.kill()
    cluster.ledger.hold.unlink()
    server.start()

    view = await until(lambda: user.wait("c"))
    paid, synced = view.calls
    assert (paid.state, paid.reason, paid.may_have_run) == ("failed", "outcome_unknown", True)
    assert (synced.state, view.runs[0].status) == ("succeeded", "finished")
    entries = cluster.ledger.entries()
    assert sorted(entry["tool"] for entry in entries) == ["pay", "sync", "sync"]
    assert len({entry["key"] for entry in entries if entry["tool"] == "sync"}) == 1
    assert "may have taken effect" in cluster.provider.requests[-1].results[0].content

    async def unresolved():
        return [call.id async for call in operator.calls(unresolved=True)]

    assert await until(unresolved) == [paid.id]


async def test_a_viewer_sees_one_whole_answer_though_the_server_is_stopped_and_killed(cluster):
    (server,) = await cluster.start(EVERYTHING, drain=0.1)
    user, live = cluster.client(server), View("c")
    halves = [Reply(Text([half, Stall()])) for half in ("First", "Second")]
    cluster.provider.script(*halves, Reply("The whole answer."))
    await user.send("c", "billing", "Tell me.")
    viewer = asyncio.create_task(following(user, live))
    for shown, number in (("First", signal.SIGTERM), ("Second", signal.SIGKILL)):
        await until(lambda shown=shown: live.answer == shown)
        server.signal(number)
        await server.exit_code()
        server.start()
    await viewer

    assert [turn.status for turn in live.turns[1:]] == ["superseded", "superseded", "complete"]
    assert [block.text for block in live.transcript] == ["Tell me.", "The whole answer."]
    assert live == await user.view("c")


async def test_a_viewer_cut_off_after_a_tool_gets_exactly_what_it_missed(cluster):
    gateway, _ = await cluster.start("gateway", "ingest,dispatcher", lease=10)
    user, live, gate, shown = cluster.client(gateway), View("c"), asyncio.Event(), []
    answer = Text(["It is", Wait(gate), " paid", " now."])
    cluster.provider.script(Reply("Paying.", Call("pay", {"ref": "A"})), Reply(answer))
    await user.send("c", "billing", "Pay A.")
    async for _ in user.follow("c", view=live):
        if gate.is_set():
            shown.append([(block.kind, block.turn) for block in live.blocks])
            assert "It is paid now.".startswith(live.answer) and live.answer.startswith("It is")
        elif live.answer == "It is":
            gateway.kill()
            gate.set()
            gateway.start()

    assert shown == [[("text", 0), ("text", 1), ("call", 1), ("text", 2)]] * len(shown)
    assert (live.answer, live) == ("It is paid now.", await user.view("c"))


async def test_sigterm_lets_a_tool_and_an_answer_finish(cluster):
    (server,) = await cluster.start(EVERYTHING)
    user, gate = cluster.client(server), asyncio.Event()
    slow = Reply(Text(["Half", Wait(gate), " and half."]))
    cluster.provider.script(Reply(Call("pay", {"ref": "A"})), slow, Reply("Paid."))
    cluster.ledger.hold.touch()
    await user.send("tool", "billing", "Pay A.")
    await until(cluster.ledger.entries)
    await user.send("answer", "billing", "Tell me.")
    await cluster.provider.request(1)

    async def draining():
        return not await server.is_ready()

    server.process.terminate()
    await until(draining)
    gate.set()
    cluster.ledger.hold.unlink()
    assert await server.exit_code() == 0
    assert len(cluster.provider.requests) == 2, "It took new work while draining."
    server.start()

    paid, answered = await until(lambda: user.wait("tool")), await user.wait("answer")
    assert (paid.calls[0].state, paid.answer) == ("succeeded", "Paid.")
    assert (len(answered.turns), answered.answer) == (2, "Half and half.")


async def test_a_nats_restart_takes_over_neither_a_long_tool_nor_a_long_stream(turnlog, ledger):
    lease, gate, words = 2, asyncio.Event(), [f"{number} " for number in range(100)]
    async with (
        turnlog.serve(billing, lease_seconds=lease) as app,
        turnlog.serve(billing, provider=app.provider, lease_seconds=lease),
    ):
        slow = Reply(Text([*words, Wait(gate), "end"], pace=0.02))
        app.provider.script(Reply(Call("pay", {"ref": "A"})), slow, Reply("Paid."))
        ledger.hold.touch()
        await app.user.send("tool", "billing", "Pay A.")
        await until(ledger.entries)
        await app.user.send("answer", "billing", "Count.")
        live = View("answer")
        viewer = asyncio.create_task(following(app.user, live))
        await until(lambda: live.answer)

        await asyncio.to_thread(turnlog.servers.nats.kill)
        await asyncio.sleep(1.25 * lease)
        await restart(turnlog.servers.nats)
        # Long enough for a redelivery, and for the other worker to give up on the claimant.
        await asyncio.sleep(2 * lease)
        gate.set()
        ledger.hold.unlink()
        await viewer

        paid = await app.user.wait("tool")
        assert (paid.calls[0].state, len(ledger.entries())) == ("succeeded", 1)
        assert (len(live.turns), live.answer) == (2, "".join(words) + "end")
