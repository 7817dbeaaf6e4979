import os

import pytest

from tests.crashes.conftest import cluster  # noqa: F401
from tests.observability.receiver import receiving


@pytest.fixture(autouse=True)
def _no_outside_collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def receiver(monkeypatch, _no_outside_collector):
    async with receiving(monkeypatch) as receiver:
        yield receiver


@pytest.fixture
def servers(turnlog_servers):
    return turnlog_servers
