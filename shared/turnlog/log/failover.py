"""Choosing among the nodes of a cluster, and leaving one that cannot reach the others."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import msgspec
import nats.errors
import structlog
from nats.aio.client import Client
from nats.protocol.parser import PERMISSIONS_ERR

from turnlog.nats_options import PARTITION_PREFIX
from turnlog.tasks import beside

logger = structlog.get_logger()

_PROBE_SECONDS, _MISSES = 1.0, 3
# Followers answer their leader's heartbeat every second.
_SILENT_NANOSECONDS = 1.5e9

RECONNECTING: dict[str, Any] = {
    "max_reconnect_attempts": -1,
    "reconnect_time_wait": 0.2,
    "ping_interval": 5,
    # No limit: a ping that waited for room in this queue would never find a server frozen.
    "flusher_queue_size": 0,
    # The nodes are tried in turn, so that the one that was just left can come last.
    "dont_randomize": True,
}


def nodes(url: str) -> list[str]:
    """Shuffled, so that processes spread over them."""
    urls = [each.strip() for each in url.split(",") if each.strip()]
    return random.sample(urls, len(urls))


def in_cluster(nc: Client) -> bool:
    return bool(nc._server_info.get("cluster"))


def has_majority(stream_info: dict[str, Any]) -> bool:
    """A leader that is cut off answers for up to 20 s more, from what it had. This tells."""
    group = stream_info.get("cluster", {})
    followers = group.get("replicas", ())
    heard = sum(0 < peer["active"] < _SILENT_NANOSECONDS for peer in followers)
    return bool(group.get("leader")) and 2 * heard >= len(followers)


@contextlib.asynccontextmanager
async def staying_with_majority(nc: Client) -> AsyncIterator[None]:
    """A node that is cut off keeps its clients and answers their pings, and can store nothing."""
    nc._process_err = partial(_on_refusal, nc)  # type: ignore[method-assign]
    async with beside(_watch(nc)) if in_cluster(nc) else contextlib.nullcontext():
        yield


async def _on_refusal(nc: Client, err_msg: str) -> None:
    """The client would close for good, as when a reload lowers a limit, in a process that lives."""
    if PERMISSIONS_ERR in err_msg:
        await Client._process_err(nc, err_msg)
    else:
        logger.warning("nats_error", error=err_msg.strip("'"))
        await nc._process_op_err(nats.errors.Error(err_msg))


async def _watch(nc: Client) -> None:
    misses, loop = 0, asyncio.get_running_loop()
    while True:
        due = loop.time() + _PROBE_SECONDS
        # Each miss moves on to another partition, so that one election drives nobody away.
        misses = misses + 1 if nc.is_connected and not await _is_led(nc, misses) else 0
        if misses >= _MISSES and nc.is_connected:
            await _leave(nc)
            misses = 0
        await asyncio.sleep(due - loop.time())


async def _is_led(nc: Client, partition: int) -> bool:
    subject = f"$JS.API.STREAM.INFO.{PARTITION_PREFIX}{partition}"
    with contextlib.suppress(nats.errors.Error, TimeoutError):
        async with asyncio.timeout(_PROBE_SECONDS):
            answer = msgspec.json.decode((await nc.request(subject, b"", _PROBE_SECONDS)).data)
        if answer.get("error", {}).get("code") != 404:
            return has_majority(answer)
        # The log has fewer partitions. If there is no log, it is the cluster's leader that says so.
        return not partition or await _is_led(nc, 0)
    return False


async def _leave(nc: Client) -> None:
    logger.warning("nats_node_left", node=nc._server_info.get("server_name"))
    # Nodes that it told us of are listed after it.
    nc._server_pool.sort(key=lambda server: server is nc._current_server)
    # An orderly close would wait for a node that may be frozen.
    nc._transport._io_writer.transport.abort()  # type: ignore[union-attr]
    await nc.force_reconnect()
