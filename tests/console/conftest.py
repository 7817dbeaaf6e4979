import threading

import pytest
from playwright.async_api import expect

from tests.console.chromium import launch
from tests.console.site import Site, billing

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
async def browser():
    async with launch() as browser:
        yield browser


@pytest.fixture
async def site(turnlog, browser):
    release = threading.Event()
    async with turnlog.serve(billing(release)) as app:
        site = Site(app, browser)
        try:
            yield site
        finally:
            release.set()
            await site.close()
    assert site.faults == []
