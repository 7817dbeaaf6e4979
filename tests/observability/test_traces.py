import asyncio
import json
import random
from importlib.util import find_spec

import pytest

from tests.crashes.cluster import until
from tests.observability.receiver import metric, reaches, scrape
from tests.proxy.program import Program, assistant, called, result, user
from tests.runs.talk import Talk
from turnlog import Agent, Approval, ToolError, tool
from turnlog.errors import TurnlogError
from turnlog.log.bookmarks import Bookmark
from turnlog.repair.commands import rebuild
from turnlog.testing import Call, HttpError, Reply, Stall, Text
from turnlog_services.traces.config import Tracing
from turnlog_services.traces.service import READER

SECRET = "hunter2"
CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
attempts = []


@tool(read_only=True)
def lookup(id: str) -> str:
    return f"{id} is paid"


@tool(read_only=True, private=True)
def hidden(id: str) -> str:
    return "private result"


@tool(idempotent=True, retry_on=ConnectionError)
def flaky() -> str:
    attempts.append(1)
    if len(attempts) % 2:
        raise ConnectionError(SECRET)
    return "fine"


@tool
def broken(id: str) -> str:
    raise ToolError(f"no invoice {id}")


@tool(approval=Approval(owner="finance"))
def refund(id: str) -> str:
    return "refunded"


AGENT = Agent("billing", "anthropic:m", tools=[lookup, hidden, flaky, broken, refund])


def names(spans):
    return sorted(span.name for span in spans)


def ms(moment):
    return round(moment.timestamp() * 1000)


async def play(app, id, *calls, text="Go."):
    talk = Talk(app, id)
    talk.script(*[Reply(*calls)] if calls else [], Reply("Done.", input_tokens=7, output_tokens=3))
    await talk.ask(text)
    return await talk.operator.view(id)


async def test_a_run_is_its_agent_turns_and_tools_at_the_times_of_the_log(
    turnlog, receiver, monkeypatch
):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "support")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=money")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    async with turnlog.serve(AGENT) as app:
        view = await play(app, "c", Call("lookup", {"id": "1"}))
        first, call, second, root = await receiver.trace(view.runs[0])
    assert [first.name, call.name, second.name] == ["chat m", "execute_tool lookup", "chat m"]
    assert (root.name, root.parent) == ("invoke_agent billing", "")
    assert {first.parent, call.parent, second.parent} == {root.id}
    began, ended = view.calls[0].history[-2:]
    assert (call.start, call.end) == (ms(began.at), ms(ended.at))
    place = [call.attributes[f"turnlog.log.{name}"] for name in ("seq", "end_seq")]
    assert place == [began.seq, ended.seq]
    assert root.start <= first.start <= first.end <= call.start <= call.end <= second.start
    assert second.end == root.end == ms(view.runs[0].ended_at)
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.conversation.id": "c",
        "gen_ai.usage.input_tokens": 7,
        "gen_ai.usage.output_tokens": 3,
    }.items() <= second.attributes.items()
    assert (root.resource["service.name"], root.resource["team"]) == ("support", "money")
    assert (receiver.headers[0]["x-key"], receiver.headers[0]["content-encoding"]) == (
        "a b",
        "gzip",
    )


async def test_failures_retries_and_stops_show_without_their_words(turnlog, receiver):
    async with turnlog.serve(AGENT) as app:
        talk = Talk(app)
        calls = [Call("flaky"), Call("broken", {"id": SECRET}), Call(SECRET)]
        calls += [Call("lookup", {"id": SECRET}), Call("refund", {"id": SECRET})]
        talk.script(
            HttpError(529, SECRET, retry_after=0), Reply(SECRET, *calls), HttpError(400, SECRET)
        )
        await talk.ask(SECRET)
        await talk.operator.reject(talk.id, "2.5", comment=SECRET)
        spans = await receiver.trace((await talk.ended()).runs[0])

        talk.script(Reply(Text(["Some", Stall()]), input_tokens=9))
        await talk.send()
        await talk.until(
            lambda view: view.blocks[-1].kind == "text" and view.blocks[-1].text == "Some"
        )
        await talk.user.cancel(talk.id)
        stopped, root = await receiver.trace((await talk.ended()).runs[1])
    assert sorted((span.name, span.attributes.get("error.type", "")) for span in spans) == [
        ("approval refund", ""),
        ("chat m", ""),
        ("chat m", "provider_error"),
        ("chat m", "provider_error"),
        ("execute_tool broken", "tool_error"),
        ("execute_tool flaky", ""),
        ("execute_tool flaky", "retried"),
        ("execute_tool lookup", ""),
        ("execute_tool unknown", "unknown_tool"),
        ("invoke_agent billing", "provider_error"),
    ]
    assert not receiver.has_duplicates() and SECRET.encode() not in b"".join(receiver.bodies)
    usage = (
        stopped.attributes["gen_ai.usage.input_tokens"],
        stopped.attributes["turnlog.usage.partial"],
    )
    assert (usage, root.attributes["turnlog.status"], root.status.code) == (
        (9, True),
        "cancelled",
        0,
    )


