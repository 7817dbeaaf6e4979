import pytest

from tests.scripted.clients import CLIENTS
from turnlog.testing import ScriptedProvider


@pytest.fixture
async def provider():
    async with ScriptedProvider(models=["m", "other"]) as provider:
        yield provider


@pytest.fixture(params=CLIENTS)
async def client(request, provider):
    client = CLIENTS[request.param](provider)
    async with client.sdk:
        yield client
