"""Where a request may go, and which of its headers go with it."""

import re
from collections.abc import Iterable
from functools import cached_property
from ssl import SSLContext
from urllib.parse import unquote

from yarl import URL

from turnlog.core.events import Format
from turnlog.errors import NotFound, Refusal, refusal
from turnlog.providers.transport import proxy_for, tls_for
from turnlog.settings import Settings

Headers = list[tuple[bytes, bytes]]

ANTHROPIC, OPENAI = "/proxy/anthropic", "/proxy/openai/v1"
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer"
    b" transfer-encoding upgrade".split()
)
# Servers differ in what ends a segment, and in what they trim from one.
_CLIMBS = re.compile(r"(^|[/\\])\s*\.\.[\s.]*($|[/\\;?#\0])")


def end_to_end(headers: Iterable[tuple[bytes, bytes]], *dropped: bytes) -> Headers:
    listed = [(name.lower(), value) for name, value in headers]
    named = b",".join(value for name, value in listed if name == b"connection").lower()
    unwanted = _HOP_BY_HOP.union(dropped, map(bytes.strip, named.split(b",")))
    return [header for header in listed if header[0] not in unwanted]


def bad_gateway(message: str) -> Refusal:
    return refusal(502, message)


class Upstream:
    """`recorded` has the format of each path whose requests are for a model."""

    def __init__(self, provider: str, url: str, recorded: dict[str, Format]) -> None:
        self.recorded = recorded
        self._fault: str | None = None
        try:
            base = URL(url.strip())
        except ValueError:
            base = URL()
        remedy = f"Set TURNLOG_PROXY_{provider}_URL to the provider's base URL."
        if base.scheme not in ("http", "https") or not base.host:
            self._fault = f"The proxy's upstream is not an http or https URL. {remedy}"
        elif base.path.rstrip("/").endswith((ANTHROPIC, OPENAI)):
            self._fault = f"The gateway's {provider}_BASE_URL points at the proxy itself. {remedy}"
        else:
            # Credentials in the URL are the gateway's own, and are not lent.
            self.address = f"{base.origin()}{base.raw_path}".rstrip("/")
            self.proxy = proxy_for(base)

    @cached_property
    def tls(self) -> SSLContext | bool:
        """Loading certificates is slow, and most gateways never need them."""
        return tls_for(URL(self.address))

    def url(self, path: str, query: str) -> URL:
        """`path` is empty or begins with a slash. It goes on as it was written."""
        if self._fault:
            raise bad_gateway(self._fault)
        plain = unquote(unquote(path))
        if _CLIMBS.search(plain) or plain != unquote(plain):
            raise NotFound("The path leads out of the provider's base URL.")
        return URL(f"{self.address}{path}?{query}" if query else self.address + path, encoded=True)


def upstreams(settings: Settings) -> dict[str, Upstream]:
    openai: dict[str, Format] = {"/responses": "openai", "/chat/completions": "openai-chat"}
    return {
        ANTHROPIC: Upstream(
            "ANTHROPIC", settings.proxy_anthropic_url, {"/v1/messages": "anthropic"}
        ),
        OPENAI: Upstream("OPENAI", settings.proxy_openai_url, openai),
    }
