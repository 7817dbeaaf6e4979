"""The app of the crash tests. On SIGUSR1 its process writes what it holds to $CENSUS."""

import asyncio
import gc
import json
import os
import signal
import sys
import weakref
from pathlib import Path

from nats.aio.client import Client

from tests.crashes.ledger_app import billing

__all__ = ["billing"]

_clients, _connect = weakref.WeakSet(), Client.connect


async def connect(client, *arguments, **options):
    _clients.add(client)
    await _connect(client, *arguments, **options)


def write_census(*_):
    """It collects no garbage, which would hide what the process's own collections leave."""
    census = {
        "tasks": sum(issubclass(type(o), asyncio.Task) and not o.done() for o in gc.get_objects()),
        "subscriptions": sum(len(client._subs) for client in _clients),
        "receivers": sum(len(getattr(client, "receivers", ())) for client in _clients),
        "blocks": sys.getallocatedblocks(),
    }
    path = Path(os.environ["CENSUS"])
    path.with_suffix(".new").write_text(json.dumps(census))
    path.with_suffix(".new").replace(path)


Client.connect = connect
signal.signal(signal.SIGUSR1, write_census)
