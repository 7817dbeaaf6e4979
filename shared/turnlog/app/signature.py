"""A tool's signature: the schema that the model is given, and the check of what it sends."""

import inspect
import re
import sys
import types
import typing
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Protocol

import docstring_parser
import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails

from turnlog.app.coercion import REPAIR_ROUNDS, coerce, misfit
from turnlog.app.context import CallContext
from turnlog.core import jsontext
from turnlog.errors import TurnlogError

# What each of Pydantic's strict errors asks for.
_WANTED: dict[str, type] = {
    "int_type": int,
    "float_type": float,
    "bool_type": bool,
    "string_type": str,
    "dict_type": dict,
    "model_type": dict,
    "dataclass_type": dict,
    "list_type": list,
    "tuple_type": list,
    "set_type": list,
}
_NUMBER = re.compile(r"[-+]?[0-9.]+")


class _NoTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def layers(function: Any) -> list[Any]:
    """A function, and in turn whatever each decorator or partial wraps."""
    inner = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", 0)
    return [function, *layers(inner)] if inner else [function]


def _named(function: Any) -> Any:
    """A partial has no name or docstring of its own, unless it was given them."""
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    return function


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(_named(function), "__name__", type(function).__name__))


def doc_of(function: Callable[..., Any]) -> str | None:
    return inspect.getdoc(_named(function))


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that are left to pass. What a partial has bound is not the model's to see or set."""
    name = name_of(function)
    bound = {key for each in layers(function) if isinstance(each, partial) for key in each.keywords}
    left = [p for p in inspect.signature(function).parameters.values() if p.name not in bound]
    for position, parameter in enumerate(left):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TurnlogError(f"Tool {name}: a model cannot pass {parameter} by name.")
        receiver = position == 0 and parameter.name in ("self", "cls")
        if parameter.annotation is parameter.empty and not receiver:
            raise TurnlogError(
                f"Tool {name}: the parameter {parameter.name!r} has no type hint. "
                f"The model's schema is made from hints, such as `{parameter.name}: str`."
            )
    return left


def _hint(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """One at a time: the other hints may name what is imported only for a type checker."""
    if parameter.annotation is parameter.empty:
        raise TurnlogError(f"Tool {name_of(function)} is a method: pass it from an instance.")
    inner = layers(function)[-1]
    scope = getattr(inner, "__globals__", None) or vars(sys.modules[inner.__module__])
    holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
    return typing.get_type_hints(holder, scope, include_extras=True)["hint"]


class Checker(Protocol):
    """What the services ask of any tool's signature."""

    def repair(self, args: dict[str, Any]) -> dict[str, Any]: ...
    def values(self, args: dict[str, Any]) -> dict[str, Any]: ...
    def keywords(self, args: dict[str, Any], call: CallContext) -> dict[str, Any]: ...


class Signature:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        docstring = docstring_parser.parse(doc_of(function) or "")
        self.description = (docstring.description or "").strip()
        described = {parameter.arg_name: parameter.description for parameter in docstring.params}
        self._context: list[str] = []
        # Fields get neutral names, since a parameter may be called `schema` or `_id`.
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        try:
            for parameter in parameters(function):
                hint = _hint(function, parameter)
                if hint is CallContext or CallContext in typing.get_args(hint):
                    self._context.append(parameter.name)
                    continue
                told = {"description": text} if (text := described.get(parameter.name)) else {}
                field = pydantic.Field(alias=parameter.name, **told)  # type: ignore[call-overload]
                default = ... if parameter.default is parameter.empty else parameter.default
                self._names[key := f"p{len(fields)}"] = parameter.name
                fields[key] = (Annotated[hint, field], default)
            config = pydantic.ConfigDict(extra="forbid")
            self._model = pydantic.create_model(name, __config__=config, **fields)
            self.schema: dict[str, Any] = self._model.model_json_schema(schema_generator=_NoTitles)
        except (NameError, pydantic.PydanticUserError) as error:
            cause = str(error).partition(". ")[0]
            raise TurnlogError(f"Tool {name}: its type hints give no schema: {cause}") from error
        del self.schema["title"]

    def repair(self, args: dict[str, Any]) -> dict[str, Any]:
        """`args`, coerced to the schema where nothing is lost. Raises Invalid with the causes."""
        for _ in range(REPAIR_ROUNDS):
            errors = self._errors(args, strict=True)
            if not errors:
                return args
            args = jsontext.loads(jsontext.dumps(args))
            if not sum(_coerce_at(args, error) for error in errors):
                break
        if not any(map(_would_guess, errors)):
            errors = self._errors(args, strict=False)
        if not errors:
            return args
        raise misfit(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in errors)

    def _errors(self, args: dict[str, Any], *, strict: bool) -> list[ErrorDetails]:
        try:
            self._model.model_validate_json(jsontext.dumps(args), strict=strict or None)
        except pydantic.ValidationError as error:
            return error.errors(include_url=False, include_context=False)
        return []

    def values(self, args: dict[str, Any]) -> dict[str, Any]:
        """Repaired arguments as the Python values that the hints name, with the defaults."""
        model = self._model.model_validate_json(jsontext.dumps(args))
        return {name: getattr(model, key) for key, name in self._names.items()}

    def keywords(self, args: dict[str, Any], call: CallContext) -> dict[str, Any]:
        return self.values(args) | dict.fromkeys(self._context, call)


def _would_guess(error: ErrorDetails) -> bool:
    """Lax mode reads true as 1, "no" as false, and 20260214 as a moment in 1970."""
    kind, value = error["type"], error["input"]
    is_number = isinstance(value, int | float) or bool(_NUMBER.fullmatch(str(value)[:40]))
    is_time = kind.startswith(("date", "time"))
    lossy = _WANTED.get(kind) in (int, float, bool)
    return lossy or isinstance(value, bool) or (is_time and is_number)


def _coerce_at(args: dict[str, Any], error: ErrorDetails) -> bool:
    parent: Any = None
    value: Any = args
    key: str | int = ""
    for step in error["loc"]:
        # A location also names the branches of unions, which are not in the data.
        if (
            step in value
            if isinstance(value, dict)
            else isinstance(value, list) and step in range(len(value))
        ):
            parent, key, value = value, step, value[step]
    if parent is None or value != error["input"]:
        return False
    coerced = coerce(value, _WANTED.get(error["type"]))
    if coerced is not None:
        parent[key] = coerced
    return coerced is not None
