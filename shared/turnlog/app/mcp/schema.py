"""Checking arguments against the JSON Schema that a server gave for its tool."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.validators import validator_for
from referencing import Registry

from turnlog.app.coercion import REPAIR_ROUNDS, coerce, misfit
from turnlog.app.context import CallContext
from turnlog.core import jsontext
from turnlog.core.request import Request

_WANTED: dict[str, type] = {
    "integer": int,
    "number": float,
    "boolean": bool,
    "string": str,
    "object": dict,
    "array": list,
}
_MAX_MESSAGE = 300


class SchemaSignature:
    """Raises ValueError for a schema that cannot be used."""

    def __init__(self, schema: dict[str, Any]) -> None:
        kind = validator_for(schema, default=Draft202012Validator)
        try:
            kind.check_schema(schema)
        except SchemaError as error:
            raise ValueError(f"its schema is not valid: {error.message[:_MAX_MESSAGE]}") from None
        if any(not reference.startswith("#") for reference in _references(schema)):
            raise ValueError("its schema refers to another document")
        # Without a registry of its own, the validator would fetch what a schema refers to.
        self._validator = kind(schema, registry=Registry())

    def repair(self, args: dict[str, Any]) -> dict[str, Any]:
        errors = list(self._validator.iter_errors(args))
        for _ in range(REPAIR_ROUNDS):
            if not errors:
                break
            args = jsontext.loads(jsontext.dumps(args))
            if not sum(_coerce_at(args, error) for error in _leaves(errors)):
                break
            errors = list(self._validator.iter_errors(args))
        if errors:
            raise misfit(map(_told, errors))
        return args

    def values(self, args: dict[str, Any]) -> dict[str, Any]:
        copy: dict[str, Any] = jsontext.loads(jsontext.dumps(args))
        return copy

    def keywords(self, args: dict[str, Any], call: CallContext) -> dict[str, Any]:
        return {"args": args, "call": call}


def as_offered(request: Request, name: str) -> SchemaSignature | None:
    """A tool's signature as a request gave it to the model, in any provider's form."""
    for entry in msgspec.json.decode(request._replace(messages=[]).body()).get("tools", ()):
        tool = entry.get("function", entry)
        if tool.get("name") == name:
            return SchemaSignature(tool.get("input_schema") or tool["parameters"])
    return None


def portable(node: Any) -> Any:
    """A schema without the patterns that only JavaScript reads. The server still checks those."""
    if isinstance(node, list):
        return list(map(portable, node))
    if not isinstance(node, dict):
        return node
    kept = {key: portable(value) for key, value in node.items()}
    if isinstance(kept.get("pattern"), str):
        try:
            re.compile(kept["pattern"])
        except (re.error, OverflowError):
            del kept["pattern"]
    return kept


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if isinstance(node.get("$ref"), str):
            yield node["$ref"]
        node = list(node.values())
    if isinstance(node, list):
        for each in node:
            yield from _references(each)


def _leaves(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    for error in errors:
        yield from _leaves(error.context) if error.context else [error]


def _told(error: ValidationError) -> str:
    # The message starts with the value, which can be huge, and ends with what is wrong with it.
    message = error.message
    if len(message) > _MAX_MESSAGE:
        message = f"{message[: _MAX_MESSAGE // 2]}…{message[-_MAX_MESSAGE // 2 :]}"
    place = ".".join(map(str, error.absolute_path))
    return f"{place}: {message}" if place else message


def _coerce_at(args: dict[str, Any], error: ValidationError) -> bool:
    if error.validator != "type" or not error.absolute_path:
        return False
    *steps, key = error.absolute_path
    parent: Any = args
    for step in steps:
        parent = parent[step]
    if parent[key] != error.instance:
        return False  # Another branch of a union has changed it.
    kinds: Any = error.validator_value
    for kind in [kinds] if isinstance(kinds, str) else kinds:
        if (coerced := coerce(parent[key], _WANTED.get(kind))) is not None:
            parent[key] = coerced
            return True
    return False
