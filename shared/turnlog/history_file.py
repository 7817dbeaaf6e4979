"""A history of messages that a program saved, as the records of a conversation."""

from codecs import BOM_UTF8
from hashlib import sha256
from typing import Any, NamedTuple

from turnlog.core import events as e
from turnlog.core import jsontext, proxied
from turnlog.core.exchanges import Exchange
from turnlog.core.fold import Fold
from turnlog.core.request import Request
from turnlog.errors import Invalid
from turnlog.providers import open_reader
from turnlog.providers.histories import read_history
from turnlog.providers.values import mapping, string

_WRITER = "import"


class History(NamedTuple):
    records: list[e.Record]
    # The files' bytes, by their ids.
    contents: dict[str, bytes]
    # The conversation at the file's end.
    fold: Fold
    # The same for the same messages, however and whenever they were saved.
    digest: str


def _fields(data: bytes) -> dict[str, Any]:
    data = data.removeprefix(BOM_UTF8)
    if not data.strip():
        raise Invalid("The file is empty.")
    if b'"turnlog_export"' in data.lstrip()[:40]:
        raise Invalid("This file is an export. Import it without a format.")
    try:
        value = jsontext.loads(data)
    except ValueError as error:
        try:
            value = [jsontext.loads(line) for line in data.splitlines() if line.strip()]
        except ValueError:
            raise Invalid(f"The file is not JSON in UTF-8: {error}.") from None
    if isinstance(value, list) or "role" in mapping(value):
        value = {"messages": value if isinstance(value, list) else [value]}
    if "messages" not in mapping(value):
        raise Invalid("The file holds neither a list of messages nor an object with `messages`.")
    return mapping(value)


def read(data: bytes, format: e.Format, message: e.MessageReceived, now: int) -> History:
    """`message` names the user and the agent. Raises Invalid, with the message and the cause."""
    fields = _fields(data)
    exchanges = read_history(format, messages := fields.pop("messages"))
    request = Request.of(fields, "messages", messages)
    fold, records, contents = Fold(open_reader), list[e.Record](), dict[str, bytes]()
    c, model, told = fold.conversation, string(fields.get("model")), 0

    def state(facts: list[e.Fact]) -> None:
        seq = len(records) + 1
        records.append(e.Facts(seq, now, _WRITER, f"{now:x}-{seq}", tuple(facts)))
        fold.apply(records[-1])

    for exchange in exchanges:
        if not (exchange.contents or exchange.answer):
            continue
        _check(exchange, [call.provider_id for call in c.calls_of(c.turns[-1])] if c.turns else [])
        for encoded in (each for content in exchange.contents for each in content.encoded):
            file, contents[file.id] = encoded.decode()
        asked, turn = proxied.ask(c, exchange, message, len(c.turns) - 1 if c.turns else None)
        run = proxied.run_after(c, asked)
        # A record of its own, so that a fork can start from it.
        state([*asked, e.TurnRequested(run, turn)])
        if answer := exchange.answer:
            added = tuple(request.messages[told : answer.position])
            change = e.RequestChange(None if turn > 1 else request.head, 0, told, added)
            started = e.TurnStarted(turn, 1, _WRITER, format, model, change)
            state(proxied.recalled(answer, started, run, 0))
            told = answer.position
    if not records:
        raise Invalid("The file holds no message of a user or a model.")
    about = jsontext.dumps((format, message.user.subject, message.agent)).encode()
    return History(records, contents, fold, sha256(about + request.body()).hexdigest()[:32])


def _check(exchange: Exchange, ids: list[str]) -> None:
    """What the proxy would pass over must not go missing from an import."""
    for where, id, *_ in exchange.results:
        if id not in ids:
            raise Invalid(
                f"{where}: its tool result is for {id[:100]!r}, but the model's message before it "
                "has no such call that is unanswered."
            )
        ids.remove(id)
    if exchange.answer and (ending := exchange.answer.read[1]).status == "failed":
        raise Invalid(f"{exchange.answer.where}: {ending.detail}.")
