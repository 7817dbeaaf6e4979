"""Fixtures for modules that share one served app, made of the module's `AGENTS`.

Such a module cannot use the `turnlog` fixture too, which empties the servers.
"""

import asyncio
import inspect
import itertools

import pytest

from turnlog.tasks import end

_numbers = itertools.count()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test that timed out would go on in the shared loop, and its app take later tests' work."""
    try:
        return (yield)
    except pytest.fail.Exception:
        if inspect.iscoroutinefunction(item.function):
            loop, code = asyncio.get_event_loop(), item.function.__code__
            tasks = asyncio.all_tasks(loop)
            left = [task for task in tasks if getattr(task.get_coro(), "cr_code", None) is code]
            loop.run_until_complete(end(left))
        raise


@pytest.fixture(scope="module")
def shared_harness(turnlog_servers):
    from turnlog.testing.harness import Harness

    return Harness(turnlog_servers)


@pytest.fixture(scope="module")
async def shared_app(request, shared_harness):
    settings = getattr(request.module, "SETTINGS", {})
    async with shared_harness.serve(request.module.AGENTS, **settings) as app:
        yield app


@pytest.fixture
async def talk(request, shared_app):
    """A new conversation, with the agent named by the test's `format`, or else the first."""
    from tests.runs.talk import Talk

    given = getattr(request.node, "callspec", None)
    talk = Talk(shared_app, f"c{next(_numbers)}", given and given.params.get("format"))
    shared_app.provider.requests.clear()
    shared_app.provider.script()
    yield talk
    await talk.close()
