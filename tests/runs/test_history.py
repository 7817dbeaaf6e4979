"""Requests stay well formed when the model, the provider or the agent changes.

The scripted provider refuses what the real ones do, and `talk` fails a test that made it refuse.
"""

import itertools
import json

import pytest

from tests.providers.streams import Messages, Responses
from tests.runs.talk import FORMATS, agents, states
from turnlog import Agent, Approval, ToolError, tool
from turnlog.testing import Call, Raw, Reply, Stall, Thinking

ran = []


@tool
def look(id: str = "") -> str:
    ran.append(id)
    if id == "bad":
        raise ToolError("No such thing.")
    return id


@tool(approval=Approval())
def pay() -> str:
    return "paid"


AGENTS = [*agents(look, pay), Agent("bare", "anthropic:other")]


def sse(*events):
    frames = (f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
    return Raw("".join(frames).encode())


async def ask_each(talk):
    talk.script(lambda _: Reply(Thinking("New."), "Fine."))
    for talk.agent in [*FORMATS, "bare"]:
        assert (await talk.ask("And now?")).answer == "Fine."
        yield talk.requests[-1].raw


@pytest.mark.parametrize(("format", "then"), list(itertools.permutations(FORMATS, 2)))
async def test_every_way_that_a_call_can_end_goes_to_every_other_provider(talk, format, then):
    calls = Call("look", id="c.1"), Call("look", {"id": "bad"}), Call("no such"), Call("pay")
    talk.script(
        Reply(Thinking("Old."), *calls),
        Reply(Thinking("Old."), Call("look", {"id": "a long one"}, id="c.1"), stop="length"),
        Reply(Thinking("Old."), "Half", Call("look", ['{"id', Stall()])),
    )
    view = await talk.ask()
    await talk.user.reject(talk.id, view.calls[3].id)
    await talk.until(lambda view: len(view.calls) == 6 and view.calls[5].args_text)
    talk.script(Reply(Call("look", id="c.1")), Reply("Done."))
    talk.agent = then
    assert (await talk.ask("Over to you.", when_busy="interrupt")).answer == "Done."
    assert b"Old." not in talk.requests[-1].raw
    async for request in ask_each(talk):
        for told in ("No such thing.", "no tool named", "rejected", "cut off", "stopped", "Half"):
            assert told.encode() in request


SEARCHES = {
    "anthropic": (
        sse(
            {"type": "message_start", "message": {}},
            Messages.call(0, "srvtoolu_1", "look", "server_tool_use", input={}),
            Messages.stop(0),
        ),
        sse(
            Messages.start(1, "web_search_tool_result", tool_use_id="srvtoolu_1", content=[]),
            Messages.stop(1),
            *Messages.end(),
        ),
    ),
    "openai": (
        sse(Responses.item("added", 0, "mcp_call", id="mcp_1", name="look", arguments="")),
        sse(
            Responses.item(
                "done", 0, "mcp_call", id="mcp_1", name="look", arguments="{}", output="found"
            ),
            Responses.end(),
        ),
    ),
}


@pytest.mark.parametrize("format", SEARCHES)
@pytest.mark.parametrize("stopped", [False, True])
async def test_a_providers_own_call_settles_undispatched_and_breaks_no_request(
    talk, format, stopped
):
    ran.clear()
    begun, ended = SEARCHES[format]
    talk.script(Reply(begun, Stall() if stopped else ended))
    await talk.send()
    if stopped:
        await talk.until(lambda view: view.calls)
        await talk.user.cancel(talk.id)
    (card,) = (await talk.ended()).calls
    assert (card.executor, card.state) == ("provider", "cancelled" if stopped else "succeeded")
    assert "queued" not in states(card) and len(talk.requests) == 1
    id = card.provider_id.encode()
    returned = [id in request async for request in ask_each(talk)]
    assert returned == [each == format and not stopped for each in [*FORMATS, "bare"]]
    assert ran == []
