"""Probes, for whatever runs the process. They take no token."""

from litestar import Response, get
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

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


@get("/metrics", media_type="text/plain")
async def metrics(request: ApiRequest) -> Response[str]:
    """This process's metrics, for Prometheus."""
    text = await request.app.state.metrics.scrape()
    return Response(text.decode(), media_type=CONTENT_TYPE_PLAIN_0_0_4.partition("; charset")[0])
