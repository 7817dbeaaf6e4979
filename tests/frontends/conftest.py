import pytest

from tests.frontends.pages import CLIENTS, Node


@pytest.fixture(scope="module", params=CLIENTS)
async def node(request):
    async with Node.start(request.param) as node:
        yield node


@pytest.fixture
async def page(node, talk):
    return await node.open(talk)
