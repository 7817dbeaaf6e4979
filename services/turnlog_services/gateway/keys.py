"""The identity provider's public keys, kept current."""

import asyncio
import contextlib
import math
import time
from typing import Any

import aiohttp
import jwt
import msgspec
import structlog
from yarl import URL

from turnlog.errors import TurnlogError, Unavailable
from turnlog.oidc import Oidc, check_url
from turnlog.providers.transport import open_session, proxy_for, tls_for
from turnlog.tasks import end
from turnlog.tokens import PROVIDER_ALGORITHMS

logger = structlog.get_logger()

REFRESH_SECONDS = 300.0
# Anyone can send a token with an unknown key, and so ask for a fetch.
REFETCH_SECONDS = 10.0
RETRY_SECONDS = 2.0
_TIMEOUT_SECONDS = 5
_MAX_BYTES = 1 << 20
_MIN_RSA_BITS = 2048


class _Discovery(msgspec.Struct):
    issuer: str
    jwks_uri: str


class _KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]

    def usable(self) -> tuple[jwt.PyJWK, ...]:
        return tuple(filter(None, map(_key, self.keys)))


class Keys:
    def __init__(self, oidc: Oidc) -> None:
        self._oidc = oidc
        # Replaced only when the provider's set changes. It outlasts an outage of the provider.
        self.current: tuple[jwt.PyJWK, ...] = ()
        self._published: _KeySet | None = None
        self._failed = asyncio.Event()
        self._asked_at = -math.inf
        self._fetch: asyncio.Task[None] | None = None

    async def keep(self) -> None:
        try:
            while True:
                await self._fetched(start=True)
                # A fetch that a token asked for can fail meanwhile.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(REFRESH_SECONDS):
                        await self._failed.wait()
                    await asyncio.sleep(RETRY_SECONDS)
        finally:
            await end([self._fetch] if self._fetch else [])

    async def look_again(self) -> None:
        """For a token that no known key has signed."""
        idle = self._fetch is not None and self._fetch.done()
        due = idle and time.monotonic() - self._asked_at > REFETCH_SECONDS
        if due:
            self._asked_at = time.monotonic()
        await self._fetched(start=due)
        if self._failed.is_set():
            raise Unavailable(
                "The token cannot be checked, because the identity provider's keys could not be "
                "fetched. The gateway's log says why."
            )

    async def _fetched(self, *, start: bool) -> None:
        """All who wait share one fetch, which none of them can cancel."""
        if self._fetch is None or (start and self._fetch.done()):
            self._fetch = asyncio.create_task(self._update())
        await asyncio.shield(self._fetch)

    async def _update(self) -> None:
        try:
            published = await fetch(self._oidc)
        except TurnlogError as error:
            if not self._failed.is_set():
                logger.error("oidc_keys_not_fetched", error=str(error))
            self._failed.set()
            return
        self._failed.clear()
        if published != self._published:
            self._published, self.current = published, published.usable()
            logger.info("oidc_keys_fetched", usable=len(self.current), of=len(published.keys))


async def fetch(oidc: Oidc) -> _KeySet:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            url = oidc.jwks_url or await _discover(oidc.issuer)
            return msgspec.json.decode(await _get(url), type=_KeySet)
    except (aiohttp.ClientError, OSError, ValueError, RecursionError) as error:
        why = str(error) or "timeout"
        raise TurnlogError(f"The identity provider's keys cannot be fetched: {why}") from error


async def _discover(issuer: str) -> str:
    url = f"{issuer.removesuffix('/')}/.well-known/openid-configuration"
    found = msgspec.json.decode(await _get(url), type=_Discovery)
    if found.issuer != issuer:
        raise TurnlogError(f"{url} names the issuer {found.issuer!r}, not TURNLOG_OIDC_ISSUER.")
    return check_url(found.jwks_uri, "The provider's jwks_uri")


def _key(published: dict[str, Any]) -> jwt.PyJWK | None:
    """A set may also hold keys for encryption, and kinds that we do not know."""
    with contextlib.suppress(jwt.PyJWTError):
        key = jwt.PyJWK(published)
        signs = key.public_key_use in (None, "sig") and key.algorithm_name in PROVIDER_ALGORITHMS
        weak = key.key_type == "RSA" and key.key.key_size < _MIN_RSA_BITS
        # With `d`, the private half has been published too.
        if signs and not weak and "d" not in published:
            return key
    return None


async def _get(address: str) -> bytes:
    url, body = URL(address), b""
    # Both read files or look names up.
    tls, proxy = await asyncio.to_thread(lambda: (tls_for(url), proxy_for(url)))
    async with (
        open_session(tls) as session,
        session.get(url, proxy=proxy, allow_redirects=False) as response,
    ):
        if response.status != 200:
            raise TurnlogError(f"{url} answered HTTP {response.status}.")
        async for chunk in response.content.iter_any():
            if len(body := body + chunk) > _MAX_BYTES:
                raise TurnlogError(f"{url} sent more than {_MAX_BYTES} bytes.")
    return body
