"""How to sign in to NATS, and the shape of the streams that turnlog creates there."""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from turnlog.errors import TurnlogError

MAX_REPLICAS, MAX_PARTITIONS = 5, 64
# Followed by its number, the name of a partition's stream.
PARTITION_PREFIX = "TURNLOG_LOG_"
_CREDENTIALS = re.compile(
    r"BEGIN NATS USER JWT-+\s+([\w.-]+)\s.*BEGIN USER NKEY SEED-+\s+(SU[A-Z2-7]{56})\s", re.DOTALL
)


@dataclass(frozen=True, kw_only=True)
class NatsOptions:
    # Paths of files.
    credentials: str | None = None
    ca: str | None = None
    cert: str | None = None
    key: str | None = None
    # Both count only when a stream is created.
    replicas: int | None = None
    partitions: int | None = None

    @classmethod
    def from_env(cls, environ: Mapping[str, str] = os.environ) -> "NatsOptions":
        def count(variable: str, most: int) -> int | None:
            given = environ.get(variable, "").strip()
            if given and not (re.fullmatch("[0-9]{1,9}", given) and 1 <= int(given) <= most):
                raise TurnlogError(f"{variable} must be from 1 to {most}, and is {given!r}.")
            return int(given) if given else None

        files = ("credentials", "ca", "cert", "key")
        return cls(
            **{name: environ.get(f"TURNLOG_NATS_{name.upper()}") or None for name in files},
            replicas=count("TURNLOG_REPLICAS", MAX_REPLICAS),
            partitions=count("TURNLOG_PARTITIONS", MAX_PARTITIONS),
        )

    def tls(self) -> ssl.SSLContext | None:
        """With a context, the client refuses a server that offers no TLS."""
        if not (self.ca or self.cert or self.key):
            return None
        if self.key and not self.cert:
            raise TurnlogError("TURNLOG_NATS_KEY is set without TURNLOG_NATS_CERT.")
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except OSError as error:
            raise TurnlogError(f"Cannot use {self.ca} (TURNLOG_NATS_CA): {error}") from error
        try:
            if self.cert:
                # Without a password, an encrypted key would be asked about at the terminal.
                context.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            raise TurnlogError(
                f"Cannot use {self.cert} and its key (TURNLOG_NATS_CERT, TURNLOG_NATS_KEY): {error}"
            ) from error
        return context

    def read_credentials(self) -> str | None:
        """In the one layout that the client reads. On another it may loop for ever."""
        if not self.credentials:
            return None
        failure = f"Cannot use {self.credentials} (TURNLOG_NATS_CREDENTIALS)"
        try:
            found = _CREDENTIALS.search(Path(self.credentials).read_text("latin-1"))
        except OSError as error:
            raise TurnlogError(f"{failure}: {error.strerror}") from error
        if not found:
            raise TurnlogError(f"{failure}: it does not hold a user's JWT and seed.")
        return f"BEGIN NATS USER JWT\n{found[1]}\nBEGIN USER NKEY SEED\n{found[2]}\n"
