"""Taking decisions from the gateways."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import msgspec
import nats.errors
import structlog
from faststream.nats import NatsBroker
from faststream.nats.security import NatsCredentials, NatsSecurity

from turnlog.app import vetting
from turnlog.app.app import App
from turnlog.core import calls
from turnlog.core.address import Address
from turnlog.core.items import Call
from turnlog.errors import Refusal, TurnlogError
from turnlog.live.conversations import Conversations
from turnlog.log import failover
from turnlog.log.decisions import SUBJECT, DecisionReply, DecisionRequest
from turnlog.nats_options import NatsOptions
from turnlog.settings import Settings

logger = structlog.get_logger()

WRITER = "approvals"
_AT_ONCE = 64


async def _decide(conversations: Conversations, app: App, request: DecisionRequest) -> int:
    async with conversations.hold(Address(request.tenant, request.conversation)) as replica:

        def repair(call: Call, args: dict[str, Any]) -> dict[str, Any]:
            return vetting.repair_edit(app, replica.conversation, call, args)

        command = partial(
            calls.decide_call, user=request.user, decided=request.decided, repair=repair
        )
        await replica.execute(WRITER, command)
        return replica.conversation.head.facts_seq


async def _undecoded(message: Any) -> bytes:
    return bytes(message.body)


async def _quietly(error: Exception) -> None:
    """The log's own connection already reports that NATS is away."""


def _security(options: NatsOptions) -> NatsSecurity | None:
    tls, credentials = options.tls(), options.read_credentials()
    if credentials:
        return NatsCredentials.from_raw(credentials, ssl_context=tls)
    return NatsSecurity(ssl_context=tls) if tls else None


@contextlib.asynccontextmanager
async def taking_decisions(
    conversations: Conversations, app: App, settings: Settings
) -> AsyncIterator[None]:
    broker = NatsBroker(
        failover.nodes(settings.nats_url),
        security=_security(settings.nats),
        name="turnlog",
        logger=None,
        error_cb=_quietly,
        apply_types=False,
        decoder=_undecoded,
        graceful_timeout=2,
        drain_timeout=2,
        **failover.RECONNECTING,
    )

    @broker.subscriber(SUBJECT, queue=WRITER, max_workers=_AT_ONCE)
    async def decide(body: bytes) -> bytes:
        try:
            request = msgspec.json.decode(body, type=DecisionRequest)
            reply = DecisionReply(await _decide(conversations, app, request))
        except Refusal as error:
            reply = DecisionReply(status=error.status, detail=str(error))
        except TurnlogError as error:
            reply = DecisionReply(status=500, detail=str(error))
        except Exception:
            logger.exception("decision_failed")
            reply = DecisionReply(status=500, detail="The decision could not be checked.")
        return msgspec.json.encode(reply)

    connection = await broker.connect()
    try:
        await broker.start()
        await connection.flush()
        async with failover.staying_with_majority(connection):
            yield
    finally:
        with contextlib.suppress(nats.errors.Error):
            await broker.stop()
        await connection.close()
