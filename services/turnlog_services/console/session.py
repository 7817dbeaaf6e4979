"""Signing in, and knowing who a request is from.

A cookie or a login proxy's header holds the token, and only these routes read it. Either comes
with every request of the browser, so each page also knows whom it was made for, and its script says
so in a header. No form and no other site can set that header, and a tab left over from another
sign-in is refused by it.
"""

import hashlib
import re
import time
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from litestar import Response
from litestar.connection import ASGIConnection
from litestar.datastructures import Cookie

from turnlog.core.events import User
from turnlog.errors import Conflict, Forbidden, Unauthorized
from turnlog.tokens import Credential

COOKIE = "turnlog_console"
ACTOR = "x-turnlog-actor"
# Browsers drop a longer cookie without a word.
_LONGEST_TOKEN = 4000

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    # A page on another port of this host is sent the cookie too, and could embed an image.
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}

Connection = ASGIConnection[Any, Any, Any, Any]


class SignedOut(Unauthorized):
    """The request brought no token at all."""


class SignedIn(Exception):
    """The address held a good token. A guard cannot answer, so it raises this."""

    def __init__(self, token: str, credential: Credential) -> None:
        self.token, self.credential = token, credential


def actor(user: User) -> str:
    named = msgspec.json.encode([user.tenant, user.subject, sorted(user.roles)])
    return hashlib.sha256(named).hexdigest()[:32]


async def require_session(connection: Connection, _: object) -> None:
    gateway, reads = connection.app.state.gateway, connection.scope.get("method") == "GET"
    if reads and "token" in connection.query_params:
        token = connection.query_params["token"].strip()
        if len(token) > _LONGEST_TOKEN:
            raise Unauthorized(f"A token for the console has at most {_LONGEST_TOKEN} characters.")
        raise SignedIn(token, await gateway.identity.authenticate(token))
    claimed = connection.headers.get(ACTOR)
    ours = connection.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not reads and not (claimed and ours):
        raise Forbidden("Only the console's own pages can do this.")
    brought = from_login_proxy(connection) or connection.cookies.get(COOKIE)
    if not brought:
        raise SignedOut("You are signed out.")
    credential = await gateway.identity.authenticate(brought)
    if claimed and claimed != actor(credential.user):
        raise Conflict(
            f"This browser is now signed in as {credential.user.subject}, and this tab was opened "
            "under another sign-in. It can do nothing until it is reloaded."
        )
    await gateway.admit(connection, credential)


def from_login_proxy(connection: Connection) -> str:
    name = connection.app.state.gateway.settings.console_token_header
    return re.sub(r"(?i)^bearer +", "", connection.headers.get(name, "").strip()) if name else ""


def cookie(connection: Connection, token: str, seconds: int) -> Cookie:
    https = "https" in (connection.scope["scheme"], connection.headers.get("x-forwarded-proto"))
    return Cookie(COOKIE, value=token, max_age=seconds, httponly=True, samesite="lax", secure=https)


def trade_token(connection: Connection, signed_in: SignedIn) -> Response[bytes]:
    """Set the cookie, and go to the same page without the token."""
    # Quoted and with one leading slash, it cannot name another host.
    path = "/" + quote(connection.scope["path"].lstrip("/"))
    query = urlencode(
        [pair for pair in connection.query_params.multi_items() if pair[0] != "token"]
    )
    seconds = int(min(signed_in.credential.expires_at - time.time(), 2**31))
    return Response(
        b"",
        status_code=303,
        media_type="text/plain",
        headers={**HEADERS, "location": f"{path}?{query}" if query else path},
        cookies=[cookie(connection, signed_in.token, seconds)],
    )
