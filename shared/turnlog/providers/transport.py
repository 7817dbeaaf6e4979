"""Sends a request's bytes to a provider and hands back the response's bytes.

The official SDK's client settles the URL, the credentials and the headers, once. Requests then go
straight to aiohttp, the SDKs' own transport, since the layers between cost more than the rest of
a short turn.
"""

import math
import os
import ssl
import time
import urllib.request
from collections.abc import Awaitable, Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import aiohttp
from msgspec.structs import replace
from multidict import CIMultiDict
from yarl import URL

from turnlog.core.events import Format
from turnlog.errors import TurnlogError
from turnlog.providers import shortcut
from turnlog.providers.failures import (
    CUT,
    UNREACHABLE,
    ProviderError,
    blame,
    failed,
    refused,
)

ANTHROPIC_VERSION = "2023-06-01"
_PATHS = {"anthropic": "v1/messages", "openai": "responses", "openai-chat": "chat/completions"}
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10)
MAX_ERROR_BODY = 65536
NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class Endpoint:
    """One provider's address and key. None means the SDK's own environment variable."""

    def __init__(
        self,
        format: Format,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        variable = "ANTHROPIC" if format == "anthropic" else "OPENAI"
        # A variable that is set but empty counts as unset.
        base_url = base_url or os.environ.get(f"{variable}_BASE_URL") or None
        if base_url is not None:
            _check_url(base_url, variable)
        client, key = (_anthropic if format == "anthropic" else _openai)(base_url, api_key)
        merged = CIMultiDict[Any](client.default_headers)
        merged.update(client.auth_headers)
        if key is None:
            merged.popall("Authorization", None)
        merged.update(headers or {})
        self._headers = CIMultiDict(
            (name, value.strip()) for name, value in merged.items() if isinstance(value, str)
        )
        for name, value in self._headers.items():
            if not f"{name}{value}".isprintable():
                raise TurnlogError(
                    f"The header {name!r} for the model provider holds a control character. "
                    f"Check {variable}_API_KEY and the model's headers."
                )
        base = URL(base_url or str(client.base_url))
        self._url = (base / _PATHS[format]).with_query(base.query)
        self.address = str(base.with_user(None).with_query(None))
        if base.user:
            # aiohttp makes the header from the URL's credentials, and refuses a second one.
            self._headers.popall("Authorization", None)
        self._proxy = proxy_for(self._url)
        secrets = (key, base.password, *(headers or {}).values())
        self._secrets = [secret.strip() for secret in secrets if secret and len(secret) >= 8]
        self._session: aiohttp.ClientSession | None = None

    async def stream(
        self,
        body: bytes,
        on_bytes: Callable[[bytes], Awaitable[None] | None],
        offer: shortcut.Offer = lambda _: False,
    ) -> None:
        """Send `body` and pass on the response, to `offer` or else to `on_bytes`.

        Raises ProviderError, or what `on_bytes` raises.
        """
        session = self._session or self._open()
        try:
            response = await session.post(
                self._url,
                data=body,
                headers=self._headers,
                proxy=self._proxy,
                # A redirect would take the key and the conversation to another address.
                allow_redirects=False,
            )
        except NETWORK_ERRORS as error:
            unreached = isinstance(error, aiohttp.ClientConnectorError | TimeoutError)
            raise self._broken(UNREACHABLE if unreached else CUT, error) from None
        # Leaving this before the body's end closes the connection.
        async with response:
            if not 200 <= response.status < 300:
                raise await self._refusal(response)
            while True:
                try:
                    chunk = await shortcut.read(response.content, offer)
                except NETWORK_ERRORS as error:
                    raise self._broken(CUT, error) from None
                if not chunk:
                    return
                if (waiting := on_bytes(chunk)) is not None:
                    await waiting

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    def _open(self) -> aiohttp.ClientSession:
        self._session = open_session(tls_for(self._url))
        return self._session

    def _redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text

    def _broken(self, words: str, error: Exception) -> ProviderError:
        return ProviderError(failed(words, self._redact(f"{type(error).__name__}: {error}")))

    async def _refusal(self, response: aiohttp.ClientResponse) -> ProviderError:
        body = b""
        try:
            while len(body) < MAX_ERROR_BODY and (chunk := await response.content.readany()):
                body += chunk
        except NETWORK_ERRORS:
            pass  # The status says enough.
        ending = refused(response.status, self._redact(body.decode(errors="replace")))
        advice = response.headers.get("x-should-retry")
        ending = replace(
            ending,
            retryable=advice == "true" if advice in ("true", "false") else ending.retryable,
            retry_after=_retry_after(response.headers),
            blame=blame(response.status, ending),
        )
        return ProviderError(ending)


def _anthropic(base_url: str | None, api_key: str | None) -> tuple[Any, str | None]:
    if not (
        api_key or os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN")
    ):
        raise _no_key("ANTHROPIC_API_KEY")
    from anthropic import AsyncAnthropic

    client = AsyncAnthropic(
        base_url=base_url or "https://api.anthropic.com",
        api_key=api_key or None,
        default_headers={"anthropic-version": ANTHROPIC_VERSION},
    )
    return client, client.api_key or client.auth_token


def _openai(base_url: str | None, api_key: str | None) -> tuple[Any, str | None]:
    key = api_key or os.environ.get("OPENAI_API_KEY") or None
    base_url = base_url or "https://api.openai.com/v1"
    if key is None and URL(base_url).host == "api.openai.com":
        raise _no_key("OPENAI_API_KEY")
    from openai import AsyncOpenAI

    # The SDK insists on a key, which a local server does not need.
    return AsyncOpenAI(base_url=base_url, api_key=key or "none"), key


def _no_key(variable: str) -> TurnlogError:
    return TurnlogError(f"There is no API key for the model provider. Set {variable}.")


def _check_url(text: str, variable: str) -> None:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or not text.isprintable():
        raise TurnlogError(
            f"The model provider's base URL is not an http or https URL. Check {variable}_BASE_URL "
            "or the model's base URL."
        )


def open_session(tls: ssl.SSLContext | bool = True) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=tls),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=_TIMEOUT,
    )


def tls_for(url: URL) -> ssl.SSLContext | bool:
    """The certificates that the SDKs trust, and the variables that change them."""
    if url.scheme != "https":
        return True
    import httpx2

    return httpx2.create_ssl_context()


def proxy_for(url: URL) -> str | None:
    """The environment's proxy. aiohttp would look it up in a thread for every request."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 1000), ("retry-after", 1)):
        value = headers.get(name, "")
        try:
            seconds = float(value) / unit
        except ValueError:
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date and date[0] < 10000 else math.nan
        if math.isfinite(seconds):
            return max(seconds, 0)
    return None
