"""A tool's signature: the schema that the model is given, and the check of what it sends."""

import inspect
import math
import typing
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any

import docstring_parser
import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails

from turnlog.app.context import CallContext
from turnlog.core import jsontext
from turnlog.errors import Invalid, TurnlogError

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
_REPAIR_ROUNDS = 4
_ERRORS_TOLD = 10


class _NoTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def check_parameters(function: Callable[..., Any]) -> None:
    name = getattr(function, "__name__", repr(function))
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TurnlogError(f"Tool {name}: a model cannot pass {parameter} by name.")
        receiver = position == 0 and parameter.name in ("self", "cls")
        if parameter.annotation is parameter.empty and not receiver:
            raise TurnlogError(
                f"Tool {name}: the parameter {parameter.name!r} has no type hint. "
                f"The model's schema is made from hints, such as `{parameter.name}: str`."
            )


class Signature:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        check_parameters(function)
        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        self.description = (docstring.description or "").strip()
        described = {parameter.arg_name: parameter.description for parameter in docstring.params}
        self._context: list[str] = []
        # Fields get neutral names, since a parameter may be called `schema` or `_id`.
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        try:
            for parameter in inspect.signature(function, eval_str=True).parameters.values():
                hint = parameter.annotation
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
        for _ in range(_REPAIR_ROUNDS):
            errors = self._errors(args, strict=True)
            if not errors:
                return args
            args = jsontext.loads(jsontext.dumps(args))
            if not sum(_coerce_at(args, error) for error in errors):
                break
        # Lax mode would read true as 1 and "no" as false. For other types it loses nothing.
        if not any(_WANTED.get(error["type"]) in (int, float, bool) for error in errors):
            errors = self._errors(args, strict=False)
        if not errors:
            return args
        told = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in errors[:_ERRORS_TOLD])
        raise Invalid(f"The arguments do not fit the tool's schema. {'; '.join(told)}.")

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


def _coerce_at(args: dict[str, Any], error: ErrorDetails) -> bool:
    parent: Any = None
    value: Any = args
    key: str | int = ""
    for step in error["loc"]:
        # A location also names the branches of unions, which are not in the data.
        if (
            step in value
            if isinstance(value, dict)
            else isinstance(value, list) and type(step) is int
        ):
            parent, key, value = value, step, value[step]
    if parent is None or value != error["input"]:
        return False
    coerced = _coerce(value, _WANTED.get(error["type"]))
    if coerced is not None:
        parent[key] = coerced
    return coerced is not None


def _coerce(value: Any, wanted: type | None) -> Any:
    """`value` as a `wanted`, or None if something would be lost or guessed."""
    if wanted is str:
        return str(value) if type(value) is int else None
    if wanted is None:
        return None
    parsed = value
    if isinstance(value, str):
        try:
            parsed = jsontext.loads(value)
        except ValueError:
            return None
        if type(parsed) is float and Decimal(value) != Decimal(repr(parsed)):
            return None
    if wanted is int and type(parsed) is float and parsed.is_integer() and math.ulp(parsed) <= 1:
        return int(parsed)
    exact = type(parsed) is wanted or (
        wanted is float and type(parsed) is int and abs(parsed) < 2**53
    )
    return parsed if exact and parsed is not value else None
