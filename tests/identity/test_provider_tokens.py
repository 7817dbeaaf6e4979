"""Checking a provider's tokens: signatures, claims, and keys that change."""

import asyncio
import base64
import contextlib
import hmac
import json
import re
import time
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.identity.provider import ALGORITHMS, Provider
from tests.runs.talk import eventually
from turnlog import mint_token
from turnlog.core.events import User
from turnlog.errors import Invalid, TurnlogError, Unauthorized, Unavailable
from turnlog.oidc import Oidc
from turnlog.settings import Settings
from turnlog.tasks import beside
from turnlog_services.gateway import keys
from turnlog_services.gateway.identity import Identity

SECRET = "s" * 32
SERVERS = {"TURNLOG_NATS_URL": "unused", "TURNLOG_DATABASE_URL": "unused"}


@pytest.fixture
async def idp():
    async with Provider().serving() as provider:
        yield provider


@contextlib.asynccontextmanager
async def checking(idp, secret=SECRET, **oidc):
    identity = Identity(Settings.from_env(SERVERS | {"TURNLOG_SECRET": secret} | idp.env(**oidc)))

    async def who(token):
        return (await identity.authenticate(token)).user

    async with beside(identity.keep()):
        yield who


def by_hand(header, claims, key=None):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    signed = b".".join(encode(json.dumps(part).encode()) for part in (header, claims))
    return (signed + b"." + encode(hmac.digest(key, signed, "sha256") if key else b"")).decode()


async def test_each_kind_of_key_is_taken_beside_our_own_tokens(idp):
    for algorithm in ALGORITHMS:
        idp.add_key(algorithm, algorithm)
    async with checking(idp) as who:
        assert (await who(await idp.sign_in("robot"))).subject == "robot"
        for key in ALGORITHMS:
            for headers in (None, {}):
                assert (await who(idp.sign(key, headers, aud=["x", "turnlog"]))).subject == "ann"
        assert (await who(mint_token("bo", secret=SECRET))).subject == "bo"
    assert idp.fetches == 1


async def test_bad_tokens_are_refused(idp):
    now, claims = int(time.time()), idp.claims()
    pem = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    public = idp.keys["first"][0].public_key().public_bytes(*pem)
    shared = b"k" * 32
    idp.published.append({"kty": "oct", "kid": "shared", "k": base64.b64encode(shared).decode()})
    idp.published.append({"kty": "future", "kid": "future"})
    idp.add_key("encrypts", "ES256", use="enc")
    idp.add_key("short", key=rsa.generate_private_key(65537, 1024))
    idp.add_key("stranger", "ES256")
    own_key = {"jwk": idp.published.pop(), "jku": f"{idp.issuer}/keys"}
    with pytest.warns(jwt.InsecureKeyLengthWarning):
        short = idp.sign("short")
    bad = {
        "expired": idp.sign(exp=now - 1),
        "endless": idp.sign(exp=None),
        "early": idp.sign(nbf=now + 300),
        "wrong audience": idp.sign(aud="turnlog-other"),
        "wrong audiences": idp.sign(aud=["account", "turnlog-other"]),
        "audience in an object": idp.sign(aud={"turnlog": 1}),
        "audience in another claim": idp.sign(aud=None, client_id="turnlog"),
        "no audience": idp.sign(aud=None),
        "wrong issuer": idp.sign(iss=idp.issuer[:-1]),
        "no issuer": idp.sign(iss=None),
        "no subject": idp.sign(sub=None),
        "unsigned": by_hand({"alg": "none"}, claims),
        "signature left off": by_hand({"alg": "RS256", "kid": "first"}, claims),
        "public key as a secret": by_hand({"alg": "HS256", "kid": "first"}, claims, public),
        "published secret": by_hand({"alg": "HS256", "kid": "shared"}, claims, shared),
        "our secret as RS256": by_hand({"alg": "RS256"}, claims, SECRET.encode()),
        "odd algorithm": by_hand({"alg": ["RS256"]}, claims),
        "odd key id": by_hand({"alg": "RS256", "kid": {}}, claims),
        "key for encryption": idp.sign("encrypts"),
        "short key": short,
        "another's key id": idp.sign("stranger", {"kid": "first"}),
        "brings its own key": idp.sign("stranger", own_key),
        "no token": "a.b.\xe9",
    }
    async with checking(idp) as who:
        assert (await who(idp.sign(iat=now + 50, nbf=now + 50))).subject == "ann"
        for name, token in bad.items():
            (outcome,) = await asyncio.gather(who(token), return_exceptions=True)
            assert isinstance(outcome, Unauthorized), name


