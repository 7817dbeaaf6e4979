"""The API's types in TypeScript, from their JSON Schema."""

import json
from typing import Any

import msgspec

from turnlog import wire
from turnlog.core import view

_TYPES = (
    view.View,
    view.Update,
    wire.MessageBody,
    wire.DecisionBody,
    wire.ResultBody,
    wire.Accepted,
    wire.Stopped,
    wire.Problem,
)
_PLAIN = {"integer": "number", "object": "Record<string, unknown>"}
_WIDTH = 100


def _type(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return str(schema["$ref"])
    if "discriminator" in schema:
        return "Block"
    if "anyOf" in schema:
        return " | ".join(sorted(map(_type, schema["anyOf"]), key="null".__eq__))
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    kind: str = schema.get("type", "unknown")
    if kind == "array":
        item = _type(schema["items"])
        return f"({item})[]" if " | " in item else f"{item}[]"
    return _PLAIN.get(kind, kind)


def _interface(name: str, schema: dict[str, Any]) -> str:
    about = " ".join(schema.get("description", "").split())
    lines = [f"/** {about} */"] if about else []
    lines.append(f"export interface {name} {{")
    for field, of in schema["properties"].items():
        # A view is always sent whole. Its defaults are only for making an empty one.
        optional = field not in schema["required"] and name != "View"
        line = f"  {field}{'?' * optional}: {_type(of)};"
        if len(line) > _WIDTH:
            line = line.replace(": ", ": | ", 1).replace(" | ", "\n    | ")
        lines.append(line)
    return "\n".join([*lines, "}"])


def declarations() -> str:
    (block, *_), named = msgspec.json.schema_components(
        (view.Block, *_TYPES), ref_template="{name}"
    )
    union = f"export type Block = {' | '.join(map(_type, block['anyOf']))};"
    return "\n\n".join([union, *(_interface(name, named[name]) for name in sorted(named))])
