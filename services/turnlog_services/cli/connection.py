"""Running a command's coroutine, with or without a client."""

from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from turnlog_services.cli.environment import environment

if TYPE_CHECKING:
    from turnlog.client import Client

T = TypeVar("T")


def run(work: Coroutine[Any, Any, T]) -> T:
    import uvloop

    return uvloop.run(work)


def with_client(
    tenant: str | None, work: Callable[["Client"], Awaitable[T]], *, token: str | None = None
) -> T:
    """For example, `with_client(tenant, lambda client: client.view(conversation))`."""
    from turnlog.client import Client
    from turnlog.settings import required

    settings = environment()
    url, token = required("TURNLOG_URL", settings), token or required("TURNLOG_TOKEN", settings)

    async def connected() -> T:
        async with Client(url, token, tenant=tenant) as client:
            return await work(client)

    return run(connected())


async def collect(items: AsyncIterable[T], limit: int | None = None) -> list[T]:
    found: list[T] = []
    async for item in items:
        found.append(item)
        if len(found) == limit:
            break
    return found
