"""What the recording proxy adds to the time of a response's first byte."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from statistics import median
from uuid import uuid4

import aiohttp
import msgspec

from bench.deployment import Deployment, deploy
from bench.measures import since
from bench.rows import Row, number
from bench.session import Session
from bench.workload import PROMPT, expect

_WARM_UP = 10
# A program does something with an answer, and no model gives the next at once.
_PAUSE_SECONDS = 0.05
_LONG_HISTORY = 200


async def _first_byte(http: aiohttp.ClientSession, url: str, body: bytes, id: str) -> float:
    await asyncio.sleep(_PAUSE_SECONDS)
    start = time.monotonic()
    async with http.post(url, data=body, headers={"x-turnlog-conversation": id}) as response:
        await response.content.readany()
        took = time.monotonic() - start
        await response.read()
    expect(response.status == 200, f"HTTP {response.status}")
    return took * 1e3


async def _row(turnlog: Deployment, upstream: str, earlier: int, count: int) -> Row:
    id, direct, proxied = uuid4().hex, [], []
    history = [
        {"role": "assistant" if n % 2 else "user", "content": f"{n} {PROMPT * 10}"}
        for n in range(earlier)
    ]
    async with aiohttp.ClientSession(headers={"x-turnlog-token": turnlog.token}) as http:
        for n in range(-_WARM_UP, count):
            if n == 0:
                await turnlog.settle()
                direct, proxied, cpu = [], [], turnlog.cpu_seconds()
            messages = [*history, {"role": "user", "content": f"{PROMPT} {n}"}]
            body = msgspec.json.encode({"model": "m", "stream": True, "messages": messages})
            direct.append(await _first_byte(http, f"{upstream}/v1/messages", body, id))
            url = f"{turnlog.url}/proxy/anthropic/v1/messages"
            proxied.append(await _first_byte(http, url, body, id))
    await asyncio.sleep(1)
    await turnlog.settle()
    spent = sum(since(cpu, turnlog.cpu_seconds(), 1e3 / count).values())
    query = "select count(*) from turnlog.turns where conversation = $1 and status = 'complete'"
    turns, wanted = await turnlog.postgres.fetchval(query, id), earlier + 2 * (_WARM_UP + count)
    expect(turns == wanted, f"{turns} of {wanted} turns were recorded")
    name = f"proxy: added to the first byte, {earlier + 1:,} messages ({len(body) // 1000} kB)"
    note = f"direct {number(median(direct))} ms; CPU {number(spent)} ms a request"
    return Row(name, median(proxied) - median(direct), "ms", at_most="2", note=note)


class Proxy:
    name = "proxy"

    async def __call__(self, session: Session) -> AsyncIterator[Row]:
        upstream = f"{session.rig.provider}/unpaced"
        launcher = ["env", f"TURNLOG_PROXY_ANTHROPIC_URL={upstream}", sys.executable]
        async with deploy(session.rig, launcher=launcher) as turnlog:
            for earlier in (0, _LONG_HISTORY):
                yield await _row(turnlog, upstream, earlier, 20 if session.quick else 150)


CASES = [Proxy()]
