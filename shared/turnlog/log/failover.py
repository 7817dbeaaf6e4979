"""Choosing among the nodes of a cluster, and leaving one that cannot reach the others."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator
from typing import Any

import nats.errors
import structlog
from nats.aio.client import Client

from turnlog.tasks import beside

logger = structlog.get_logger()

_PROBE_SECONDS, _MISSES = 1.0, 3

RECONNECTING: dict[str, Any] = {
    "max_reconnect_attempts": -1,
    "reconnect_time_wait": 0.2,
    "ping_interval": 5,
    # The nodes are tried in turn, so the one that was just left comes last.
    "dont_randomize": True,
}


def nodes(url: str) -> list[str]:
    """Shuffled, so that processes spread over them."""
    urls = [each.strip() for each in url.split(",") if each.strip()]
    return random.sample(urls, len(urls))


def in_cluster(nc: Client) -> bool:
    return bool(nc._server_info.get("cluster"))


@contextlib.asynccontextmanager
async def staying_with_majority(nc: Client) -> AsyncIterator[None]:
    """A node that is cut off keeps its clients and answers their pings, and can store nothing."""
    async with beside(_watch(nc)) if in_cluster(nc) else contextlib.nullcontext():
        yield


async def _watch(nc: Client) -> None:
    misses, loop = 0, asyncio.get_running_loop()
    while True:
        due = loop.time() + _PROBE_SECONDS
        misses = misses + 1 if nc.is_connected and not await _reaches_leader(nc) else 0
        if misses >= _MISSES and nc.is_connected:
            logger.warning("nats_node_left", node=nc._server_info.get("server_name"))
            # An orderly close would wait for a node that may be frozen.
            nc._transport._io_writer.transport.abort()  # type: ignore[union-attr]
            await nc.force_reconnect()
            misses = 0
        await asyncio.sleep(due - loop.time())


async def _reaches_leader(nc: Client) -> bool:
    """Only the cluster's leader answers this without an error."""
    with contextlib.suppress(nats.errors.Error, TimeoutError):
        async with asyncio.timeout(_PROBE_SECONDS):
            return b'"error"' not in (await nc.request("$JS.API.INFO", b"", _PROBE_SECONDS)).data
    return False
