import pytest

from turnlog import Agent
from turnlog.core.events import FrontTool
from turnlog.testing import Call, Reply


async def test_ask_takes_the_options_of_send(turnlog):
    async with turnlog.serve(Agent("a", "anthropic:any")) as app:
        app.provider.script(Reply(Call("pick")), Reply("Edited."))
        view = await app.user.ask("c", "a", "Pick.", tools=[FrontTool("pick")])
        assert view.calls[0].waits_for == "user:user"

        view = await app.user.ask("c", "a", "Never mind.", replaces=0)
        assert (view.turns[0].status, view.answer) == ("superseded", "Edited.")

        with pytest.raises(TypeError, match="replace"):
            await app.user.ask("c", "a", "Misspelt.", replace=0)
