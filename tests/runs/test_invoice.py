import pytest

from turnlog import Agent, Approval, tool
from turnlog.testing import Call, Reply


@tool(read_only=True)
async def get_invoice(id: str) -> dict[str, str]:
    """Look up an invoice."""
    return {"id": id, "status": "paid"}


@tool(approval=Approval(owner="finance"))
def refund(id: str, amount: float) -> str:
    """Refund an invoice."""
    return f"refunded {amount}"


@pytest.mark.parametrize("format", ["anthropic", "openai", "openai-chat"])
async def test_a_message_runs_a_tool_and_is_answered(turnlog, format):
    async with turnlog.serve(Agent("billing", f"{format}:m", tools=[get_invoice])) as app:
        app.provider.script(
            Reply("Let me check.", Call("get_invoice", {"id": "INV-2291"})), Reply("It is paid.")
        )
        view = await app.ask("Has INV-2291 been paid?")

        assert [run.status for run in view.runs] == ["finished"]
        assert [block.kind for block in view.blocks] == ["text", "text", "call", "text"]
        (card,) = view.calls
        assert card.result == {"id": "INV-2291", "status": "paid"}
        states = [step.state for step in card.history]
        assert states == ["preparing", "queued", "running", "succeeded"]
        assert view.answer == "It is paid."
        assert view == await app.user.view("test")
        assert [(each.id, each.status) async for each in app.user.conversations()] == [
            ("test", "finished")
        ]


async def test_an_approved_call_runs(turnlog):
    async with turnlog.serve(Agent("billing", "anthropic:m", tools=[refund])) as app:
        app.provider.script(Reply(Call("refund", {"id": "A", "amount": "5"})), Reply("Done."))
        view = await app.ask("Refund A.")
        assert view.runs[0].status == "waiting"

        (waiting,) = [call async for call in app.operator.approvals()]
        assert waiting.args == {"id": "A", "amount": 5}
        await app.operator.approve(waiting.conversation, waiting.id)

        view = await app.user.wait("test")
        assert (view.calls[0].result, view.answer) == ("refunded 5.0", "Done.")
