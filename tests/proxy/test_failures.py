"""Servers, gateways and programs that go away."""

import asyncio
import os
import signal

from structlog.testing import capture_logs

from tests.cli.process import Shell
from tests.observability.receiver import receiving
from tests.proxy.program import Program, assistant, called, result, shown, user
from tests.runs.talk import agents, eventually
from turnlog.testing import Call, Reply, Sleep, Stall, Text
from turnlog.testing.harness import Harness
from turnlog_services.runtime import listen
from turnlog_services.servers import Servers

APP = 'from turnlog import Agent\nagent = Agent("a", "anthropic:m")\n'


async def test_a_frozen_log_holds_up_no_request(turnlog):
    async with turnlog.serve(agents()) as app:
        program, nats = Program.of(app, "c"), turnlog.servers.nats.pid
        app.provider.script(Reply("One."), Reply("Two."))
        os.kill(nats, signal.SIGSTOP)
        try:
            await program.ask(user("First."))
            await program.ask(user("First."), assistant("One."), user("Second."))
        finally:
            os.kill(nats, signal.SIGCONT)
        assert shown(await program.recorded(2)) == ["First.", "One.", "Second.", "Two."]


async def test_what_a_stopped_log_missed_comes_with_the_next_request(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("stopped")) as servers:
        async with Harness(servers).serve(agents()) as app:
            program = Program.of(app, "c")
            app.provider.script(Reply("One."), Reply("Two."))
            servers.nats.kill()
            with capture_logs() as logs:
                await program.ask(user("First."))
                await eventually(lambda: any(line["event"] == "not_recorded" for line in logs))
            await asyncio.to_thread(servers.nats.start)
            await eventually(lambda: app.conversations.sources.log.broker.nc.is_connected)
            await program.ask(user("First."), assistant("One."), user("Second."))
            assert shown(await program.recorded(2)) == ["First.", "One.", "Second.", "Two."]


async def test_a_full_log_fails_no_request(turnlog):
    async with turnlog.serve(agents()) as app:
        js = app.conversations.sources.log.broker.js
        for stream in await js.streams_info():
            if stream.config.name.startswith("TURNLOG_LOG"):
                await js.update_stream(stream.config.evolve(max_bytes=100))
        app.provider.script(Reply("One."))
        assert b"One." in await Program.of(app, "c").ask(user("First."))


async def test_a_burst_is_written_before_the_gateway_stops(turnlog):
    async with turnlog.serve(agents()) as app:
        app.provider.script(lambda _: Reply("One."))
        await asyncio.gather(*(Program.of(app, f"c{n}").ask(user("Go.")) for n in range(20)))
    async with turnlog.serve(agents()) as app:
        for n in range(20):
            assert shown(await app.user.view(f"c{n}")) == ["Go.", "One."]


async def test_a_silent_program_ends_its_run_and_can_come_back(turnlog):
    async with turnlog.serve(agents(), proxy_result_seconds=0.2) as app:
        program = Program.of(app, "c")
        app.provider.script(Reply(Call("look", id="a")), Reply("Done."))
        await program.ask(user("Go."))
        view = await program.until(lambda view: view.runs[0].status == "cancelled")
        assert (view.calls[0].reason, view.calls[0].may_have_run) == ("expired", True)
        await program.ask(user("Go."), *called("anthropic", "a"), result("anthropic", "a", "A"))
        view = await program.recorded(2)
        assert (view.calls[0].resolutions[0].result, view.answer) == ("A", "Done.")


async def test_a_run_is_one_trace(turnlog, monkeypatch):
    async with receiving(monkeypatch) as receiver, turnlog.serve(agents()) as app:
        program = Program.of(app, "c")
        app.provider.script(Reply(Call("look", id="a")), Reply("Done."))
        program.headers["traceparent"] = f"00-{'ab' * 16}-{'cd' * 8}-01"
        await program.ask(user("Go."))
        await program.ask(user("Go."), *called("anthropic", "a"), result("anthropic", "a", "A"))
        (run,) = (await program.recorded(2)).runs
        assert run.trace_id == "ab" * 16
        names = sorted(span.name for span in await receiver.trace(run))
        assert names == ["chat m", "chat m", "execute_tool look", "invoke_agent proxy"]


async def test_a_run_lasts_as_long_as_its_gateway(turnlog, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with listen("127.0.0.1", 0) as free:
        port = free.getsockname()[1]
    async with turnlog.serve(agents()) as app:
        variables = app.provider.env | {
            "TURNLOG_NATS_URL": app.settings.nats_url,
            "TURNLOG_DATABASE_URL": app.settings.database_url,
            "TURNLOG_SECRET": app.settings.secret,
            "TURNLOG_LEASE_SECONDS": "2",
        }
        app.provider.script(Reply(Text(["Slow ", Sleep(3.5), "half", Stall()])))
        program = Program(f"http://127.0.0.1:{port}", app.token("user"), app.operator, "c")
        serve = ("serve", "app.py", "--only", "gateway", "--port", str(port))
        async with Shell(tmp_path, variables).start(*serve) as gateway:
            while True:
                try:
                    (await asyncio.open_connection("127.0.0.1", port))[1].close()
                    break
                except OSError:
                    await asyncio.sleep(0.1)
            async with program.open(program.body([user("Go.")])):
                await program.until(lambda view: shown(view) == ["Go.", "Slow half"])
                gateway.process.kill()
                await gateway.process.wait()
        view = await program.recorded(1)
        assert (view.runs[0].status, view.runs[0].reason) == ("failed", "interrupted")
        assert len(app.provider.requests) == 1
