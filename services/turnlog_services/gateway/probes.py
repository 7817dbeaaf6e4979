"""Probes, for whatever runs the process. They take no token."""

from litestar import get

from turnlog.errors import Unavailable
from turnlog_services.gateway.http import ApiRequest


@get("/healthz")
async def healthz() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@get("/readyz")
async def readyz(request: ApiRequest) -> dict[str, str]:
    """It can take work. Postgres is not needed for that."""
    if not request.gateway.ready:
        raise Unavailable("The process is draining.")
    sources = request.api.conversations.sources
    if not sources.log.broker.nc.is_connected:
        raise Unavailable("The connection to NATS is down.")
    for partition in range(sources.log.partitions):
        sources.admit(partition)
    return {"status": "ok"}
