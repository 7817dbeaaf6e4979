"""Writes the files that are made from the code: `python -m turnlog_services.generate`."""

import re
import sys
from pathlib import Path
from typing import Any

import msgspec

from turnlog.core import events, feed, lifecycle, view
from turnlog_services.gateway.server import application

_DIAGRAM = re.compile(r"```mermaid\nstateDiagram-v2\n.*?```\n\n(\|.*?\n)*(?!\|)", re.DOTALL)


def _json(document: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(document), indent=2).decode() + "\n"


def _json_schema(kind: Any) -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return _json(dialect | msgspec.json.schema(kind))


def _lifecycle() -> str:
    """The lifecycle table as a diagram, and again as a table with its causes."""
    labels: dict[tuple[str, str], None] = {}
    rows = ["| From | To | Reasons | Cause |", "|---|---|---|---|"]
    for move in lifecycle.MOVES:
        labels.update(dict.fromkeys((source, move.target) for source in move.sources))
        sources, reasons = (
            ", ".join(f"`{w}`" for w in each) for each in (move.sources, move.reasons)
        )
        rows.append(f"| {sources} | `{move.target}` | {reasons} | {move.cause} |")
    arrows = [f"    {source} --> {target}" for source, target in [("[*]", "preparing"), *labels]]
    return "\n".join(["```mermaid", "stateDiagram-v2", *arrows, "```", "", *rows, ""])


def generated(root: Path) -> dict[Path, str]:
    """What each generated file in the repository at `root` should hold."""
    guarantees = root / "docs" / "guarantees.md"
    return {
        root / "schemas" / "event.json": _json_schema(feed.Event),
        root / "schemas" / "fact.json": _json_schema(events.Fact),
        root / "schemas" / "view.json": _json_schema(view.View),
        root / "schemas" / "update.json": _json_schema(view.Update),
        root / "schemas" / "openapi.json": _json(application(None).openapi_schema.to_schema()),
        guarantees: _DIAGRAM.sub(lambda _: _lifecycle(), guarantees.read_text()),
    }


if __name__ == "__main__":
    for path, text in generated(Path(*sys.argv[1:])).items():
        path.write_text(text)
