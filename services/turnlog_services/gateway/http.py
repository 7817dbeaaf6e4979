"""What all routes share: the caller, the body, and errors as problem documents."""

import asyncio
import re
from codecs import BOM_UTF8
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, unquote

import msgspec
import structlog
from litestar import Request, Response
from litestar.connection import ASGIConnection
from litestar.exceptions import HTTPException, ValidationException
from litestar.params import FromPath, FromQuery

from turnlog import wire
from turnlog.core import jsontext
from turnlog.core.address import Address, check_id
from turnlog.core.conversation import Unfoldable
from turnlog.core.events import File, User
from turnlog.core.sizes import has_more_values
from turnlog.errors import Invalid, Refusal, Unauthorized
from turnlog.settings import Settings
from turnlog.tokens import Credential
from turnlog_services.gateway.api import Api
from turnlog_services.gateway.identity import Identity
from turnlog_services.gateway.streams import Streams
from turnlog_services.proxy.recorder import Recorder

logger = structlog.get_logger()

MAX_BODY_BYTES = 8 << 20
# For a body that may hold files, in base64.
MAX_UPLOAD_BYTES = 32 << 20
# A body may hold one JSON value for so many bytes of its limit.
BYTES_PER_VALUE = 16
SSE = "text/event-stream"
_RAW_ID = re.compile(rb"/v1/(?:conversations|ai-sdk/[^/]+)/([^/]+|(?=/))")

Id = FromPath[str]
Text = FromQuery[str | None]


class Gateway:
    """What the routes work with."""

    def __init__(self, api: Api, settings: Settings) -> None:
        self.api, self.settings, self.streams = api, settings, Streams()
        self.identity = Identity(settings)
        self.recorder = Recorder(api.conversations, settings)
        self.ready = True

    async def admit(
        self, connection: ASGIConnection[Any, Any, Any, Any], credential: Credential
    ) -> None:
        """Take a request as this caller's, if their limits allow it."""
        connection.scope["user"], connection.scope["auth"] = credential.user, credential
        allowance = self.api.allowances.of(credential.user)
        allowance.request()
        # In a line of their own, so that a cancel does not wait behind the tenant's backlog.
        await self.api.conversations.starts.enter(f"{credential.user.tenant} requests")
        # Once a message is stored, its answer must not be a refusal.
        if connection.scope.get("method") == "POST" and _answers_with_stream(connection):
            allowance.require_room_to_view()


def _answers_with_stream(connection: ASGIConnection[Any, Any, Any, Any]) -> bool:
    if connection.scope["path"].endswith("/messages"):
        return SSE in connection.headers.get("accept", "")
    return getattr(connection.route_handler, "media_type", None) == SSE


def _body_limit(request: Request[Any, Any, Any]) -> int:
    limit = getattr(request.scope.get("route_handler"), "request_max_body_size", None)
    return limit if isinstance(limit, int) else MAX_BODY_BYTES


class ApiRequest(Request[User, Credential, Any]):
    @property
    def gateway(self) -> Gateway:
        gateway: Gateway = self.app.state.gateway
        return gateway

    @property
    def api(self) -> Api:
        return self.gateway.api

    async def address(self, id: str, tenant: str | None) -> Address:
        return await self.api.address(self.user, id, tenant)

    async def body(self) -> bytes:
        body, most = await super().body(), _body_limit(self) // BYTES_PER_VALUE
        if len(body) >= most and await asyncio.to_thread(has_more_values, body, most):
            raise Invalid(f"The body holds more than the limit of {most} JSON values.")
        return body

    async def export(self) -> bytes:
        """The body, however many values it has: whatever was exported must come back."""
        return await super().body()

    async def json(self) -> Any:
        try:
            return jsontext.loads((await self.body()).removeprefix(BOM_UTF8))
        except ValueError as error:
            raise Invalid(f"The body is not valid JSON: {error}.") from None


async def require_bearer(connection: ASGIConnection[Any, Any, Any, Any], _: object) -> None:
    """A guard, so that it runs before anything of the request is parsed."""
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token:
        raise Unauthorized("Send a token in the header `Authorization: Bearer`.")
    gateway: Gateway = connection.app.state.gateway
    await gateway.admit(connection, await gateway.identity.authenticate(token.strip()))
    _check_raw_id(connection)


def _check_raw_id(connection: ASGIConnection[Any, Any, Any, Any]) -> None:
    """Routes match the decoded path, where an id that is empty or holds a slash picks another."""
    if found := _RAW_ID.match(connection.scope["raw_path"]):
        check_id("conversation id", unquote(found[1]))


def file_response(file: File, data: bytes) -> Response[bytes]:
    """A browser shows an image, saves a PDF, and runs neither."""
    how = "inline" if file.media_type.startswith("image/") else "attachment"
    headers = {
        "content-disposition": f"{how}; filename*=UTF-8''{quote(file.name or file.id, safe='')}",
        "content-security-policy": "default-src 'none'; sandbox",
        "x-content-type-options": "nosniff",
        "cache-control": "private, no-store",
    }
    return Response(data, media_type=file.media_type, headers=headers)


def _explain(error: ValidationException) -> str:
    causes = error.extra if isinstance(error.extra, list) else []
    told = [
        f"`{cause['key']}`: {cause['message']}"
        if cause.get("key") not in (None, "data")
        else cause["message"]
        for cause in causes
    ]
    return f"The request is not valid. {'; '.join(told) or error.detail}."


def describe(request: Request[Any, Any, Any], error: Exception) -> tuple[int, str]:
    """The status and the words for an error. Those of an unexpected one go to the log alone."""
    if isinstance(error, Refusal):
        return error.status, str(error)
    if isinstance(error, ValidationException):
        return 422, _explain(error)
    if isinstance(error, HTTPException) and error.status_code == 413:
        return 413, f"The body is larger than the limit of {_body_limit(request)} bytes."
    if isinstance(error, HTTPException) and error.status_code < 500:
        return error.status_code, error.detail
    logger.error("request_failed", exc_info=error)
    if isinstance(error, Unfoldable):
        return 500, "A record of this conversation cannot be read. The gateway's log names it."
    return 500, "The gateway had an internal error."


REFUSAL_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}


def problem(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    if isinstance(error, HTTPException) and error.status_code in (404, 405):
        try:
            _check_raw_id(request)
        except Invalid as cause:
            error = cause
    status, detail = describe(request, error)
    body = wire.Problem(status, HTTPStatus(status).phrase, jsontext.clean_text(detail[:2000]))
    return Response(
        msgspec.json.encode(body),
        status_code=status,
        media_type="application/problem+json",
        headers=REFUSAL_HEADERS.get(status),
    )
