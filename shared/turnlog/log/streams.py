"""The names and settings of the log's streams. They are stored data."""

from zlib import crc32

from nats.js import JetStreamContext, api
from nats.js.errors import BadRequestError, NotFoundError

from turnlog.core.address import Address

DEFAULT_PARTITIONS = 4
OBJECTS = "TURNLOG_OBJECTS"
_NAME_IN_USE = 10058


def name(partition: int) -> str:
    return f"TURNLOG_LOG_{partition}"


def partition_of(address: Address, partitions: int) -> int:
    return partition_by_name(address.tenant, address.conversation, partitions)


def partition_by_name(tenant: str, conversation: str, partitions: int) -> int:
    return crc32(f"{tenant}.{conversation}".encode()) % partitions


def subject(partition: int, tokens: str, *, live: bool = False) -> str:
    """`tokens` is `<tenant>.<conversation>.<facts or frames>`, with or without wildcards."""
    return f"turnlog.{'live' if live else 'log'}.{partition}.{tokens}"


def address_of(subject: str) -> Address:
    return Address(*subject.split(".")[3:5])


async def ensure(js: JetStreamContext, partitions: int) -> int:
    """Create what is missing. Returns the number of partitions, which the first stream fixes."""
    first = await _ensure_stream(js, 0, partitions)
    partitions = int((first.description or "").rpartition(" ")[2])
    for partition in range(1, partitions):
        await _ensure_stream(js, partition, partitions)
    try:
        await js.object_store(OBJECTS)
    except NotFoundError:
        await js.create_object_store(OBJECTS, api.ObjectStoreConfig(storage=api.StorageType.FILE))
    return partitions


async def _ensure_stream(js: JetStreamContext, partition: int, of: int) -> api.StreamConfig:
    config = api.StreamConfig(
        name=name(partition),
        # NATS 2.9 has no stream metadata.
        description=f"turnlog partition {partition} of {of}",
        subjects=[subject(partition, ">")],
        storage=api.StorageType.FILE,
        discard=api.DiscardPolicy.NEW,
        # Newer servers read "no limit" as 1,000, and each read of the log makes a consumer.
        max_consumers=100_000,
        republish=api.RePublish(subject(partition, ">"), subject(partition, ">", live=True)),
    )
    try:
        return (await js.stream_info(name(partition))).config
    except NotFoundError:
        try:
            return (await js.add_stream(config)).config
        except BadRequestError as error:
            if error.err_code != _NAME_IN_USE:
                raise
            return (await js.stream_info(name(partition))).config
