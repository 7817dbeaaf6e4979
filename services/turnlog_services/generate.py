"""Writes the files that are made from the code: `python -m turnlog_services.generate`."""

import re
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from turnlog.core import changes, events, feed, lifecycle, view
from turnlog.log.changes import OBJECTS, STREAM, subject
from turnlog_services.gateway.server import application
from turnlog_services.typescript import declarations

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_DIAGRAM = re.compile(r"```mermaid\nstateDiagram-v2\n.*?```\n\n(\|.*?\n)*(?!\|)", re.DOTALL)
_TYPES = re.compile(r"(?<=`make generate`\.\n).*(?=// End of the generated)", re.DOTALL)


def _json(document: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(document), indent=2).decode() + "\n"


def _json_schema(kind: Any) -> str:
    return _json(_DIALECT | msgspec.json.schema(kind))


def _changes(references: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The schema of a message, by the type of its item, and the definitions that they refer to."""
    generic: Any = changes.Change
    items = list(dict.fromkeys(changes.KINDS.values()))
    types = [changes.Abridged, *(generic[item] for item in items)]
    (abridged, *whole), definitions = msgspec.json.schema_components(
        types, ref_template=references + "{name}"
    )
    return {
        item.__name__: {
            "anyOf": [schema, abridged],
            "properties": {"kind": {"enum": [k for k, of in changes.KINDS.items() if of is item]}},
        }
        for item, schema in zip(items, whole, strict=True)
    }, definitions


def _change_schema() -> str:
    messages, definitions = _changes("#/$defs/")
    return _json(_DIALECT | {"oneOf": list(messages.values()), "$defs": definitions})


def _asyncapi() -> str:
    messages, definitions = _changes("#/components/schemas/")
    channels = {}
    for name, payload in messages.items():
        kinds = [kind.split(".") for kind in payload["properties"]["kind"]["enum"]]
        channels[name] = {
            "address": subject(f"{kinds[0][0]}.{{state}}", "{tenant}", "{conversation}"),
            "parameters": {
                "tenant": {},
                "conversation": {},
                "state": {"enum": [state for _, state in kinds]},
            },
            "messages": {"change": {"payload": payload}},
        }
    about = (
        f"The JetStream stream {STREAM}: at least once, and in order per conversation. A change "
        f"with an `object` is abridged, and lies whole in the object store {OBJECTS}."
    )
    return _json(
        {
            "asyncapi": "3.0.0",
            "info": {"title": "turnlog", "version": version("turnlog"), "description": about},
            "defaultContentType": "application/json",
            "channels": channels,
            "operations": {
                f"announce{name}": {"action": "send", "channel": {"$ref": f"#/channels/{name}"}}
                for name in channels
            },
            "components": {"schemas": definitions},
        }
    )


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
    client = root / "examples" / "react" / "turnlog.ts"
    return {
        root / "schemas" / "event.json": _json_schema(feed.Event),
        root / "schemas" / "fact.json": _json_schema(events.Fact),
        root / "schemas" / "view.json": _json_schema(view.View),
        root / "schemas" / "update.json": _json_schema(view.Update),
        root / "schemas" / "change.json": _change_schema(),
        root / "schemas" / "asyncapi.json": _asyncapi(),
        root / "schemas" / "openapi.json": _json(application(None).openapi_schema.to_schema()),
        guarantees: _DIAGRAM.sub(lambda _: _lifecycle(), guarantees.read_text()),
        client: _TYPES.sub(lambda _: f"\n{declarations()}\n\n", client.read_text()),
    }


if __name__ == "__main__":
    for path, text in generated(Path(*sys.argv[1:])).items():
        path.write_text(text)
