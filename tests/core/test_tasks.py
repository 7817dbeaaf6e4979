import asyncio
import contextlib

import pytest

from turnlog.tasks import within


async def test_a_job_that_swallows_a_cancellation_is_ended_all_the_same():
    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.Future()

    before = asyncio.all_tasks()
    with pytest.raises(TimeoutError):
        await within(0.01, stubborn())
    assert asyncio.all_tasks() <= before
