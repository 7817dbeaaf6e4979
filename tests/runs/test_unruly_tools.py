import asyncio
import sys
import threading

from tests.runs.talk import agents
from turnlog.testing import Call, Reply


async def leave() -> str:
    async def inner():
        sys.exit(2)

    return await asyncio.gather(inner())


async def fine() -> str:
    return "fine"


def lazy() -> list[str]:
    return (threading.current_thread().name for _ in range(1))


AGENTS = agents(leave, fine, lazy)


async def test_an_exit_in_a_tools_own_task_fails_only_that_call(talk):
    talk.script(Reply(Call("leave")), Reply(Call("fine")), Reply("."))
    assert [card.state for card in (await talk.ask()).calls] == ["failed", "succeeded"]


async def test_a_lazy_result_is_read_in_the_tools_thread(talk):
    talk.script(Reply(Call("lazy")), Reply("."))
    assert (await talk.ask()).calls[0].result == ["turnlog-app"]