async def test_without_a_secret_only_the_providers_tokens_count(idp):
    async with checking(idp, secret="") as who:
        assert (await who(idp.sign())).subject == "ann"
        with pytest.raises(Unauthorized, match="not the identity provider's"):
            await who(by_hand({"alg": "HS256"}, idp.claims(), b"\0"))


async def test_a_claim_that_no_setting_names_counts_for_nothing(idp):
    async with checking(idp) as who:
        token = idp.sign(tenant="*", roles=["operator"], groups=["operator"], ctx={"admin": True})
        assert await who(token) == User("ann", "default", (), {})


async def test_claims_are_mapped(idp):
    mapping = {
        "subject_claim": "email",
        "tenant_claim": "https://example.com/app.org.id",
        "roles_claim": "realm_access.roles",
        "role_map": "Support team=operator, fin=finance,fin=billing",
        "context_claims": "locale,address.country,absent",
    }

    def token(org="acme", roles=(), **more):
        nested = {"https://example.com/app": {"org": {"id": org}}, "realm_access": {"roles": roles}}
        return idp.sign(**{"email": "a@example.com", **nested} | more)

    async with checking(idp, **mapping) as who:
        user = await who(token(roles=["fin", "operator"], locale="de", address={"country": "AT"}))
        context = {"locale": "de", "address.country": "AT"}
        assert user == User("a@example.com", "acme", ("billing", "finance"), context)
        assert (await who(token(7, "Support team"))).roles == ("operator",)
        assert (await who(token(roles="not Support team"))).roles == ()
        for org in (None, "", "*", "a.b", [], ["acme", "b"], {"id": "acme"}, True):
            with pytest.raises(Unauthorized):
                await who(token(org, ["Support team"]))
        with pytest.raises(Unauthorized, match="not verified"):
            await who(token(email_verified=False))
    async with checking(idp, roles_claim="scope") as who:
        assert (await who(idp.sign(scope="openid operator"))).roles == ("openid", "operator")
    flags = {"operator": False, "legal": None, "admin": "false", "fin": True, "sales": {"org": "a"}}
    async with checking(idp, roles_claim="roles") as who:
        assert (await who(idp.sign(roles=flags))).roles == ("fin", "sales")


GUID = "0b1c2d3e-aaaa-4bbb-8ccc-1234567890ab"
SHAPES = {
    "Keycloak": {
        "aud": ["turnlog", "account"],
        "organization": [GUID],
        "realm_access": {"roles": ["finance"]},
    },
    "Auth0": {"sub": "auth0|5f7c", "org_id": GUID, "permissions": ["finance"]},
    "Entra ID": {"oid": "ann", "sub": "pairwise", "tid": GUID, "roles": ["finance"]},
    "Cognito": {
        "aud": None,
        "client_id": "turnlog",
        "tenant": GUID,
        "cognito:groups": ["finance"],
    },
}


@pytest.mark.parametrize("name", SHAPES)
async def test_the_documented_claims_fit_each_providers_access_token(idp, name):
    page = (Path(__file__).parents[2] / "docs/identity.md").read_text()
    cells = re.findall(r"\| `(.+?)`", re.search(rf"^\| {name} .*", page, re.MULTILINE)[0])
    settings = ("audience_claim", "subject_claim", "tenant_claim", "roles_claim")
    claims = SHAPES[name]
    async with checking(idp, **dict(zip(settings, cells, strict=True))) as who:
        user = await who(idp.sign(**claims))
        assert user == User("auth0|5f7c" if name == "Auth0" else "ann", GUID, ("finance",))
        with pytest.raises(Unauthorized, match="audience"):
            await who(idp.sign(**claims | {"aud": "turnlog"} | {cells[0]: "another"}))


