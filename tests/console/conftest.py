"""One browser for all tests, one app for each module, and a tenant for each test."""

import contextlib
import itertools
import threading

import pytest
from playwright.async_api import expect

from tests.console.chromium import launch
from tests.console.site import Site, Tenant, Windows, billing

expect.set_options(timeout=20_000)

_numbers = itertools.count()


@pytest.fixture(scope="session")
async def windows():
    async with launch() as browser:
        yield Windows(browser)


@pytest.fixture(scope="module")
async def served(shared_harness):
    release = threading.Event()
    async with shared_harness.serve(billing(release)) as app:
        try:
            yield app
        finally:
            release.set()


@pytest.fixture
async def site(served, windows):
    async with contextlib.AsyncExitStack() as stack:
        site = Site(Tenant(served, f"t{next(_numbers)}", stack), windows)
        stack.push_async_callback(site.close)
        yield site
    assert site.faults == []