async def test_content_is_sent_when_asked_for_but_no_private_tools(turnlog, receiver, monkeypatch):
    monkeypatch.setenv(CONTENT, "SPAN_ONLY")
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "50")
    async with turnlog.serve(AGENT) as app:
        calls = (
            Call("lookup", {"id": "1"}),
            Call("hidden", {"id": SECRET}),
            Call("broken", {"id": "2"}),
        )
        view = await play(app, "c", *calls, text="é" * 99)
        spans = {span.name: span for span in await receiver.trace(view.runs[0])}

    def parts(name, side):
        return json.loads(spans[name].attributes[f"gen_ai.{side}.messages"])[0]["parts"]

    assert parts("invoke_agent billing", "input") == [{"type": "text", "content": "é" * 50}]
    assert parts("invoke_agent billing", "output") == [{"type": "text", "content": "Done."}]
    assert [part["response"] for part in parts("chat m", "input")] == [
        "1 is paid",
        None,
        "no invoice 2",
    ]
    assert spans["execute_tool lookup"].attributes["gen_ai.tool.call.arguments"] == '{"id":"1"}'
    assert spans["execute_tool broken"].status.message == "no invoice 2"
    sent = b"".join(receiver.bodies)
    assert SECRET.encode() not in sent and b"private result" not in sent


async def test_a_turn_that_is_asked_again_has_the_same_input(turnlog, receiver, monkeypatch):
    monkeypatch.setenv(CONTENT, "SPAN_ONLY")
    async with turnlog.serve(Agent("a", "anthropic:m", fallback="anthropic:n")) as app:
        talk = Talk(app)
        talk.script(HttpError(401), Reply("Fallback."), *[HttpError(401)] * 2, Reply("Retried."))
        await talk.ask("Hello.")
        await talk.wait((await talk.user.regenerate(talk.id)).run)
        view = await talk.wait((await talk.operator.retry(talk.id)).run)
        spans = [span for run in view.runs for span in await receiver.trace(run)]
    given = [s.attributes.get("gen_ai.input.messages") for s in spans if s.name.startswith("chat")]
    assert given == ['[{"role":"user","parts":[{"type":"text","content":"Hello."}]}]'] * 5


async def test_a_collector_that_is_down_or_slow_holds_up_no_run_and_no_row(turnlog, receiver):
    async with turnlog.serve(AGENT) as app:

        async def projected(count):
            query = "select from turnlog.runs where status = 'finished'"
            await until(lambda: is_there(query, count))

        async def is_there(query, count):
            return len(await app.conversations.sources.database.fetch(query)) == count

        await receiver.stop()
        views = [await play(app, f"down{n}") for n in range(4)]
        await projected(4)
        await until(lambda: metric(app.url, "span_export_failures_total"))
        receiver.refusal = lambda _: 401
        await receiver.start()
        await until(lambda: receiver.headers)
        receiver.open.clear()
        receiver.refusal = lambda _: None
        views += [await play(app, f"slow{n}") for n in range(4)]
        await projected(8)
        assert receiver.spans == []
        receiver.open.set()
        for view in views:
            assert names(await receiver.trace(view.runs[0])) == ["chat m", "invoke_agent billing"]


async def test_an_answer_that_is_replaced_before_its_export_is_no_error(turnlog, receiver):
    async with turnlog.serve(AGENT) as app:
        receiver.refusal = lambda _: 503
        talk = Talk(app)
        talk.script(Reply("First."), Reply("Second."))
        await talk.ask()
        view = await talk.wait((await talk.user.regenerate(talk.id)).run)
        await reaches(app.url, "projector_lag_records", 0)
        # The request that may be under way was made from older rows.
        tried = len(receiver.headers)
        await until(lambda: len(receiver.headers) > tried + 1)
        receiver.refusal = lambda _: None
        turn, _ = await receiver.trace(view.runs[0])
    assert view.turns[1].status == "superseded"
    assert (turn.attributes["turnlog.status"], turn.status.code) == ("complete", 0)


