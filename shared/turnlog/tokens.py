"""Bearer tokens: our own JWTs, signed with HS256, and an identity provider's."""

import contextlib
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any, NamedTuple

import jwt
import msgspec

from turnlog.core import jsontext
from turnlog.core.access import ALL_TENANTS, OPERATOR
from turnlog.core.address import DEFAULT_TENANT, check_id
from turnlog.core.events import User
from turnlog.errors import Invalid, TurnlogError, Unauthorized
from turnlog.oidc import Oidc
from turnlog.settings import required

MIN_SECRET_BYTES = 32
_ALGORITHM = "HS256"
PROVIDER_ALGORITHMS = (
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
)
# A backend whose clock is ahead dates its tokens in the future. `exp` gets no such allowance.
_SKEW_SECONDS = 60

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f]+\Z")]


class _Claims(msgspec.Struct):
    sub: Name
    exp: float
    tenant: str = DEFAULT_TENANT
    # Some languages write an empty list as null.
    roles: tuple[Name, ...] | None = None
    ctx: dict[str, Any] | None = None


class Credential(NamedTuple):
    user: User
    expires_at: float


class UnknownKey(Unauthorized):
    """None of the provider's keys has signed the token. It may have a new one."""


def check_secret(secret: str) -> str:
    if len(secret.encode()) < MIN_SECRET_BYTES:
        raise TurnlogError(
            f"TURNLOG_SECRET must be set, to at least {MIN_SECRET_BYTES} random bytes. "
            "`openssl rand -hex 32` makes one."
        )
    return secret


def _key(secret: str) -> jwt.Key:
    return jwt.Key.load(check_secret(secret), _ALGORITHM)


def mint_token(
    subject: str,
    *,
    tenant: str = DEFAULT_TENANT,
    roles: Iterable[str] = (),
    context: Mapping[str, Any] | None = None,
    expires: float | timedelta = timedelta(hours=24),
    secret: str | None = None,
) -> str:
    """Sign a token for a user. `secret` defaults to TURNLOG_SECRET."""
    seconds = expires.total_seconds() if isinstance(expires, timedelta) else expires
    claims = {
        "sub": subject,
        "tenant": tenant,
        "roles": [roles] if isinstance(roles, str) else list(roles),
        "ctx": dict(context or {}),
        "exp": int(time.time() + seconds),
    }
    _credential(claims)
    return jwt.encode(claims, _key(secret or required("TURNLOG_SECRET")), _ALGORITHM)


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (jwt.PyJWTError, Invalid, UnicodeError) as error:
        raise Unauthorized(f"The token is refused: {error}") from None


def verify_token(token: str, secret: str) -> Credential:
    with _refusing():
        claims = jwt.decode(
            token, _key(secret), [_ALGORITHM], options={"require": ["exp"]}, leeway=_SKEW_SECONDS
        )
        return unexpired(_credential(claims))


def is_providers(token: str) -> bool:
    with _refusing():
        return jwt.get_unverified_header(token).get("alg") in PROVIDER_ALGORITHMS


def verify_provider_token(token: str, oidc: Oidc, keys: Sequence[jwt.PyJWK]) -> Credential:
    with _refusing():
        named = jwt.get_unverified_header(token).get("kid")
        for key in (key for key in keys if named in (None, key.key_id)):
            with contextlib.suppress(jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                claims = jwt.decode(
                    token,
                    key,
                    PROVIDER_ALGORITHMS,
                    # `translate` checks the audience, in whichever claim has it.
                    options={"require": ["exp"], "verify_aud": False},
                    issuer=oidc.issuer,
                    leeway=_SKEW_SECONDS,
                )
                return unexpired(_credential(oidc.translate(claims)))
    raise UnknownKey("The token is refused: none of the identity provider's keys has signed it.")


def unexpired(credential: Credential) -> Credential:
    if credential.expires_at <= time.time():
        raise Unauthorized("The token is refused: it has expired.")
    return credential


def _credential(given: dict[str, Any]) -> Credential:
    try:
        claims = msgspec.convert(jsontext.clean(given), _Claims)
    except ValueError as error:
        raise Invalid(f"A claim is not allowed: {error}") from None
    roles = claims.roles or ()
    if claims.tenant != ALL_TENANTS:
        check_id("tenant", claims.tenant)
    elif OPERATOR not in roles:
        raise Invalid(f"Only the role {OPERATOR!r} may have the tenant {ALL_TENANTS!r}.")
    return Credential(User(claims.sub, claims.tenant, roles, claims.ctx or {}), claims.exp)
