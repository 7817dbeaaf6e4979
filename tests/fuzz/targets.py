"""Each parser as a function of bytes. It raises if the parser crashes or breaks its promise."""

import contextlib
import json
import re
from functools import cache, partial
from html.parser import HTMLParser
from itertools import pairwise
from random import Random
from typing import get_args

import msgspec

from tests.core.test_direct_parser import encoded
from tests.fuzz import seeds
from tests.providers.driver import FORMATS, Talk
from tests.providers.rules import check_request
from turnlog import export, history_file, wire
from turnlog.core import copies, frames, jsontext, show
from turnlog.core import events as e
from turnlog.core.address import Address
from turnlog.core.conversation import Unfoldable
from turnlog.core.history import history
from turnlog.errors import Invalid, Refusal, TurnlogError
from turnlog.evidence.answers import explain
from turnlog.evidence.mentions import claims, holdings
from turnlog.log import codec
from turnlog.log.direct import DirectClient
from turnlog.providers.histories import read_history
from turnlog.providers.values import mapping
from turnlog.replay import capture_records, replay
from turnlog.store.rows import Rows
from turnlog_services.console.markdown import Growing, render
from turnlog_services.frontends import posted
from turnlog_services.frontends.ag_ui import input as ag_ui
from turnlog_services.frontends.ai_sdk import input as ai_sdk

USER = e.User("u", "t")


def _cuts(data):
    """They follow from the input, so that a saved one fails again."""
    random = Random(data)
    return sorted(random.randrange(len(data) + 1) for _ in range(random.randrange(12)))


def _pieces(data):
    return [data[start:end] for start, end in pairwise([0, *_cuts(data), len(data)])]


def splitter(data):
    assert b"".join(frames.split(data)) == data
    cutter = frames.Splitter()
    fed = [*(cutter.feed(piece) for piece in _pieces(data)), bytes(cutter.rest)]
    assert b"".join(fed) == data

    def events(parts):
        return [f.strip(b"\r\n") for part in parts for f in frames.split(part) if f.strip(b"\r\n")]

    assert events(fed) == events([data])


def reader(format, data):
    whole = Talk().start(format).feed(data)
    status = "cancelled" if whole.fold.ending().status == "failed" else None
    whole.end(status)
    assert Talk().turn(format, data, cuts=_cuts(data), status=status).kept == whole.kept
    stored = whole.kept[1:]
    assert jsontext.loads(msgspec.json.encode(stored)) == stored
    for target in FORMATS:
        check_request(target, whole.body(target))


def capture(data):
    try:
        records = capture_records(data)
    except Unfoldable:
        raise
    except TurnlogError:
        return
    msgspec.json.encode(replay(records))


def record(data):
    codec.has_work(data, "ingest"), codec.facts_id(data), codec.object_name(data)
    with contextlib.suppress(Unfoldable):
        decoded = codec.decode(1, data)
        again = codec.pack(*codec.encode(decoded))
        assert codec.pack(*codec.encode(codec.decode(1, again))) == again


def _use(fold):
    """What an import does before it writes, and then what its readers do."""
    c = fold.conversation
    with contextlib.suppress(Unfoldable):
        if closing := copies.settle(c):
            fold.apply(e.Facts(c.head.seq + 1, c.head.at, "", "", tuple(closing)))
        Rows().add_all(Address("t", "c"), c)
        msgspec.json.encode([show.whole(c, "c", "operator"), explain(c, "c")])
        history(c)


def export_file(data):
    with contextlib.suppress(Invalid):
        _use(export.read(data).fold)


def history_of_messages(data):
    for format in get_args(wire.HistoryFormat):
        with contextlib.suppress(Refusal):
            _use(history_file.read(data, format, e.MessageReceived(0, "", "a", USER, 50), 0).fold)
    try:
        messages = mapping(jsontext.loads(data)).get("messages")
    except ValueError:
        return
    # Only the proxy reads this format.
    with contextlib.suppress(Refusal):
        for exchange in read_history("openai", messages):
            assert not exchange.answer or exchange.answer.read


def nats_messages(data):
    """The server is trusted to frame, so the input is the headers and bodies that it carries."""
    client, heard = DirectClient(), []

    async def pong():
        heard.append("pong")

    def message(part):
        headers, found, body = part.rpartition(b"\xfe")
        return b"a.b", b"r.1" * (len(part) % 2), body, b"NATS/1.0" + headers if found else None

    client.receivers[b"7"], client._process_pong = lambda *fields: heard.append(fields), pong
    sent = [message(part) if part else "pong" for part in data.split(b"\xff")]
    stream = b"".join(b"PONG\r\n" if each == "pong" else encoded(*each) for each in sent)
    for piece in _pieces(stream):
        with contextlib.suppress(StopIteration):
            client._ps.parse(piece).send(None)
    assert heard == sent


def json_text(data):
    try:
        value = jsontext.loads(data)
    except ValueError:
        return
    assert jsontext.loads(jsontext.dumps(value)) == value == jsontext.clean(value)
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()


class _Harmless(HTMLParser):
    TAGS = re.compile("p|br|hr|h[1-6]|[uo]l|li|em|strong|s|a|span|code|pre|blockquote|t[a-z]+")
    ATTRIBUTES = ("class", "start", "href", "title", "target", "rel")

    def handle_starttag(self, tag, attributes):
        assert self.TAGS.fullmatch(tag)
        for name, value in attributes:
            assert name in self.ATTRIBUTES
            assert name != "href" or re.match("(?i)https?://|mailto:", value)


def markdown(data):
    text, growing = data.decode(errors="replace"), Growing()
    streamed = "".join(growing.add(piece) for piece in _pieces(text)) + growing.tail()
    assert streamed == render(text, streaming=True)
    _Harmless().feed(streamed + str(render(text)))


def matchers(data):
    text = data.decode(errors="replace")
    for claim in claims(text):
        assert claim.text and claim.text == text[claim.start : claim.end]
    holdings(text)


@cache
def _waiting():
    """Call 1.0 waits for the user's decision, and 1.1 for their result."""
    talk = Talk()
    talk.facts(*seeds.WAITING)
    return talk.c


def front_ends(data):
    for protocol, type in ((ag_ui, ag_ui.RunAgentInput), (ai_sdk, ai_sdk.ChatRequest)):
        try:
            body = msgspec.convert(posted.parse(data), type, strict=False)
        except ValueError:
            continue
        with contextlib.suppress(Refusal):
            msgspec.json.encode(protocol.plan(_waiting(), USER, body))
            if protocol is ai_sdk:
                ai_sdk.followed(_waiting(), body.subject), body.offered


# Each with the function that gives its first inputs.
TARGETS = {
    "splitter": (splitter, seeds.framings),
    **{format: (partial(reader, format), partial(seeds.streams, format)) for format in FORMATS},
    "capture": (capture, seeds.captures),
    "record": (record, seeds.records),
    "history": (history_of_messages, seeds.histories),
    "nats": (nats_messages, seeds.nats_messages),
    "json": (json_text, seeds.json_texts),
    "markdown": (markdown, seeds.markdown),
    "matchers": (matchers, seeds.mentions),
    "front-ends": (front_ends, seeds.posts),
    "export": (export_file, seeds.exports),
}
