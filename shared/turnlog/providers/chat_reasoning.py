"""`reasoning_details`: the signed or encrypted reasoning that gateways add to Chat Completions."""

from turnlog.providers.values import Json, plain, string

_PIECES = ("text", "summary", "signature")
_SPAN = "turnlog_span"


class Details:
    """Joins the streamed fragments into the entries that the gateway wants back."""

    def __init__(self) -> None:
        self._entries: list[tuple[Json, dict[str, list[str]]]] = []

    def add(self, detail: Json) -> None:
        if not self._continues(detail):
            self._entries.append(({}, {}))
        fields, pieces = self._entries[-1]
        for key, value in detail.items():
            if key in _PIECES and isinstance(value, str):
                parts = pieces.setdefault(key, [])
                if value and not (key == "signature" and parts == [value]):
                    parts.append(value)
            elif value is not None and not fields.get(key):
                fields[key] = value

    def _continues(self, detail: Json) -> bool:
        if not self._entries or detail.get("data"):
            return False
        fields, pieces = self._entries[-1]
        if "data" in fields or (detail.get("text") and pieces.get("signature")):
            return False
        return all(
            fields.get(key) is None or detail.get(key) in (None, fields[key])
            for key in ("type", "index", "id")
        )

    def stored(self, thinking: str) -> list[Json]:
        """The entries, pointing into the thinking block's text where they repeat it."""
        entries, start = [], 0
        for fields, pieces in self._entries:
            entry = plain(fields | {key: "".join(parts) for key, parts in pieces.items()})
            entry.pop(_SPAN, None)
            key = "text" if "text" in entry else "summary"
            if (text := string(entry.get(key))) and thinking.startswith(text, start):
                entry[_SPAN] = [key, start, start + len(text)]
                start += len(text)
                del entry[key]
            entries.append(entry)
        return entries


def restore(stored: list[Json], thinking: str) -> list[Json]:
    entries = [dict(entry) for entry in stored]
    for entry in entries:
        if span := entry.pop(_SPAN, None):
            key, start, end = span
            entry[key] = thinking[start:end]
    return entries
