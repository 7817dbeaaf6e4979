"""A small OpenID Connect provider on loopback: discovery, keys, and a token endpoint."""

import asyncio
import contextlib
import time

import aiohttp
import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

AUDIENCE = "turnlog"
_MAKERS = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "PS384": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}
ALGORITHMS = list(_MAKERS)


def public_jwk(key, algorithm):
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)


class Provider:
    def __init__(self):
        self.keys, self.published, self.fetches = {}, [], 0
        self.answering = asyncio.Event()
        self.answering.set()
        self.status, self.discovery = 200, {}
        self.add_key("first")

    def add_key(self, id, algorithm="RS256", key=None, **members):
        key = key or _MAKERS[algorithm]()
        self.keys[id] = key, algorithm
        self.published.append(public_jwk(key, algorithm) | {"kid": id} | members)

    def withdraw(self, id):
        self.published = [key for key in self.published if key["kid"] != id]

    def claims(self, **given):
        now = int(time.time())
        usual = {"iss": self.issuer, "aud": AUDIENCE, "sub": "ann", "iat": now, "exp": now + 600}
        return {name: value for name, value in (usual | given).items() if value is not None}

    def sign(self, key="first", headers=None, **claims):
        headers = {"kid": key} if headers is None else headers
        return jwt.encode(self.claims(**claims), jwt.Key.load(*self.keys[key]), headers=headers)

    async def sign_in(self, client):
        """As a client would, by way of discovery."""
        async with aiohttp.ClientSession() as session:
            found = await session.get(f"{self.issuer}/.well-known/openid-configuration")
            form = {"grant_type": "client_credentials", "client_id": client}
            granted = await session.post((await found.json())["token_endpoint"], data=form)
            return (await granted.json())["access_token"]

    def env(self, **more):
        given = {"issuer": self.issuer, "audience": AUDIENCE} | more
        return {f"TURNLOG_OIDC_{name.upper()}": value for name, value in given.items()}

    async def _discovery(self, _):
        urls = {"jwks_uri": f"{self.issuer}/keys", "token_endpoint": f"{self.issuer}/token"}
        return web.json_response({"issuer": self.issuer, **urls} | self.discovery)

    async def _keys(self, _):
        self.fetches += 1
        await self.answering.wait()
        return web.json_response({"keys": self.published}, status=self.status)

    async def _token(self, request):
        token = self.sign(sub=(await request.post())["client_id"])
        return web.json_response({"access_token": token, "token_type": "Bearer"})

    @contextlib.asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.router.add_get("/realm/.well-known/openid-configuration", self._discovery)
        app.router.add_get("/realm/keys", self._keys)
        app.router.add_post("/realm/token", self._token)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.issuer = f"http://127.0.0.1:{runner.addresses[0][1]}/realm"
        try:
            yield self
        finally:
            await runner.cleanup()
