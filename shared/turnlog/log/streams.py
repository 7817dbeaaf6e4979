"""The names and settings of the log's streams. They are stored data."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from zlib import crc32

from turnlog.core.address import Address
from turnlog.errors import TurnlogError, Unavailable
from turnlog.log.broker import NO_STREAM, Broker, checked
from turnlog.nats_options import PARTITION_PREFIX
from turnlog.settings import START_PATIENCE

DEFAULT_PARTITIONS = 4
OBJECTS = "TURNLOG_OBJECTS"

Config = dict[str, Any]
T = TypeVar("T")

# A cluster that starts with us has to hold its elections.
_CLUSTER_PATIENCE = 30.0


def name(partition: int) -> str:
    return f"{PARTITION_PREFIX}{partition}"


def of_bucket(bucket: str) -> str:
    return f"OBJ_{bucket}"


def partition_of(address: Address, partitions: int) -> int:
    return partition_by_name(address.tenant, address.conversation, partitions)


def partition_by_name(tenant: str, conversation: str, partitions: int) -> int:
    return crc32(f"{tenant}.{conversation}".encode()) % partitions


def subject(partition: int, tokens: str, *, live: bool = False) -> str:
    """`tokens` is `<tenant>.<conversation>.<facts or frames>`, with or without wildcards."""
    return f"turnlog.{'live' if live else 'log'}.{partition}.{tokens}"


def address_of(subject: str) -> Address:
    return Address(*subject.split(".")[3:5])


def partitions_in(config: Config) -> int | None:
    """How many partitions there were when this one was created."""
    found = re.fullmatch(r"turnlog partition \d+ of ([1-9]\d*)", config.get("description", ""))
    return int(found[1]) if found else None


def partition_config(partition: int, of: int) -> Config:
    everything = subject(partition, ">")
    return {
        # NATS 2.9 has no stream metadata.
        "description": f"turnlog partition {partition} of {of}",
        "subjects": [everything],
        "discard": "new",
        # Newer servers read "no limit" as 1,000, and each read of the log makes a consumer.
        "max_consumers": 100_000,
        "republish": {"src": everything, "dest": subject(partition, ">", live=True)},
    }


def require_jetstream(broker: Broker) -> None:
    """One JetStream, whichever URL a process picks. In a cluster, another node may have it."""
    if broker.in_cluster:
        return
    if not broker.nc._server_info.get("jetstream"):
        raise TurnlogError("NATS has no JetStream. Start it with -js.")
    if len({server.netloc for server in broker.nc.servers}) > 1:
        raise TurnlogError(
            "TURNLOG_NATS_URL names several servers, and one is in no cluster, so each would keep "
            "a log of its own. Give them a `cluster` block with routes, or name only one."
        )


async def patiently(broker: Broker, step: Callable[[Broker], Awaitable[T]]) -> T:
    """A step of starting. There may be no leader yet, too few nodes, or a rival that was first."""
    deadline = time.monotonic() + (_CLUSTER_PATIENCE if broker.in_cluster else START_PATIENCE)
    while True:
        try:
            return await step(broker)
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.1)


async def info(broker: Broker, stream: str) -> dict[str, Any] | None:
    answer = await broker.api(f"STREAM.INFO.{stream}")
    return None if answer.get("error", {}).get("err_code") == NO_STREAM else checked(answer)


async def ensure(broker: Broker) -> int:
    """Create what is missing. Returns the number of partitions, which the first stream fixes."""
    require_jetstream(broker)
    if broker.replicas > 1 and not broker.in_cluster:
        raise TurnlogError(
            f"TURNLOG_REPLICAS is {broker.replicas}, and NATS is a single server. "
            "Unset it, or connect to a cluster."
        )
    return await patiently(broker, _ensure_log)


async def _ensure_log(broker: Broker) -> int:
    wanted = broker.options.partitions or DEFAULT_PARTITIONS
    partitions = partitions_in(await ensure_stream(broker, name(0), partition_config(0, wanted)))
    if not partitions:
        raise TurnlogError(
            f"The description of the stream {name(0)} must be 'turnlog partition 0 of N', "
            "where N is the number of partitions. Set it with `nats stream edit`."
        )
    for partition in range(1, partitions):
        await ensure_stream(broker, name(partition), partition_config(partition, partitions))
    await ensure_bucket(broker, OBJECTS)
    return partitions


async def ensure_bucket(broker: Broker, bucket: str) -> Config:
    """An object store is a stream of this shape."""
    subjects = [f"$O.{bucket}.C.>", f"$O.{bucket}.M.>"]
    config = {"discard": "new", "allow_rollup_hdrs": True, "allow_direct": True}
    return await ensure_stream(broker, of_bucket(bucket), {"subjects": subjects, **config})


async def ensure_stream(broker: Broker, stream: str, config: Config) -> Config:
    """The settings that it has: `config`, unless it exists. Every stream is created here."""
    if not (answer := await info(broker, stream)):
        kept = {"name": stream, "storage": "file", "num_replicas": broker.replicas}
        answer = await broker.api(f"STREAM.CREATE.{stream}", **kept, **config)
    if error := answer.get("error"):
        raise Unavailable(
            f"NATS did not create the stream {stream} (TURNLOG_REPLICAS is {broker.replicas}): "
            f"{error.get('description')}"
        )
    found: Config = answer["config"]
    return found
