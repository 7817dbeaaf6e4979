"""Tasks that run beside a block."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import Any


async def end(tasks: Iterable["asyncio.Task[Any]"]) -> None:
    """Cancel them until they are done: nats-py, and `wait_for` in Python 3.11, can swallow one."""
    going = set(tasks)
    while going:
        for task in going:
            task.cancel()
        _, going = await asyncio.wait(going, timeout=1)


async def within(seconds: float, job: Coroutine[Any, Any, None]) -> None:
    """As `asyncio.timeout`, for a job that would go on if it missed one cancellation."""
    task = asyncio.create_task(job)
    try:
        async with asyncio.timeout(seconds):
            await asyncio.shield(task)
    finally:
        await end([task])


@contextlib.asynccontextmanager
async def beside(*jobs: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield
    finally:
        await end(tasks)
