"""The settings of the services, from TURNLOG_* variables."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from turnlog.errors import TurnlogError
from turnlog.nats_options import NatsOptions
from turnlog.oidc import Oidc

# How long a starting service waits for a server that is itself starting.
START_PATIENCE = 5.0
CHANGES_DAYS = 7.0
_ADDRESS = re.compile(r"([\w+]+://)?(?:[^?]*@)?([\w.:,\[\]%/-]*)(?:\?[^@]*)?")


def without_credentials(url: str) -> str:
    """Only what is surely an address. A malformed URL can have its password anywhere."""
    found = (_ADDRESS.fullmatch(each.strip()) for each in re.split(r",(?=\s*\w+://)", url))
    return ",".join("".join(each.groups("")) if each else "a malformed URL" for each in found)


def required(name: str, environ: Mapping[str, str] = os.environ) -> str:
    if not environ.get(name):
        raise TurnlogError(f"{name} is not set. `turnlog dev` writes it to .turnlog/env.")
    return environ[name]


def _origins(text: str) -> tuple[str, ...]:
    origins = tuple(each.lower().removesuffix("/") for each in text.replace(",", " ").split())
    for origin in origins:
        if not re.fullmatch(r"[a-z][a-z0-9+-]*://[^/*?#@]+", origin):
            raise TurnlogError(
                f"TURNLOG_CORS_ORIGINS lists origins such as https://example.com, not {origin!r}."
            )
    return origins


@dataclass(frozen=True, kw_only=True)
class Settings:
    nats_url: str = field(repr=False)
    database_url: str = field(repr=False)
    nats: NatsOptions = field(default_factory=NatsOptions)
    # Signs and checks bearer tokens. Only the gateway needs it.
    secret: str = field(default="", repr=False)
    # The team's own identity provider, whose tokens are taken too.
    oidc: Oidc | None = None
    # Where a login proxy puts the token for the console.
    console_token_header: str = ""
    # What one caller may use of a gateway.
    max_requests_per_second: int = 20_000
    max_viewers: int = 20_000
    max_active_runs: int = 50_000
    # How long a silent worker keeps its work.
    lease_seconds: float = 10
    # How long held work may go on after SIGTERM.
    drain_seconds: float = 25
    # How long a provider may send nothing, unless its `Model` says otherwise.
    idle_seconds: float = 120
    # How long the changes stream keeps a change.
    changes_days: float = CHANGES_DAYS
    # How long an idle conversation is kept, and one with a decision. None is for ever.
    retention_days: float | None = None
    audit_days: float | None = None
    # The pages that may call the API from a browser.
    cors_origins: tuple[str, ...] = ()
    # Where the recording proxy sends requests.
    proxy_anthropic_url: str = field(default="https://api.anthropic.com", repr=False)
    proxy_openai_url: str = field(default="https://api.openai.com/v1", repr=False)
    # How long a proxied call waits for the request that has its result.
    proxy_result_seconds: float = 600

    @classmethod
    def from_env(cls, environ: Mapping[str, str] = os.environ) -> "Settings":
        def positive(name: str) -> float:
            variable = f"TURNLOG_{name.upper()}"
            try:
                value = float(environ.get(variable) or getattr(cls, name))
            except ValueError:
                value = math.nan
            if not 0 < value < math.inf:
                given = environ[variable]
                raise TurnlogError(f"{variable} must be a positive number, and is {given!r}.")
            return value

        def count(name: str) -> int:
            return math.ceil(positive(name))

        def period(name: str) -> float | None:
            return positive(name) if environ.get(f"TURNLOG_{name.upper()}") else None

        retention, audit = period("retention_days"), period("audit_days")
        if audit and audit < (retention or math.inf):
            raise TurnlogError(
                "TURNLOG_AUDIT_DAYS needs a TURNLOG_RETENTION_DAYS that is no longer."
            )

        def upstream(provider: str) -> str:
            own = f"proxy_{provider}_url"
            given = environ.get(f"TURNLOG_{own.upper()}")
            return given or environ.get(f"{provider.upper()}_BASE_URL") or str(getattr(cls, own))

        return cls(
            nats_url=required("TURNLOG_NATS_URL", environ),
            nats=NatsOptions.from_env(environ),
            database_url=required("TURNLOG_DATABASE_URL", environ),
            secret=environ.get("TURNLOG_SECRET", ""),
            oidc=Oidc.from_env(environ),
            console_token_header=environ.get("TURNLOG_CONSOLE_TOKEN_HEADER", "").strip(),
            max_requests_per_second=count("max_requests_per_second"),
            max_viewers=count("max_viewers"),
            max_active_runs=count("max_active_runs"),
            lease_seconds=positive("lease_seconds"),
            drain_seconds=positive("drain_seconds"),
            idle_seconds=positive("idle_seconds"),
            changes_days=positive("changes_days"),
            retention_days=retention,
            audit_days=audit,
            cors_origins=_origins(environ.get("TURNLOG_CORS_ORIGINS", "")),
            proxy_anthropic_url=upstream("anthropic"),
            proxy_openai_url=upstream("openai"),
            proxy_result_seconds=positive("proxy_result_seconds"),
        )
