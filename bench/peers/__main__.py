"""Take one measurement of one peer, and print it as JSON. `bench.session` starts this."""

import json
import os
import sys
from importlib import import_module

import uvloop

from bench.measures import MEASURES

os.environ.update(LANGSMITH_TRACING="false", OTEL_SDK_DISABLED="true", PYDANTIC_AI_NO_BANNER="1")


async def main(name: str, measure: str, count: str, seconds: str) -> None:
    module, _, variant = name.partition(":")
    take, mode, _ = MEASURES[measure]
    provider, dsn = os.environ["BENCH_PROVIDER"], os.environ["BENCH_DSN"]
    postgres = int(os.environ["BENCH_POSTGRES_PID"])
    kind = import_module(f"bench.peers.{module}").VARIANTS[variant]
    peer = kind(provider, mode, dsn, postgres, measure == "approval")
    async with peer.connected():
        print(json.dumps(await take(peer, int(count), float(seconds))), flush=True)


uvloop.run(main(*sys.argv[1:]))
