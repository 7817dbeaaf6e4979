"""Pytest fixtures that run an app against the scripted provider, on real servers.

They are plain fixtures that return an async context manager, so any async plugin for pytest will
do. Pytest loads this module in every session, so the rest is imported on first use.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from turnlog.testing.harness import Harness
    from turnlog_services.servers import Servers


@pytest.fixture(scope="session")
def turnlog_servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Servers]:
    """A nats-server and a Postgres for the whole session."""
    from turnlog_services.servers import Servers

    with Servers(tmp_path_factory.mktemp("turnlog")) as servers:
        yield servers


@pytest.fixture
def turnlog(turnlog_servers: Servers) -> Harness:
    """`async with turnlog.serve(agent) as app:` runs the services on an empty log and database."""
    from turnlog.testing.harness import Harness

    return Harness(turnlog_servers)
