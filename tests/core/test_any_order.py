"""The pure core under commands in any order: late, repeated, stale and from the wrong person."""

import json
from collections import Counter
from functools import partial
from typing import ClassVar

import msgspec
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec.structs import replace

from tests.providers.rules import check_request
from tests.runs.talk import FORMATS, states
from turnlog.core import calls, runs, show
from turnlog.core import events as e
from turnlog.core.assembly import Ending
from turnlog.core.decide import MAX_ATTEMPTS, decide
from turnlog.core.fold import Fold
from turnlog.core.history import Answered, history
from turnlog.core.items import Call
from turnlog.core.view import View
from turnlog.errors import Refusal
from turnlog.providers import build_request, open_reader

USER = e.User("ann", "t", ("finance",))
OWNER = e.User("fay", "t", ("finance",))
OPERATOR = e.User("olu", "t", ("operator",))
STRANGER = e.User("sam", "t")
MAX_TURNS, EXPIRES = 3, 10_000
POLICIES = {
    "pay": e.Policy(),
    "put": e.Policy(idempotent=True),
    "look": e.Policy(idempotent=True, read_only=True),
    "refund": e.Policy(gated=True),
    "missing": e.Policy(),
}

names = st.sampled_from(["refund", *POLICIES])
tools = st.lists(names, max_size=3)
decisions = st.sampled_from(["approve", "edit", "reject"])
stops = st.sampled_from([*["tool_use"] * 4, "end_turn", "max_tokens", "refusal"])
people = st.sampled_from([USER, OPERATOR, STRANGER])
# An index from the end: mostly the latest, and sometimes one that is long over.
ages = st.sampled_from([0, 0, 0, 1, 1, 2, 5])


def pick(items, age):
    return items[-1 - age % len(items)]


def response(names, stop):
    """An Anthropic stream with a text and calls, whose ids repeat from turn to turn."""
    events = [("message_start", {"message": {"usage": {"input_tokens": 5}}})]
    for index, name in enumerate([None, *names]):
        block = {"type": "tool_use", "id": f"c{index}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": '{"n": 1}'}
        if name is None:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "So."}
        events += [
            ("content_block_start", {"index": index, "content_block": block}),
            ("content_block_delta", {"index": index, "delta": delta}),
            ("content_block_stop", {"index": index}),
        ]
    events += [("message_delta", {"delta": {"stop_reason": stop}}), ("message_stop", {})]
    return [f"data: {json.dumps({'type': type, **rest})}\n\n".encode() for type, rest in events]


def proposal(call):
    proposed = e.CallProposed(call.id, call.name, call.provider_id, {"n": 1}, POLICIES[call.name])
    verdicts = {
        "refund": calls.Terms("finance", EXPIRES, None, False),
        "missing": e.CallFailed(call.id, "unknown_tool", "There is no such tool."),
    }
    return calls.Proposal(proposed, verdicts.get(call.name))


