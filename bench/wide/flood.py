"""One tenant's run, while another floods the process."""

import asyncio
from uuid import uuid4

from bench.connections import Pool
from bench.deployment import path
from bench.measures import fresh_run
from bench.viewer import Viewer
from bench.wide.case import CONSTANT, Case, Trial
from bench.workload import PROMPT, check_words
from turnlog import mint_token


async def flood(trial: Trial) -> None:
    turnlog, going = trial.turnlog, True
    token = mint_token("ann", tenant="quiet", secret=turnlog.environment["TURNLOG_SECRET"])
    quiet, ended = Pool(int(turnlog.url.rpartition(":")[2]), token), asyncio.Event()

    async def loud() -> None:
        while going:
            await fresh_run(turnlog)
            ended.set()

    async def run() -> None:
        viewer, body = Viewer(), {"agent": turnlog.agent, "text": PROMPT}
        await quiet.stream(path(uuid4().hex, "/messages"), body, viewer.feed)
        check_words(viewer.text("text"))

    async with asyncio.TaskGroup() as group:
        for _ in range(trial.size):
            group.create_task(loud())
        await ended.wait()
        await trial.time("another tenant's run", run, CONSTANT, repeat=9)
        going = False
    quiet.close()
    # It is the flood's.
    trial.cpu_ms.clear()


CASES = [Case("flood", 1000, "users of one tenant", flood)]
