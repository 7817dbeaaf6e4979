"""Tokens as backends in other languages sign them."""

import time

import jwt
import pytest

from turnlog.errors import Unauthorized
from turnlog.tokens import verify_token

SECRET = "s" * 32


def verify(offsets, **claims):
    times = {name: int(time.time()) + offset for name, offset in ({"exp": 900} | offsets).items()}
    token = jwt.encode({"sub": "ann", **times, **claims}, jwt.Key.load(SECRET, "HS256"), "HS256")
    return verify_token(token, SECRET).user


def test_a_clock_that_is_a_little_ahead_makes_good_tokens():
    assert verify({"iat": 30, "nbf": 30}).subject == "ann"


@pytest.mark.parametrize("offsets", [{"exp": -1}, {"exp": -600}, {"nbf": 600}])
def test_a_token_out_of_its_time_is_refused(offsets):
    with pytest.raises(Unauthorized):
        verify(offsets)


def test_null_means_no_roles_and_no_context_but_never_the_default_tenant():
    user = verify({}, roles=None, ctx=None)
    assert (user.roles, user.context) == ((), {})
    for claims in ({"tenant": None}, {"tenant": "*", "roles": None}):
        with pytest.raises(Unauthorized):
            verify({}, **claims)
