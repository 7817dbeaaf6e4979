"""`python -m bench`: see README.md in this folder."""

import argparse
import json
import shlex
import sys

import uvloop

from bench.deployment import deploy
from bench.measures import MEASURES
from bench.rig import Rig, open_rig
from bench.workload import FORMATS


async def one(rig: Rig, given: argparse.Namespace) -> None:
    measure, mode, count = MEASURES[given.measure]
    launcher = [*shlex.split(given.wrap), sys.executable, *shlex.split(given.python)]
    async with deploy(rig, given.variant, launcher) as turnlog:
        turnlog.agent = "approval" if given.measure == "approval" else f"{mode}-{given.format}"
        if given.pids:
            print(json.dumps(turnlog.pids), file=sys.stderr, flush=True)
        figures = await measure(turnlog, given.count or count, given.seconds)
        print(json.dumps({"measure": given.measure, "n": given.count or count, **figures}))


parser = argparse.ArgumentParser("python -m bench")
parser.add_argument("subject", choices=["turnlog"])
parser.add_argument("measure", choices=MEASURES)
parser.add_argument("count", type=int, nargs="?")
parser.add_argument("--seconds", type=float, default=5)
parser.add_argument("--format", choices=FORMATS, default="anthropic")
parser.add_argument("--variant", choices=["split", "sync"], default="")
parser.add_argument("--pids", action="store_true", help="print the process ids on stderr")
parser.add_argument("--wrap", default="", help="such as 'py-spy record -o /tmp/p.svg --'")
parser.add_argument("--python", default="", help="such as '-m cProfile -o /tmp/p.prof'")
with open_rig() as rig:
    uvloop.run(one(rig, parser.parse_args()))
