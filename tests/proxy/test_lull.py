"""Recording gives way to requests, but never for good."""

import asyncio

import pytest

from tests.runs.talk import PATIENCE
from turnlog_services.proxy import lull


@pytest.fixture(autouse=True)
def no_gap_comes(monkeypatch):
    monkeypatch.setattr(lull, "GAP_SECONDS", 1000)
    monkeypatch.setattr(lull, "MAX_WAIT_SECONDS", 1000)


async def passes(disturbed, urgent=False, within=PATIENCE):
    gaps = lull.Lull(lambda: urgent)
    if disturbed:
        gaps.disturb()
    waiting = asyncio.gather(*(gaps.wait() for _ in range(3)))
    try:
        return bool(await asyncio.wait_for(waiting, within))
    except TimeoutError:
        return False


async def test_it_waits_for_a_gap():
    assert await passes(disturbed=False)
    assert not await passes(disturbed=True, within=0.05)


async def test_it_does_not_wait_when_room_runs_out():
    assert await passes(disturbed=True, urgent=True)


async def test_steady_requests_cannot_starve_it(monkeypatch):
    monkeypatch.setattr(lull, "MAX_WAIT_SECONDS", 0.01)
    assert await passes(disturbed=True)
