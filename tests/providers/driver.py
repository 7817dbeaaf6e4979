"""Drives the fold with records, as ingest would."""

import json
from itertools import pairwise

from turnlog.core import events as e
from turnlog.core import frames, jsontext
from turnlog.core.fold import Fold
from turnlog.core.history import ToolSpec, history
from turnlog.core.items import Call
from turnlog.providers import build_request, open_reader

FORMATS = ("anthropic", "openai", "openai-chat")
TOOL = ToolSpec("get_invoice", "Look up an invoice.", {"type": "object", "properties": {}})


class Talk:
    def __init__(self, text="Has INV-2291 been paid?"):
        self.fold = Fold(open_reader)
        self.c = self.fold.conversation
        self.say(text)

    def facts(self, *facts):
        seq = self.c.head.seq + 1
        self.fold.apply(e.Facts(seq, seq, "test", str(seq), facts))

    def say(self, text):
        if self.c.active:
            self.facts(e.RunEnded(self.c.active.run, "finished"))
        run = len(self.c.runs)
        self.facts(e.MessageReceived(run, text, "billing", e.User("u", "t"), 50), e.RunStarted(run))
        return self

    def start(self, format, model="m"):
        self.facts(e.TurnStarted(len(self.c.turns), 1, "w", format, model, e.RequestChange()))
        return self

    def feed(self, data, cuts=()):
        splitter = frames.Splitter()
        for start, end in pairwise([0, *sorted(cuts), len(data)]):
            self._record(splitter.feed(data[start:end]))
        self._record(bytes(splitter.rest))
        return self

    def _record(self, data):
        if data:
            seq, turn = self.c.head.seq + 1, len(self.c.turns) - 1
            self.fold.apply(e.Frames(seq, seq, turn, self.fold.frames, data))

    def end(self, status=None, result="paid"):
        """End the turn, and settle its calls."""
        self.ending = self.fold.ending()
        status = status or self.ending.status
        turn = len(self.c.turns) - 1
        facts = [e.TurnEnded(turn, status, self.fold.frames, self.ending.stop_reason)]
        for call in self.calls if status in ("complete", "truncated") else ():
            if call.executor == "provider" or call.void:
                continue
            args = parsed(call.read() or "{}") if status == "complete" else None
            facts.append(e.CallProposed(call.id, call.name, call.provider_id, args))
            if args is None:
                facts.append(e.CallFailed(call.id, "invalid_arguments", "Bad arguments."))
            else:
                facts += [e.CallQueued(call.id), e.CallStarted(call.id, 1, "w")]
                facts.append(e.CallSucceeded(call.id, result))
        self.facts(*facts)
        return self

    def turn(self, format, data, model="m", cuts=(), **how):
        return self.start(format, model).feed(data, cuts).end(**how)

    @property
    def blocks(self):
        return self.c.blocks_of(self.c.turns[-1])

    @property
    def calls(self):
        return [block for block in self.blocks if isinstance(block, Call)]

    @property
    def shape(self):
        return [(getattr(block, "name", block.kind), block.read()) for block in self.blocks]

    @property
    def kept(self):
        """All that the last turn left, except where in the log it came from."""
        fields = ("index", "kind", "type", "text", "native", "closed", "void", "hidden")
        fields += ("name", "provider_id", "executor", "args", "state", "result", "error")
        blocks = [[getattr(block, field, None) for field in fields] for block in self.blocks]
        return [self.ending, self.c.turns[-1].native, blocks]

    def request(self, format, model="m", settings=None, tools=(TOOL,), **more):
        return build_request(
            format,
            model=model,
            instructions="Be brief.",
            tools=tools,
            history=history(self.c),
            settings=settings or {},
            **more,
        )

    def body(self, format, *args, **more):
        return json.loads(self.request(format, *args, **more).body())

    def messages(self, format, *args, **more):
        return self.body(format, *args, **more)["input" if format == "openai" else "messages"]


def parsed(text):
    try:
        value = jsontext.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def sse(*events):
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def read(format, *events, **how):
    """One turn. It must come out the same in one record as in one record a frame."""
    data = events[0] if isinstance(events[0], bytes) else sse(*events)
    whole = Talk().turn(format, data, **how)
    assert Talk().turn(format, data, cuts=range(len(data)), **how).kept == whole.kept
    return whole
