"""What a batch keeps in memory between commits."""

import pytest

from turnlog import Agent
from turnlog.core.address import Address
from turnlog.live import batch
from turnlog.store.projection import Checkpoint


@pytest.mark.parametrize(("room", "running", "resting"), [(1 << 20, 3, 1), (1, 1, 0)])
async def test_running_conversations_are_kept_while_they_fit(
    turnlog, monkeypatch, room, running, resting
):
    monkeypatch.setattr(batch, "_KEPT_COUNT", 1)
    monkeypatch.setattr(batch, "_KEPT_BYTES", room)
    async with turnlog.serve(Agent("a", "openai:m"), only=["gateway"]) as app:
        log, database, *_ = app.conversations.sources
        ids = [id for n in range(99) if log.of(Address("default", id := f"c{n}")).partition == 0]
        for id in ids[:6]:
            await app.user.send(id, "a", "Hi.")
            if id in ids[:3]:
                await app.user.cancel(id)
        folded, end = batch.Backlog(log, database, Checkpoint(0, 0, b"")), await log.last_seq(0)
        await folded.add([await log.get(0, seq=seq) for seq in range(1, end + 1)])
        await folded.commit()
    kept = [each.address.conversation for each in folded._followed.values()]
    assert kept == ids[3 - resting : 3] + ids[6 - running : 6]
