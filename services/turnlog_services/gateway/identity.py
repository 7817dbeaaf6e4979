"""Who a token stands for, be it ours or the identity provider's."""

import functools

import jwt

from turnlog import tokens
from turnlog.errors import Unauthorized
from turnlog.settings import Settings
from turnlog.tokens import Credential, UnknownKey
from turnlog_services.gateway.keys import Keys


class Identity:
    def __init__(self, settings: Settings) -> None:
        self._secret, self._oidc = settings.secret, settings.oidc
        self._keys = Keys(settings.oidc) if settings.oidc else None
        # A client sends the same token again and again, and checking it costs more than a read.
        # The keys are part of what is looked up, so a token ends with its key.
        self._verified = functools.lru_cache(4096)(self._verify)

    async def keep(self) -> None:
        if self._keys:
            await self._keys.keep()

    async def authenticate(self, token: str) -> Credential:
        try:
            credential = self._verified(token, self._keys.current if self._keys else ())
        except UnknownKey:
            assert self._keys
            await self._keys.look_again()
            credential = self._verified(token, self._keys.current)
        return tokens.unexpired(credential)

    def _verify(self, token: str, keys: tuple[jwt.PyJWK, ...]) -> Credential:
        # The header only picks the way. Each has its own keys and allows only its own algorithms.
        if self._oidc and tokens.is_providers(token):
            return tokens.verify_provider_token(token, self._oidc, keys)
        if not self._secret:
            raise Unauthorized("The token is refused: it is not the identity provider's.")
        return tokens.verify_token(token, self._secret)
