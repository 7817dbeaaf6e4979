import pytest

from tests.frontends.pages import CLIENTS, Driver, Node


@pytest.fixture(scope="session")
async def driver():
    async with Driver.start() as driver:
        yield driver


@pytest.fixture(params=CLIENTS)
def node(request, driver):
    return Node(driver, request.param)


@pytest.fixture
async def page(node, talk):
    return await node.open(talk)
