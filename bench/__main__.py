"""`python -m bench`: see docs/performance.md."""

import argparse
import json
import shlex
import shutil
import sys
from pathlib import Path

import uvloop

from bench import chart, page, report, wide
from bench.deployment import Skipped, deploy
from bench.measures import MEASURES
from bench.parts import PARTS
from bench.rig import ROOT, open_rig
from bench.session import Session
from bench.workload import FORMATS


async def one(given: argparse.Namespace) -> int:
    count = given.count or MEASURES[given.measure][2]
    launcher = [*shlex.split(given.wrap), sys.executable, *shlex.split(given.python)]
    with open_rig() as rig:
        async with deploy(rig, given.variant, launcher) as turnlog:
            if given.pids:
                print(json.dumps(turnlog.pids), file=sys.stderr, flush=True)
            figures = await turnlog.measure(given.measure, count, given.seconds, given.format)
    print(json.dumps({"measure": given.measure, "n": count, **figures}))
    return 0


async def table(given: argparse.Namespace) -> int:
    known = wide.cases() if given.command == "wide" else PARTS
    usual = [name for name, part in known.items() if not getattr(part, "slow", False)]
    names = given.only.split(",") if given.only else usual
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"There is no part {unknown[0]!r}. There are: {', '.join(known)}.")
    with open_rig() as rig:
        wanted = {name: part for name, part in known.items() if name in names}
        taken = await report.take_parts(Session(rig, given.quick, given.scale), wanted)
    report.show(taken)
    if folder := given.output or (None if given.quick else ROOT / "docs"):
        file = folder / ("bench-wide.json" if given.command == "wide" else "bench.json")
        saved = report.merge(file, taken, known)
        if not (manual := folder / "performance.md").exists():
            shutil.copy(ROOT / "docs" / manual.name, manual)
        page.write(manual, file.stem, saved)
        if given.command == "all":
            machines = {"{cores} cores of {cpu}".format(**p["machine"]) for p in saved.values()}
            caption = (
                f"Servers included. turnlog is driven over HTTP. {'; '.join(sorted(machines))}."
            )
            drawing = chart.draw(report.rows_of(saved.values()), caption)
            file.with_suffix(".svg").write_text(drawing, encoding="utf-8")
    return int(any(row.outcome == "failed" for row in report.rows_of(taken.values())))


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser("python -m bench")
    commands = root.add_subparsers(dest="command", required=True)
    for name, purpose in (("all", "turnlog and its peers"), ("wide", "large and unusual inputs")):
        command = commands.add_parser(name, help=purpose)
        command.set_defaults(run=table)
        command.add_argument("--only", default="", help="parts, with commas between")
        command.add_argument("--output", type=Path, help="the folder to save in (default: docs)")
        command.add_argument("--quick", action="store_true", help="small sizes, and no saving")
        command.set_defaults(scale=1)
    command.add_argument("--scale", type=int, default=1, help="multiply the sizes")
    command = commands.add_parser("turnlog", help="one measurement, as a line of JSON")
    command.set_defaults(run=one)
    command.add_argument("measure", choices=MEASURES)
    command.add_argument("count", type=int, nargs="?", help="users, streams or runs")
    command.add_argument("--seconds", type=float, default=5)
    command.add_argument("--format", choices=FORMATS, default="anthropic")
    command.add_argument("--variant", choices=["split", "apart", "sync"], default="")
    command.add_argument("--pids", action="store_true", help="print the process ids on stderr")
    command.add_argument("--wrap", default="", help="such as 'py-spy record -o profile.svg --'")
    command.add_argument("--python", default="", help="such as '-m cProfile -o service.prof'")
    return root


arguments = parser().parse_args()
if getattr(arguments, "measure", "") in ("hop", "approval") and arguments.format != "anthropic":
    sys.exit(f"--format is not for {arguments.measure}.")
try:
    sys.exit(uvloop.run(arguments.run(arguments)))
except Skipped as reason:
    sys.exit(f"Skipped: {reason}")
