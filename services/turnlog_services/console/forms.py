"""What people type into forms, as values."""

from datetime import datetime
from typing import Any, TypeVar

import msgspec

from turnlog.core import jsontext
from turnlog.errors import Invalid
from turnlog.store.period import zoned
from turnlog_services.gateway.http import ApiRequest

F = TypeVar("F", bound=msgspec.Struct)


def asked_of(request: ApiRequest, *names: str) -> dict[str, str]:
    """The fields that were filled in. A form sends its empty ones too."""
    return {name: text for name in names if (text := request.query_params.get(name, "").strip())}


def as_filter(asked: dict[str, str], kind: type[F]) -> F:
    wanted: dict[str, Any] = dict(asked)
    for name in asked.keys() & {"since", "until"}:
        try:
            wanted[name] = zoned(datetime.fromisoformat(asked[name]))
        except ValueError:
            raise Invalid(f"`{name}` must be a time, such as 2026-02-14T09:00.") from None
    try:
        return msgspec.convert(wanted, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(f"The filter is not valid. {error}.") from None


def as_json(typed: str, refusal: str) -> Any:
    """It comes as it was typed, because a browser would round large numbers if it parsed them."""
    try:
        return jsontext.loads(typed)
    except ValueError as error:
        raise Invalid(f"{refusal}: {error}.") from None
