"""The backup script, where a cluster differs from one server."""

import itertools

from nats.errors import NoRespondersError

from tests.crashes.cluster import verified
from tests.formats import kept
from turnlog.log.direct import DirectClient


async def test_a_restore_waits_until_its_node_knows_who_takes_it(turnlog, monkeypatch):
    request, sent = DirectClient.request, itertools.count()

    async def late(client, subject, *args, **options):
        if subject.startswith("$JS.SNAPSHOT.RESTORE.") and next(sent) < 2:
            raise NoRespondersError
        return await request(client, subject, *args, **options)

    monkeypatch.setattr(DirectClient, "request", late)
    await turnlog._empty_servers()
    await kept.load(kept.FOLDERS[0], turnlog.servers)
    report = await verified(turnlog.servers)
    assert next(sent) > 2 and report.clean and report.conversations > 10
