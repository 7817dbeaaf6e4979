import contextlib

import pytest

from tests.crashes.cluster import Cluster, Ledger
from turnlog.testing import ScriptedProvider
from turnlog.testing.harness import Harness
from turnlog_services.servers import Servers


@pytest.fixture(scope="session")
def own_servers(tmp_path_factory):
    """Apart from the other tests' servers, since these get killed."""
    with Servers(tmp_path_factory.mktemp("crashes")) as servers:
        yield servers


@pytest.fixture
def servers(own_servers):
    own_servers.nats.start()
    own_servers.postgres.start()
    return own_servers


@pytest.fixture
def turnlog(servers):
    return Harness(servers)


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    """For tools that run in this process."""
    ledger = Ledger(tmp_path)
    monkeypatch.setenv("LEDGER", str(ledger.path))
    yield ledger
    ledger.hold.unlink(missing_ok=True)


@pytest.fixture
async def cluster(servers, turnlog, tmp_path):
    await turnlog._empty_servers()
    async with ScriptedProvider() as provider, contextlib.AsyncExitStack() as stack:
        yield Cluster(servers, provider, tmp_path, stack)
