"""What `Client` stands on: requests to any route, and their errors."""

import contextlib
import re
from collections.abc import AsyncIterator
from typing import Any, Self, TypeVar

import aiohttp
import msgspec

from turnlog import wire
from turnlog.errors import Invalid, TurnlogError, Unavailable, refusal
from turnlog.settings import required

T = TypeVar("T")

# A stream is silent for 15 seconds at most.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=60)


class Connection:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        tenant: str | None = None,
        patience: float = 60,
    ) -> None:
        self.url = (url or required("TURNLOG_URL")).rstrip("/")
        self._token = (token or required("TURNLOG_TOKEN")).strip()
        if not re.fullmatch(r"https?://[^\s@?#]+", self.url):
            raise Invalid("turnlog's URL must look like http://HOST:PORT, with no credentials.")
        if not re.fullmatch(r"[!-~]+", self._token):
            raise Invalid("The token holds a space, or a character that no token has.")
        self._tenant, self._patience = tenant, patience
        self._session: aiohttp.ClientSession | None = None
        # Whether a server has ever answered at this URL.
        self._reached = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _pages(self, path: str, kind: type[T], **query: Any) -> AsyncIterator[T]:
        while True:
            page = await self.request("GET", path, kind, **query)
            yield page
            if (after := getattr(page, "next", None)) is None:
                return
            query["after"] = after

    async def request(
        self, method: str, path: str, kind: type[T], body: Any = None, **query: Any
    ) -> T:
        """Call any route, and decode its answer as `kind`."""
        try:
            data = body if isinstance(body, bytes | None) else msgspec.json.encode(body)
        except UnicodeError:
            raise Invalid("The request holds text that is not valid Unicode.") from None
        async with self.open(method, path, data, **query) as response:
            answer = await response.read()
        try:
            return msgspec.json.decode(answer, type=kind)
        except ValueError as error:
            raise self._not_turnlog(str(error)) from None

    def _not_turnlog(self, cause: str) -> TurnlogError:
        return TurnlogError(f"The server at {self.url} does not answer as turnlog does: {cause}")

    @contextlib.asynccontextmanager
    async def open(
        self, method: str, path: str, data: bytes | None = None, **query: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Call any route, and read its answer as it comes."""
        if self._session is None:
            headers = {"authorization": f"Bearer {self._token}", "content-type": "application/json"}
            connector = aiohttp.TCPConnector(limit=0)
            self._session = aiohttp.ClientSession(
                headers=headers, timeout=_TIMEOUT, connector=connector
            )
        given = msgspec.to_builtins({"tenant": self._tenant, **query})
        params = {name: str(value) for name, value in given.items() if value is not None}
        try:
            async with self._session.request(
                method, self.url + path, params=params, data=data
            ) as response:
                self._reached = True
                if response.status >= 400:
                    raise _refusal(response.status, await response.read())
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(
                f"Cannot reach turnlog at {self.url}: {str(error) or 'timeout'}"
            ) from error


def _refusal(status: int, body: bytes) -> Exception:
    try:
        return refusal(status, msgspec.json.decode(body, type=wire.Problem).detail)
    except ValueError:
        # Not from turnlog: a proxy in front of it, or another server altogether.
        return refusal(
            503 if status in (502, 504) else status, f"The server answered HTTP {status}."
        )
