import pytest

from tests.runs.talk import agents, every_format, texts
from turnlog import Approval, tool
from turnlog.errors import Conflict, Forbidden, NotFound
from turnlog.replay import replay_file
from turnlog.testing import Call, Reply, Stall, Text

PAID = []


@tool
def pay(amount: int) -> str:
    """Pay."""
    PAID.append(amount)
    return "receipt-77"


@tool(read_only=True)
def look() -> str:
    """Look."""
    return "seen-55"


@tool(approval=Approval())
def wire() -> str:
    """Wire money."""
    return "wired"


AGENTS = agents(pay, look, wire)


async def regenerate(talk, run=None):
    return await talk.wait((await talk.user.regenerate(talk.id, run)).run)


@every_format
async def test_regenerating_erases_nothing_and_the_model_keeps_the_side_effect(talk, format):
    PAID.clear()
    talk.script(Reply(Call("pay", {"amount": 5}), Call("look")), Reply("Old."), Reply("New."))
    before = await talk.ask("Pay.")
    view = await regenerate(talk)
    assert (texts(view), view.blocks[: len(before.blocks)]) == (["Pay.", "New."], before.blocks)
    assert [t.status for t in view.turns] == ["complete", "superseded", "superseded", "complete"]
    sent = talk.requests[-1].raw
    assert (b"receipt-77" in sent, b"seen-55" in sent, b"Old." in sent) == (True, False, False)
    assert PAID == [5]
    assert replay_file(await talk.operator.export(talk.id)) == await talk.operator.view(talk.id)


@every_format
async def test_an_edit_supersedes_its_message_and_all_that_followed(talk, format):
    talk.script(*(Reply(f"Answer {n}.") for n in range(4)))
    for n in range(3):
        await talk.ask(f"Question {n}.", id=f"m{n}")
    view = await talk.ask("Better.", id="m1", replaces=1)
    assert texts(view) == ["Question 0.", "Answer 0.", "Better.", "Answer 3."]
    assert b"Question 1" not in talk.requests[-1].raw
    assert (await talk.send("Better.", id="m1", replaces=1)).run == 3
    for run in (1, 2):
        with pytest.raises(Conflict, match="already replaced"):
            await talk.user.regenerate(talk.id, run)


async def test_an_earlier_answer_can_be_regenerated_again_and_again(talk):
    talk.script(*(Reply(f"Answer {n}.") for n in range(4)))
    await talk.ask("One.")
    await talk.ask("Two.")
    assert texts(await regenerate(talk, 0)) == ["One.", "Answer 2."]
    assert texts(await regenerate(talk)) == ["One.", "Answer 3."]


@pytest.mark.parametrize("busy", [Reply(Text(["Half", Stall()])), Reply(Call("wire"))])
async def test_regenerating_stops_what_is_going_on_and_what_is_queued(talk, busy):
    talk.script(busy, Reply("New."))
    await talk.send("Go.")
    await talk.until(lambda view: view.answer or view.runs[0].status == "waiting")
    await talk.send("Queued.")
    view = await regenerate(talk)
    assert [run.status for run in view.runs] == ["cancelled", "cancelled", "finished"]
    assert texts(view) == ["Go.", "New."]


async def test_only_the_user_regenerates(talk):
    talk.script(Reply("One."))
    await talk.ask()
    with pytest.raises(Forbidden):
        await talk.operator.regenerate(talk.id)
    for refused in (talk.app.client("eve").regenerate(talk.id), talk.user.regenerate(talk.id, 5)):
        with pytest.raises(NotFound):
            await refused