NAMES = st.sampled_from(["sub", "a", "b", "a.b", "operator", "*", "tenant", "roles"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.fixed_dictionaries({"a": VALUES, "b": VALUES, "roles": VALUES}))
def test_no_claims_give_all_tenants_or_an_unlisted_role(claims):
    mapping = {"tenant_claim": "b", "roles_claim": "a.b", "role_map": (("a", "finance"),)}
    usual = {"exp": 1, "sub": "s", "aud": "a"}
    with contextlib.suppress(Invalid):
        ours = Oidc(issuer="i", audience="a", **mapping).translate(claims | usual)
        assert ours["tenant"] != "*" and set(ours["roles"]) <= {"finance"}


async def test_a_new_key_is_fetched_once_and_unknown_ones_do_not_flood_the_provider(idp):
    async with checking(idp, jwks_url=f"{idp.issuer}/keys") as who:
        await who(known := idp.sign())
        idp.add_key("second", "ES256")
        idp.answering.clear()
        waiting = asyncio.gather(*(who(idp.sign("second", sub=f"u{n}")) for n in range(20)))
        await eventually(lambda: idp.fetches == 2)
        # The others are served meanwhile.
        assert await who(known) and await who(idp.sign(sub="new")) and not waiting.done()
        idp.answering.set()
        assert len({user.subject for user in await waiting}) == 20
        for n in range(50):
            with pytest.raises(Unauthorized, match="keys"):
                await who(idp.sign("second", {"kid": f"unknown{n}"}))
    assert idp.fetches == 2


async def test_keys_outlast_an_outage_and_a_withdrawn_one_ends_its_tokens(idp, monkeypatch):
    monkeypatch.setattr(keys, "REFRESH_SECONDS", 0.01)
    monkeypatch.setattr(keys, "RETRY_SECONDS", 0.01)

    async def refreshed():
        before = idp.fetches
        await eventually(lambda: idp.fetches > before + 1)

    token, idp.status = idp.sign(), 500
    async with checking(idp) as who:
        with pytest.raises(Unavailable, match="could not be fetched"):
            await who(token)
        assert await who(mint_token("bo", secret=SECRET))
        for idp.status in (200, 500):
            await refreshed()
            assert await who(token)
        idp.status = 200
        idp.withdraw("first")
        await refreshed()
        with pytest.raises(Unauthorized):
            await who(token)


async def test_an_outage_that_a_token_runs_into_is_retried_too(idp, monkeypatch):
    monkeypatch.setattr(keys, "RETRY_SECONDS", 0.01)
    monkeypatch.setattr(keys, "REFETCH_SECONDS", 300)
    async with checking(idp) as who:
        await who(idp.sign())
        idp.add_key("second", "ES256")
        idp.status = 500
        with pytest.raises(Unavailable):
            await who(idp.sign("second"))
        idp.status, before = 200, idp.fetches
        await eventually(lambda: idp.fetches > before)
        assert await who(idp.sign("second"))


async def test_a_discovery_document_of_another_issuer_is_not_followed(idp):
    idp.discovery = {"issuer": f"{idp.issuer}-other"}
    async with checking(idp) as who:
        with pytest.raises(Unavailable):
            await who(idp.sign())
    assert idp.fetches == 0


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"audience": ""}, "AUDIENCE must be set"),
        ({"issuer": ""}, "ISSUER must be set"),
        ({"issuer": "http://127.0.0.1.invalid"}, "ISSUER must be an https URL"),
        ({"jwks_url": "keys.json"}, "JWKS_URL must be an https URL"),
        ({"tenant_clam": "org"}, "no setting TURNLOG_OIDC_TENANT_CLAM"),
        ({"role_map": "a=b"}, "ROLES_CLAIM must be set"),
        ({"roles_claim": "groups", "role_map": "operator"}, "lists pairs"),
    ],
)
def test_a_bad_setting_is_named(given, said):
    oidc = {"issuer": "https://login.invalid", "audience": "turnlog"} | given
    with pytest.raises(TurnlogError, match=said):
        Oidc.from_env({f"TURNLOG_OIDC_{name.upper()}": value for name, value in oidc.items()})
