"""A log and a database as one version wrote them, in a folder named for that version."""

import gzip
import json
import os
from pathlib import Path
from unittest import mock

import asyncpg

from deploy import snapshots
from turnlog.errors import Refusal

HERE = Path(__file__).parent
FOLDERS = sorted(path.parent for path in HERE.glob("*/answers.json.gz"))


def write(path, text):
    path.write_bytes(gzip.compress(text.encode(), mtime=0))


def read(path):
    return gzip.decompress(path.read_bytes()).decode()


def pointing_at(servers):
    return mock.patch.dict(os.environ, TURNLOG_NATS_URL=servers.nats_url)


async def load(folder, servers):
    """Into servers that have no streams and no schema."""
    with pointing_at(servers):
        await snapshots.restore(folder / "streams")
    connection = await asyncpg.connect(servers.database_url)
    try:
        await connection.execute(read(folder / "rows.sql.gz"))
    finally:
        await connection.close()


async def answer(client, path):
    try:
        async with client.open("GET", path) as response:
            body = await response.read()
            return json.loads(body) if response.content_type == "application/json" else body.hex()
    except Refusal as refusal:
        return refusal.status
