"""Saves turnlog's JetStream streams to a folder, and restores them. See docs/backup.md."""

import argparse
import asyncio
import contextlib
import hashlib
import json
import os
import sys
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import Any

import nats.errors

from turnlog.errors import TurnlogError, Unavailable
from turnlog.log.broker import Broker, checked
from turnlog.log.streams import patiently
from turnlog.nats_options import NatsOptions
from turnlog.settings import required

INDEX = "streams.json"
# Streams are saved one after another while they grow, so each comes before those it refers to.
ORDER = (
    "TURNLOG_BOOKMARKS",
    "TURNLOG_CHANGES",
    "OBJ_TURNLOG_LARGE_CHANGES",
    "TURNLOG_LOG_",
    "OBJ_TURNLOG_OBJECTS",
)
CHUNK_BYTES, CHUNK_SECONDS = 128 << 10, 60
# The last answer of a restore comes when the server has unpacked the whole stream.
UNPACK_SECONDS = 3600


@contextlib.asynccontextmanager
async def connected() -> AsyncIterator[Broker]:
    async with Broker.open(required("TURNLOG_NATS_URL"), NatsOptions.from_env()) as broker:
        yield broker


async def stream_names(broker: Broker) -> list[str]:
    names = checked(await broker.api("STREAM.NAMES"))["streams"] or []
    ours = (name for name in names if name.removeprefix("OBJ_").startswith("TURNLOG_"))
    return sorted(ours, key=lambda name: [not name.startswith(start) for start in ORDER])


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def save(folder: Path) -> None:
    os.umask(0o077)
    async with connected() as broker:
        if not (names := await stream_names(broker)):
            raise TurnlogError("NATS has no stream of turnlog. Check TURNLOG_NATS_URL.")
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise TurnlogError(f"{folder} is not empty. Give each backup a new folder.")
        index = {name: await save_stream(broker, name, folder / f"{name}.s2") for name in names}
    # Last, so that a backup which broke off has none.
    with (folder / INDEX).open("w") as file:
        print(json.dumps(index, indent=1), file=file, flush=True)
        os.fsync(file)


async def save_stream(broker: Broker, name: str, path: Path) -> dict[str, Any]:
    chunks = await broker.nc.subscribe(inbox := broker.nc.new_inbox())
    # A consumer is saved after its stream, and would count work as done whose outcome is not in it.
    options = {"deliver_subject": inbox, "no_consumers": True, "chunk_size": CHUNK_BYTES}
    about = checked(await broker.api(f"STREAM.SNAPSHOT.{name}", **options))
    with path.open("wb") as file:
        while (chunk := await chunks.next_msg(CHUNK_SECONDS)).data:
            file.write(chunk.data)
            if chunk.reply:
                await chunk.respond(b"")
        file.flush()
        os.fsync(file)
    if (chunk.headers or {}).get("Status", "204") != "204":
        raise TurnlogError(f"The snapshot of {name} broke off: {chunk.headers}")
    print(f"Saved {name}: {about['state']['messages']} messages.")
    return {"config": about["config"], "state": about["state"], "sha256": digest(path)}


async def restore(folder: Path) -> None:
    try:
        index = json.loads((folder / INDEX).read_bytes())
    except (FileNotFoundError, ValueError):
        raise TurnlogError(f"{folder} is not a whole backup: it lacks a whole {INDEX}.") from None
    for name, about in index.items():
        if digest(path := folder / f"{name}.s2") != about["sha256"]:
            raise TurnlogError(f"{path} is damaged. Nothing was restored.")
    async with connected() as broker:
        if present := await stream_names(broker):
            raise TurnlogError(
                f"NATS already has the stream {present[0]}. Nothing was restored. "
                "Stop the services, and start NATS on an empty store."
            )
        for name, about in reversed(index.items()):
            await restore_stream(broker, name, about, folder / f"{name}.s2")


async def restore_stream(broker: Broker, name: str, about: dict[str, Any], path: Path) -> None:
    config = about["config"] | {"num_replicas": broker.replicas}
    begun = await broker.api(f"STREAM.RESTORE.{name}", config=config, state=about["state"])
    subject = checked(begun)["deliver_subject"]

    async def send(chunk: bytes, seconds: float, _: Broker) -> bytes:
        try:
            return (await broker.nc.request(subject, chunk, seconds)).data
        except nats.errors.NoRespondersError:
            # In a cluster, our node can hear of the subject after we do. Nobody got the chunk.
            raise Unavailable(f"No node takes the snapshot of {name}.") from None

    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            if refusal := await patiently(broker, partial(send, chunk, CHUNK_SECONDS)):
                raise TurnlogError(f"NATS refused {name}: {refusal.decode()}")
    ended = checked(json.loads(await patiently(broker, partial(send, b"", UNPACK_SECONDS))))
    print(f"Restored {name}: {ended['state']['messages']} messages.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["save", "restore"])
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    try:
        asyncio.run((save if given.action == "save" else restore)(given.folder))
    except (TurnlogError, OSError, nats.errors.Error) as error:
        sys.exit(f"Error: {error}")
