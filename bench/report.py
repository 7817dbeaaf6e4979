"""Taking the parts, printing their rows, and saving them with the machine that they came from."""

import json
import os
import platform
import re
import subprocess
import sys
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import asdict, fields
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bench.deployment import Skipped
from bench.rig import ROOT, Rig
from bench.rows import Row, number
from bench.session import Session

Parts = Mapping[str, Callable[[Session], AsyncIterator[Row]]]
_STYLES = {"met": "green", "missed": "red", "failed": "bold red"}


def _output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout.strip()


def describe(rig: Rig) -> dict[str, Any]:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    servers = (rig.servers.nats, rig.servers.postgres)
    programs = [psutil.Process(server.pid).cmdline()[0] for server in servers]
    # Not the docs, which an earlier part has just written.
    edited = _output("git", "status", "--porcelain", "shared", "services", "bench")
    return {
        "machine": {
            "cpu": cpu[1] if cpu else platform.machine(),
            "cores": len(os.sched_getaffinity(0)),
            "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
            "system": f"{platform.system()} {platform.release()}",
        },
        "versions": {
            "turnlog": version("turnlog"),
            "commit": _output("git", "describe", "--always") + ("-dirty" if edited else ""),
            "python": platform.python_version(),
            "servers": [_output(program, "--version") for program in programs],
            "peers": (ROOT / "bench/peers/requirements.txt").read_text().split(),
        },
    }


async def take_parts(session: Session, parts: Parts) -> dict[str, Any]:
    """A part that fails says so in a row, and the others go on."""
    taken, context = {}, describe(session.rig)
    for name, part in parts.items():
        print(name, file=sys.stderr, flush=True)
        rows, session.used, start = [], {}, time.monotonic()
        try:
            async for row in part(session):
                rows.append(row)
        except Skipped as reason:
            rows.append(Row(name, outcome="skipped", note=str(reason)))
        except Exception as error:
            traceback.print_exc()
            rows.append(Row(name, outcome="failed", note=repr(error)[:200]))
        taken[name] = {
            "taken_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "took_s": round(time.monotonic() - start),
            **context,
            "rows": [asdict(row) | {"ratio": row.ratio, "verdict": row.verdict} for row in rows],
            "figures": session.used,
        }
    return taken


def rows_of(parts: Iterable[dict[str, Any]]) -> list[Row]:
    names = [field.name for field in fields(Row)]
    return [Row(*(row[name] for name in names)) for part in parts for row in part["rows"]]


def show(taken: dict[str, Any]) -> None:
    headings = ("", "turnlog", "Against", "Its figure", "Ratio", "Target", "Verdict", "Note")
    table = Table(*headings, box=SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index in (1, 3, 4):
        table.columns[index].justify = "right"
    for part in taken.values():
        for row in rows_of([part]):
            name = f"{row.name}, {row.format}" if row.format else row.name
            cells = (name, row.amount(row.value), row.against, row.amount(row.other))
            verdict = Text(row.verdict, _STYLES.get(row.verdict, ""))
            table.add_row(*map(Text, cells), number(row.ratio), row.target, verdict, Text(row.note))
        table.add_section()
    Console(width=None if sys.stdout.isatty() else 180).print(table)


def merge(file: Path, taken: dict[str, Any], order: Iterable[str]) -> dict[str, Any]:
    """Save the parts just taken, beside the saved ones that were not."""
    saved = json.loads(file.read_text()) if file.exists() else {}
    parts = {name: part for name in order if (part := taken.get(name) or saved.get(name))}
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(parts, indent=1) + "\n")
    return parts
