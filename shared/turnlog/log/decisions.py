"""Decisions travel to the approval service by request and reply."""

import msgspec
import nats.errors

from turnlog.core.events import CallDecided, User
from turnlog.errors import TooLarge, Unavailable, refusal
from turnlog.log.broker import Broker, reaching_nats

SUBJECT = "turnlog.decisions"
_TIMEOUT = 15


class DecisionRequest(msgspec.Struct):
    tenant: str
    conversation: str
    user: User
    decided: CallDecided


class DecisionReply(msgspec.Struct):
    """The record that holds the decision, or a refusal. A card could be too large to send."""

    seq: int = 0
    status: int = 200
    detail: str = ""


async def request_decision(broker: Broker, request: DecisionRequest) -> int:
    with reaching_nats():
        try:
            answer = await broker.nc.request(SUBJECT, msgspec.json.encode(request), _TIMEOUT)
        except nats.errors.NoRespondersError:
            raise Unavailable("No approval service is running.") from None
        except nats.errors.MaxPayloadError:
            raise TooLarge(f"A decision is limited to {broker.nc.max_payload} bytes.") from None
    reply = msgspec.json.decode(answer.data, type=DecisionReply)
    if reply.status != 200:
        raise refusal(reply.status, reply.detail)
    return reply.seq
