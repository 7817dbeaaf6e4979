import pytest

from turnlog import Agent, tool
from turnlog.testing import Call, HttpError, Reply, Thinking


@tool(read_only=True)
def get_invoice(id: str) -> str:
    """Look up an invoice."""
    return 'paid "in full" \0 \x85 😀'


@tool(read_only=True)
def get_order(number: int) -> str:
    """Look up an order."""
    return "sent"


@pytest.mark.parametrize("format", ["anthropic", "openai", "openai-chat"])
async def test_every_request_is_shown_as_sent_after_the_app_has_changed(turnlog, cli, format):
    before = Agent("billing", f"{format}:old", instructions="Sei höflich.", tools=[get_invoice])
    async with turnlog.serve(before) as app:
        lookup = Reply(Thinking("Hm."), Call("get_invoice", {"id": "A"}))
        app.provider.script(lookup, HttpError(500, "oops", retry_after=0), Reply("Paid."))
        await app.ask("Is A paid?")
        sent = [request.raw for request in app.provider.requests]

    after = Agent("billing", f"{format}:new", instructions="Be brief.", tools=[get_order])
    async with turnlog.serve(after) as app:
        app.provider.script(Reply(Call("get_order", {"number": 1})), Reply("Sent."))
        view = await app.ask("And my order?")
        sent += [request.raw for request in app.provider.requests]

        turns = [turn.turn for turn in view.turns if turn.role == "assistant"]
        assert turns == [1, 2, 3, 5, 6]
        for turn, raw in zip(turns, sent, strict=True):
            assert await app.operator.sent_request("test", turn) == raw
        assert await cli(app, "request", "test", "3") == sent[2]
        assert b"Look up an invoice." in sent[2] and b"Look up an invoice." not in sent[3]
