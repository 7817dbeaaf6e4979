"""`serve` seldom collects garbage, so what each conversation leaves must need no collection."""

import gc
import weakref

from turnlog.log.broker import Broker


async def test_an_ended_subscription_is_freed_at_once(turnlog_servers):
    async with Broker.open(turnlog_servers.nats_url) as broker:
        gc.disable()
        try:
            subscription = await broker.subscribe("a", lambda *message: None)
            await subscription.unsubscribe()
            left = weakref.ref(subscription)
            del subscription
            assert left() is None
        finally:
            gc.enable()
