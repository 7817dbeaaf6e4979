"""The settings for a team's own identity provider, and what its claims mean here."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any
from urllib.parse import urlsplit

from turnlog.core.address import DEFAULT_TENANT, check_id
from turnlog.errors import Invalid, TurnlogError

_PREFIX = "TURNLOG_OIDC_"


def check_url(url: str, called: str) -> str:
    """Whoever could change the keys on their way could sign in as anyone."""
    try:
        scheme, host = (parts := urlsplit(url)).scheme, parts.hostname or ""
    except ValueError:
        scheme = host = ""
    local = re.fullmatch(r"localhost|::1|127(\.\d+){3}", host)
    if not (host and scheme == "https") and not (local and scheme == "http"):
        raise TurnlogError(f"{called} must be an https URL, or http on loopback, not {url!r}.")
    return url


@dataclass(frozen=True, kw_only=True)
class Oidc:
    """Each field is a TURNLOG_OIDC_* variable. A claim that none names counts for nothing."""

    issuer: str
    audience: str
    audience_claim: str = "aud"
    jwks_url: str = ""
    subject_claim: str = "sub"
    tenant_claim: str = ""
    roles_claim: str = ""
    # Pairs of the provider's name and ours. Without any, its names are ours.
    role_map: tuple[tuple[str, str], ...] = ()
    context_claims: tuple[str, ...] = ()

    @classmethod
    def from_env(cls, environ: Mapping[str, str]) -> "Oidc | None":
        given: dict[str, Any] = {
            name.removeprefix(_PREFIX).lower(): value.strip()
            for name, value in environ.items()
            if name.startswith(_PREFIX) and value.strip()
        }
        if not given:
            return None
        known = [each.name for each in fields(cls)]
        # A misspelt TENANT_CLAIM would put every tenant's users in one.
        for name in given.keys() - known:
            names = ", ".join(known).upper()
            raise TurnlogError(f"There is no setting {_PREFIX}{name.upper()}. There are: {names}.")
        for name in ("issuer", "audience", *(["roles_claim"] if "role_map" in given else [])):
            if name not in given:
                raise TurnlogError(f"{_PREFIX}{name.upper()} must be set too.")
        fetched = "jwks_url" if "jwks_url" in given else "issuer"
        check_url(given[fetched], _PREFIX + fetched.upper())
        given["role_map"] = tuple(map(_pair, _items(given.get("role_map"))))
        given["context_claims"] = _items(given.get("context_claims"))
        return cls(**given)

    def translate(self, claims: dict[str, Any]) -> dict[str, Any]:
        """The provider's claims as those of our own tokens. Raises Invalid."""
        meant = _find(claims, self.audience_claim)
        if self.audience not in (meant if isinstance(meant, list) else [meant]):
            raise Invalid(f"its claim {self.audience_claim!r} does not name this audience.")
        if self.subject_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise Invalid("its email address is not verified.")
        # A customer may be able to name their own organisation, so `*` is no tenant here.
        tenant = self._tenant(claims) if self.tenant_claim else DEFAULT_TENANT
        context = {path: _find(claims, path) for path in self.context_claims}
        return {
            "sub": _name(_find(claims, self.subject_claim), self.subject_claim),
            "tenant": check_id("tenant", tenant),
            "roles": self._roles(claims) if self.roles_claim else [],
            "ctx": {path: value for path, value in context.items() if value is not None},
            "exp": claims["exp"],
        }

    def _tenant(self, claims: dict[str, Any]) -> str:
        found = _find(claims, self.tenant_claim)
        if isinstance(found, list):
            if len(found) > 1:
                raise Invalid(f"its claim {self.tenant_claim!r} names more than one tenant.")
            found = next(iter(found), None)
        return _name(found, self.tenant_claim)

    def _roles(self, claims: dict[str, Any]) -> list[Any]:
        found = _find(claims, self.roles_claim) or []
        if isinstance(found, str):
            # Only scopes are separated by spaces. A group "former operator" is one group.
            found = found.split() if self.roles_claim in ("scope", "scp") else [found]
        if not isinstance(found, list | dict):
            raise Invalid(f"its claim {self.roles_claim!r} holds no roles.")
        if isinstance(found, dict):
            found = [name for name, held in found.items() if held not in (False, "false", None)]
        if not self.role_map:
            return found
        return sorted({ours for theirs, ours in self.role_map if theirs in found})


def _items(text: str | None) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(",")) if text else ()


def _pair(item: str) -> tuple[str, str]:
    theirs, _, ours = map(str.strip, item.rpartition("="))
    if not (theirs and ours):
        raise TurnlogError(f"{_PREFIX}ROLE_MAP lists pairs such as support=operator, not {item!r}.")
    return theirs, ours


def _find(claims: Any, path: str) -> Any:
    """Dots lead into objects, and may also be part of a name, as of a URL."""
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    splits = ((path[: dot.start()], path[dot.end() :]) for dot in re.finditer(r"\.", path))
    found = (_find(claims.get(name), rest) for name, rest in splits)
    return next((value for value in found if value is not None), None)


def _name(value: Any, path: str) -> str:
    if type(value) not in (str, int):
        raise Invalid(f"its claim {path!r} is missing, or is not a text or a whole number.")
    return str(value)
