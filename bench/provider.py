"""The mock provider. `python -m bench.provider` prints its port and serves.

A request that ends with a tool's result gets the second turn of the invoice run, and any other
gets the first. The start of the path picks the mode:

  /unpaced   the whole turn in one write
  /paced     50 deltas a second; each word is its send time, `time.monotonic_ns()`
  /hop       the first turn paced and the second not: many tool hops, and no backlog in the client
  /scripted  the turns last given to POST /script, unpaced

GET /stats returns and clears the counters. GET /hurry ends the pacing until the next GET /stats.
"""

import asyncio
import json
import re
import time
from collections.abc import Iterator
from functools import cache
from itertools import count, cycle
from typing import cast

import httptools
import msgspec
import uvloop

from bench import workload
from bench.formats import UNIQUE, Block, render

_PATHS = {b"messages": "anthropic", b"responses": "openai", b"completions": "openai-chat"}
_RESULT = re.compile(rb'"(?:tool_use_id|call_id|tool_call_id)": ?"[a-z]+_(\d{20})')
_CALL = Block("call", workload.ARGUMENTS, "get_invoice")
_STAMP = b"S" * 19 + b" "
_UNIQUE = UNIQUE.encode()


class Request(msgspec.Struct):
    messages: list[msgspec.Raw] = []
    input: list[msgspec.Raw] = []


class Script(msgspec.Struct):
    format: str
    turns: list[list[Block]]


def _turn(words: list[str], second: bool) -> list[Block]:
    return [Block("text", words)] if second else [Block("text", words), _CALL]


@cache
def _unpaced(format: str, second: bool) -> Iterator[bytes]:
    passages = workload.ANSWERS if second else workload.PREAMBLES
    return cycle([b"".join(render(format, _turn(words, second))) for words in passages])


@cache
def _paced(format: str, second: bool) -> tuple[list[bytes], bytes]:
    """The steps, and what stands for the whole text in the frames that repeat it."""
    words = len((workload.ANSWERS if second else workload.PREAMBLES)[0])
    return render(format, _turn([_STAMP.decode()] * words, second)), _STAMP * words


class Provider:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.ids = count(time.time_ns())
        self.script: list[bytes] = []
        self.hurried = False
        self.turn_ends: dict[bytes, int] = {}
        self.hops_ms: list[float] = []
        self.requests = self.sent_bytes = self.last_messages = 0
        # The streams that have a step due in each millisecond share one timer.
        self.due: dict[int, list[Iterator[bool]]] = {}

    def route(self, transport: asyncio.Transport, path: bytes, body: bytes) -> None:
        parts = path.partition(b"?")[0].split(b"/")
        if format := _PATHS.get(parts[-1]):
            self.respond(transport, parts[1], format, body)
            return
        self.hurried = path == b"/hurry"
        if path == b"/script":
            script = msgspec.json.decode(body, type=Script)
            self.script = [b"".join(render(script.format, turn)) for turn in script.turns]
        names = ("requests", "sent_bytes", "last_messages", "hops_ms")
        stats = {name: getattr(self, name) for name in names} | {"cpu_s": time.process_time()}
        self.requests, self.sent_bytes, self.hops_ms = 0, 0, []
        answer = json.dumps(stats).encode()
        transport.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(answer), answer))

    def respond(self, transport: asyncio.Transport, mode: bytes, format: str, body: bytes) -> None:
        arrived = time.monotonic_ns()
        request = msgspec.json.decode(body, type=Request)
        messages = request.messages or request.input
        self.requests += 1
        self.last_messages = len(messages)
        result = _RESULT.search(bytes(messages[-1]))
        if result and (ended := self.turn_ends.pop(result[1], None)):
            self.hops_ms.append((arrived - ended) / 1e6)
        second, unique = bool(result), b"%020d" % next(self.ids)
        if mode == b"paced" or (mode == b"hop" and not second):
            self.step(arrived // 10**6, [self.play(transport, format, second, unique)])
            return
        turn = self.script[second] if mode == b"scripted" else next(_unpaced(format, second))
        self.sent_bytes += len(turn)
        transport.write(turn.replace(_UNIQUE, unique))

    def play(
        self, transport: asyncio.Transport, format: str, second: bool, unique: bytes
    ) -> Iterator[bool]:
        (steps, whole), words = _paced(format, second), []
        for step in steps:
            if transport.is_closing():
                return
            ending = step is steps[-1]
            if whole in step:
                step = step.replace(whole, b"".join(words))
            elif _STAMP in step:
                words.append(b"%019d " % time.monotonic_ns())
                step = step.replace(_STAMP, words[-1])
            if ending and not second:
                self.turn_ends[unique] = time.monotonic_ns()
            transport.write(step.replace(_UNIQUE, unique))
            yield not ending

    def step(self, now_ms: int, streams: list[Iterator[bool]]) -> None:
        while self.hurried and streams:
            streams = [stream for stream in streams if next(stream, False)]
        going = [stream for stream in streams if next(stream, False)]
        due = now_ms + workload.INTERVAL_MS
        if due in self.due:
            self.due[due] += going
        elif going:
            self.due[due] = going
            delay = due / 1000 - time.monotonic()
            self.loop.call_later(delay, lambda: self.step(due, self.due.pop(due)))


class Connection(asyncio.Protocol):
    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.path = b""
        self.body: list[bytes] = []
        self.on_body = self.body.append
        self.parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_url(self, part: bytes) -> None:
        self.path += part

    def on_message_complete(self) -> None:
        self.provider.route(self.transport, self.path, b"".join(self.body))
        self.path = b""
        self.body.clear()


async def serve() -> None:
    provider = Provider()
    server = await provider.loop.create_server(
        lambda: Connection(provider), "127.0.0.1", 0, backlog=4096
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve())