async def test_what_the_proxys_callers_name_is_no_label_and_stops_nothing(turnlog, receiver):
    long = random.Random(1).randbytes(4000).hex()
    async with turnlog.serve(AGENT) as app:
        program = Program.of(app, "c")
        app.provider.script(Reply(Call(SECRET + long, id=long)), Reply("Done."))
        await program.ask(user("Hi."), assistant("Earlier."), user("Go."), model=f"{SECRET}\0")
        await program.recorded(2)
        asked = [user("Hi."), assistant("Earlier."), user("Go."), *called("anthropic", long)]
        await program.ask(*asked, result("anthropic", long, "Fine."))
        recalled, run = (await program.recorded(3)).runs
        spans = await receiver.trace(run)
        samples = await scrape(app.url)
        await reaches(app.url, "set_aside_conversations", 0)
    assert names(receiver.of(recalled)) == ["invoke_agent proxy"]
    assert len(spans) == 4 and long[:201].encode() not in b"".join(receiver.bodies)
    assert SECRET not in repr(samples)
    turns = {s.labels["model"]: s.value for s in samples if s.name == "turnlog_turns_total"}
    assert turns == {"unknown": 1, "m": 1}


async def test_only_the_spans_that_a_collector_refuses_are_lost(turnlog, receiver):
    async with turnlog.serve(AGENT) as app:
        receiver.refusal = lambda _: 503
        views = [await play(app, "c", *calls) for calls in ([], [Call("lookup", {"id": "1"})], [])]
        receiver.refusal = lambda body: b"execute_tool" in body and 413
        await receiver.trace(views[-1].runs[2])
        assert len(receiver.spans) == 7 and not receiver.has_duplicates()
        await reaches(app.url, "spans_total", 1, outcome="refused")


async def test_copies_rebuilds_and_history_give_no_spans(turnlog, receiver, monkeypatch):
    with monkeypatch.context() as off:
        off.setenv("OTEL_SDK_DISABLED", "true")
        async with turnlog.serve(AGENT) as app:
            await play(app, "earlier")
            await reaches(app.url, "projector_lag_records", 0)
    async with turnlog.serve(AGENT) as app:
        view = await play(app, "c", Call("lookup", {"id": "1"}))
        await receiver.trace(view.runs[0])
        await app.operator.import_file(await app.operator.export("c"), id="imported")
        app.provider.script(Reply("Forked."))
        await app.operator.wait((await app.operator.fork("c", 2)).id)
        log, database, *_ = app.conversations.sources
        await reaches(app.url, "projector_lag_records", 0)
        await database.fetch("drop schema turnlog cascade")
        await database.migrate()
        await rebuild(log, database)
        await receiver.trace((await play(app, "imported")).runs[1])
        await reaches(app.url, "projector_lag_records", 0)
        counted = [await metric(app.url, name) for name in ("runs_total", "calls_total")]
    assert (len(receiver.spans), counted) == (6, [2, 1])


async def test_a_bookmark_beyond_a_restored_log_neither_repeats_nor_skips(turnlog, receiver):
    async with turnlog.serve(AGENT) as app:
        run = (await play(app, "c")).runs[0]
        await receiver.trace(run)
    async with turnlog.serve(AGENT, only=["gateway"]) as app:
        log = app.conversations.sources.log
        for partition in range(log.partitions):
            await Bookmark(log, READER, partition).move(10_000, b"a lost record")
    async with turnlog.serve(AGENT) as app:
        await receiver.trace((await play(app, "c")).runs[1])
    assert len(receiver.spans) == 4


async def test_a_ratio_keeps_or_drops_whole_traces(turnlog, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    async with turnlog.serve(AGENT) as app:
        app.provider.script(*[Reply("Done.")] * 24)
        views = await asyncio.gather(*(app.ask("Go.", f"c{n}") for n in range(24)))
        await reaches(app.url, "projector_lag_records", 0)
    for run in (view.runs[0] for view in views):
        assert len(receiver.of(run)) == (2 if run.trace_id[16] < "8" else 0)


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"OTEL_SERVICE_NAME": "x", "OTEL_EXPORTER_OTLP_ENDPOINT": ""},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_TRACES_EXPORTER": "none"},
        {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_SDK_DISABLED": "TRUE"},
    ],
)
def test_traces_are_off(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Tracing.from_env() is None


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "localhost:4318"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "soon"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zip"),
        (CONTENT, "maybe"),
    ],
)
async def test_a_bad_variable_is_named(name, value, turnlog, receiver, monkeypatch):
    if value == "grpc" and find_spec("opentelemetry.exporter.otlp.proto.grpc"):
        pytest.skip("The gRPC exporter is installed.")
    monkeypatch.setenv(name, value)
    with pytest.raises(TurnlogError, match=name):
        async with turnlog.serve(AGENT):
            pass


async def test_the_console_exporter_prints_spans_by_the_time_it_stops(turnlog, monkeypatch, capsys):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    async with turnlog.serve(AGENT, only=["gateway", "ingest", "projector"]) as app:
        await play(app, "c")
        await reaches(app.url, "projector_lag_records", 0)
    assert "invoke_agent billing" in capsys.readouterr().out