class Core(RuleBasedStateMachine):
    # Across all examples, to show that the machine gets where the invariants matter.
    reached: ClassVar = Counter()

    def __init__(self):
        super().__init__()
        self.fold, self.records, self.now = Fold(open_reader), [], 1_000
        self.c, self.live = self.fold.conversation, View("c")
        self.requests, self.streams, self.work, self.started = [], [], [], []
        self.acknowledged, self.decisions, self.settled, self.returned = {}, {}, {}, set()

    def store(self, record):
        self.records.append(record)
        self.fold.apply(record)
        self.live.apply(show.next_update(self.c, "c", "operator", self.live.seq))

    def execute(self, command, **given):
        try:
            facts = decide(self.c, partial(command, **given), self.now)
        except Refusal:
            return []
        if facts:
            seq = len(self.records) + 1
            stored = msgspec.json.decode(msgspec.json.encode(facts), type=tuple[e.Fact, ...])
            self.store(e.Facts(seq, self.now, "test", str(seq), stored))
        for fact in facts:
            if isinstance(fact, e.TurnRequested):
                self.requests.append(fact)
            elif isinstance(fact, e.CallQueued | e.CallDecided):
                self.work.append((fact.call, getattr(fact, "attempt", 1)))
        return facts

    def cards(self):
        return [item for item in self.c.items() if isinstance(item, Call)]

    @initialize(
        names=st.lists(names, min_size=1, max_size=4),
        stop=stops,
        depth=st.integers(0, 3),
        decision=decisions,
    )
    def begin(self, names, stop, depth, decision):
        """Chance alone seldom gets as far as an approved call that has lost its worker."""
        self.send(USER, "queue", None)
        self.answer(names, stop)
        if depth >= 1 and any(card.approval for card in self.cards()):
            self.decide_call(0, OWNER, decision)
        for age in range(len(self.work) if depth >= 2 else 0):
            self.start_call(age)
        if depth == 3 and self.started:
            self.lose_worker(0, at_once=True)

    @rule(
        user=people,
        when_busy=st.sampled_from(["queue", "interrupt", "reject"]),
        id=st.sampled_from([None, "a", "b"]),
    )
    def send(self, user, when_busy, id):
        text = id or f"message {len(self.records)}"
        message = e.MessageReceived(0, text, "agent", user, MAX_TURNS, id)
        if facts := self.execute(runs.receive, message=message, when_busy=when_busy):
            assert user == USER and text not in self.acknowledged.values()
            self.acknowledged[facts[0].run] = text

    @rule(user=people, run=st.none() | st.integers(-1, 3))
    def cancel(self, user, run):
        assert not self.execute(runs.cancel, user=user, run=run) or user != STRANGER

    @rule(user=people)
    def retry(self, user):
        assert not self.execute(runs.retry, user=user) or user == OPERATOR

    @rule(age=ages, kind=st.sampled_from(["expanded", "wrong"]))
    def give_feedback(self, age, kind):
        call = pick(self.cards(), age).id if self.cards() else None
        self.execute(runs.give_feedback, user=USER, kind=kind, call=call, run=None)

    @rule(age=ages, names=tools, stop=stops)
    def start_turn(self, age, names, stop):
        request = pick(self.requests, age)
        claim = e.TurnStarted(
            request.turn, request.attempt, "w", "anthropic", "m", e.RequestChange()
        )
        if self.c.head.requested == request:
            self.check_next_request()
        if self.execute(runs.start_turn, request=request, claim=lambda: claim):
            self.streams.append([request.turn, 0, response(names, stop)])

    @rule(age=ages, count=st.sampled_from([1, 2, 4, 99]), twice=st.booleans())
    def stream(self, age, count, twice):
        turn, sent, frames = stream = pick(self.streams, age)
        if batch := frames[sent : sent + count]:
            stream[1] += len(batch)
            for _ in range(1 + twice):
                self.store(e.Frames(len(self.records) + 1, self.now, turn, sent, b"".join(batch)))

    @rule(age=ages, bad_thinking=st.sampled_from([False, False, True]))
    def end_turn(self, age, bad_thinking):
        """With frames still to come, this is a cut connection or a lost worker."""
        turn = self.c.turns[pick(self.streams, age)[0]]
        ending = self.fold.ending() if self.c.open_turn else Ending(status="complete")
        failed = ending.status == "failed"
        self.execute(
            runs.end_turn,
            turn=turn.turn,
            ending=replace(ending, blame="thinking") if bad_thinking and failed else ending,
            proposals=[] if failed else [proposal(call) for call in self.c.calls_of(turn)],
        )

    @precondition(lambda self: self.c.head.requested)
    @rule(names=tools, stop=stops)
    def answer(self, names, stop="tool_use"):
        self.start_turn(0, names, stop)
        self.stream(0, 99, twice=False)
        self.end_turn(0, bad_thinking=False)

    @precondition(lambda self: any(card.approval for card in self.cards()))
    @rule(
        age=ages,
        user=st.sampled_from([OWNER, OWNER, OWNER, USER, OPERATOR]),
        decision=decisions,
    )
    def decide_call(self, age, user, decision):
        call = pick([card for card in self.cards() if card.approval], age)
        args = {"n": 2} if decision == "edit" else None
        decided = e.CallDecided(call.id, decision, user.subject, None, args)
        if self.execute(calls.decide_call, user=user, decided=decided, repair=lambda _, a: a):
            assert user == OWNER and call.id not in self.decisions
            assert self.now < call.history[1].at + EXPIRES
            self.decisions[call.id] = decision

    @precondition(lambda self: self.work)
    @rule(age=ages)
    def start_call(self, age):
        id, attempt = pick(self.work, age)
        if self.execute(calls.start, claim=e.CallStarted(id, attempt, "w")):
            call = self.c.call(id)
            self.started.append((id, attempt))
            starts = sum(each == id for each, _ in self.started)
            assert starts <= (MAX_ATTEMPTS if call.name in ("put", "look") else 1)
            assert call.name != "missing" and not self.c.run_of(call).stop
            assert self.c.turns[call.turn].stop_reason in ("tool_use", "end_turn")
            assert call.name != "refund" or self.decisions[id] in ("approve", "edit")
            assert call.args == {"n": 2 if self.decisions.get(id) == "edit" else 1}
            self.reached[f"start of {call.name} {starts}"] += 1

    @precondition(lambda self: self.work)
    @rule(age=ages)
    def withdraw(self, age):
        failure = e.CallFailed(pick(self.work, age)[0], "unknown_tool", "The tool is gone.")
        self.execute(calls.withdraw, failure=failure)

    @precondition(lambda self: self.started)
    @rule(age=ages, how=st.sampled_from(["returns", "raises", "transient"]))
    def finish(self, age, how):
        id, attempt = pick(self.started, age)
        failure = e.CallFailed(id, "tool_error", "It raised.")
        outcome = e.CallSucceeded(id, "done") if how == "returns" else failure
        facts = self.execute(
            calls.finish, attempt=attempt, outcome=outcome, transient=how == "transient"
        )
        if outcome in facts:
            self.returned.add(id)

    @precondition(lambda self: self.started)
    @rule(age=ages, at_once=st.booleans())
    def lose_worker(self, age, at_once):
        id, attempt = pick(self.started, age)
        if self.execute(calls.take_over, call=id, attempt=attempt) and at_once:
            self.start_call(0)

    @precondition(lambda self: self.started)
    @rule(age=ages, what=st.sampled_from(["timeout", "progress", "timeout", "resolve"]))
    def while_running(self, age, what):
        id, attempt = pick(self.started, age)
        if what == "timeout":
            self.execute(calls.give_up, call=id, attempt=attempt, reason="timeout", ms=1)
        elif what == "progress":
            self.execute(calls.report_progress, attempt=attempt, progress=e.CallProgressed(id, 1))
        else:
            self.execute(calls.resolve, user=OPERATOR, call=id, ran=True, comment=None)

    @rule(ms=st.sampled_from([1, runs.STOP_DEADLINE_MS, EXPIRES]), swept=st.booleans())
    def let_time_pass(self, ms, swept):
        self.now += ms
        if swept:
            self.execute(runs.sweep)

    def check_next_request(self):
        entries = history(self.c)
        for format in FORMATS:
            request = build_request(
                format, model="m", instructions="", tools=[], history=entries, settings={}
            )
            check_request(format, json.loads(request.body()))
        started = {id for id, _ in self.started}
        for entry in entries:
            for call, told, is_error, _ in entry.results if isinstance(entry, Answered) else ():
                assert call.settled and is_error == (call.state != "succeeded")
                assert ("did not run" in told) == (call.id not in started)
                assert ("may have taken effect" in told) == call.may_have_run

    @invariant()
    def live_equals_reload(self):
        assert self.live == show.whole(self.c, "c", "operator")

    @invariant()
    def a_settled_call_stays_so_and_admits_its_doubt(self):
        started = {id for id, _ in self.started}
        for call in self.cards():
            if call.settled or call.id in self.settled:
                outcome = states(call), call.reason, call.result, call.may_have_run
                assert self.settled.setdefault(call.id, outcome) == outcome
                in_doubt = call.id in started - self.returned and call.name != "look"
                assert call.may_have_run == in_doubt

    @invariant()
    def work_is_open_exactly_while_a_run_is(self):
        c = self.c
        unsettled = [call for call in self.cards() if not call.settled]
        assert bool(c.active) == bool(c.head.requested or c.open_turn or unsettled)
        assert not (c.head.requested and (c.open_turn or unsettled))
        assert c.active or not c.queue
        assert sum(run.status in ("running", "waiting") for run in c.runs) == bool(c.active)

    def teardown(self):
        """Honest workers bring every run to its end, and nothing acknowledged is missing."""
        c = self.c
        for _ in range(20 * len(c.runs)):
            if c.open_turn:
                self.end_turn(0, bad_thinking=False)
            elif c.head.requested:
                self.answer([])
            for call in c.open_calls:
                self.execute(calls.start, claim=e.CallStarted(call.id, call.attempt, "w"))
                if call.state == "running":
                    self.started.append((call.id, call.attempt))
                    self.finish(0, "returns")
            if c.due_at:
                self.let_time_pass(max(c.due_at - self.now, 0), swept=True)
        assert all(run.ended_at for run in c.runs)
        self.check_next_request()
        for number, text in self.acknowledged.items():
            run = c.runs[number]
            assert (run.text or c.blocks[run.first_turn][0].text) == text
        for id, decision in self.decisions.items():
            assert c.call(id).approval.decision == decision
        counted = Counter(t.run for t in c.turns if t.model and t.status != "superseded")
        assert max(counted.values(), default=0) <= MAX_TURNS
        assert [turn.run for turn in c.turns] == sorted(turn.run for turn in c.turns)
        replayed = Fold(open_reader).resume(self.records).conversation
        assert show.whole(replayed, "c", "operator") == self.live
        self.reached.update(call.reason or call.state for call in self.cards())


SETTINGS = settings(
    max_examples=200,
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)


def test_the_invariants_hold_in_any_order():
    Core.reached.clear()
    run_state_machine_as_test(Core, settings=SETTINGS)
    reasons = "succeeded truncated tool_error outcome_unknown rejected expired timeout user"
    assert {*reasons.split(), "interrupted", "start of refund 1"} <= set(Core.reached)


def test_the_machine_notices_a_takeover_that_repeats_any_tool(monkeypatch):
    def careless(c, now, *, call, attempt):
        return [e.CallQueued(call, attempt + 1)] if c.call(call).state == "running" else []

    monkeypatch.setattr(calls, "take_over", careless)
    with pytest.raises(AssertionError, match=r"assert (2 <= 1|4 <= 3)"):
        run_state_machine_as_test(
            Core, settings=settings(SETTINGS, max_examples=2000, phases=["generate"])
        )
