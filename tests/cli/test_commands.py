"""The client commands, each as its own process, against one served app."""

import asyncio
import json
import os
import pty
from asyncio import gather

import msgspec
import pytest

from tests.cli.process import Shell, untimed
from turnlog import Agent, Approval, tool
from turnlog.testing import Call, HttpError, Reply, Stall, Text, Wait
from turnlog.tokens import verify_token


@tool(approval=Approval(owner="finance"))
def refund(amount: float) -> str:
    """Refund an invoice."""
    return f"refunded {amount}"


@tool(timeout=0.05)
async def wire() -> None:
    """Send money, slowly."""
    await asyncio.Event().wait()


AGENTS = [Agent("billing", "anthropic:m", tools=[refund, wire])]


@pytest.fixture
def app(shared_app):
    return shared_app


@pytest.fixture
def user(app, tmp_path):
    return Shell(tmp_path, {"TURNLOG_URL": app.url, "TURNLOG_TOKEN": app.token("user")})


@pytest.fixture
def operator(app, user):
    return user.having(TURNLOG_TOKEN=app.token("olga", roles=["operator", "finance"]))


async def test_chat_prints_the_first_words_through_a_pipe_before_the_turn_ends(app, user):
    gate = asyncio.Event()
    app.provider.script(Reply(Text(["First words", Wait(gate), " and the rest."])), Reply("Two."))
    async with user.start("chat", "-c", "live", "Hello") as chat:
        assert await chat.until("First words") == "First words"
        gate.set()
        assert (await chat.done()).ok == "First words and the rest.\n"

    assert (await user("chat", "-c", "live", input=b"\xef\xbb\xbfMore\r\n")).ok == "Two.\n"
    assert app.provider.requests[-1].user_text == "More"


async def test_chat_prompts_in_a_terminal(app, user):
    app.provider.script(Reply("One."), Reply("Two."))
    keyboard, terminal = pty.openpty()
    async with user.start("chat", stdin=terminal) as chat:
        os.write(keyboard, b"a\nb\n\x04")
        assert (await chat.done()).ok == "> One.\n> Two.\n> "
    os.close(keyboard)
    os.close(terminal)


async def test_json_is_what_the_routes_answer(app, operator):
    app.provider.script(Reply("Yes\x1b[2J\x9b."))
    view = await app.ask("Paid\x1b]0;title\x07?", "json")
    first = (await anext(app.operator.events("json"))).seq
    shown, early, listed, events, tailed, *texts = await gather(
        operator("show", "json", "--json"),
        operator("show", "json", "--at", str(first)),
        operator("list", "--json"),
        operator("events", "json", "--json"),
        operator("tail", "json", "--once", "--json"),
        operator("list"),
        operator("events", "json"),
    )

    for done, path in ((shown, "/json"), (listed, ""), (events, "/json/events")):
        assert done.json == await app.operator.request("GET", f"/v1/conversations{path}", dict)
    assert tailed.json["blocks"] == msgspec.to_builtins(view.blocks)
    assert early.ok == "> Paid\\x1b]0;title\\x07?\n"
    for done in (shown, *texts):
        assert "Paid" in done.ok
        assert done.out.replace("\n", "").isprintable()


async def test_calls_are_listed_edited_and_rejected(app, user, operator):
    app.provider.script(
        Reply(Call("refund", {"amount": 5}), Call("refund", {"amount": 6})), Reply("Done.")
    )
    chat = await user("chat", "-c", "two", "Refund")
    assert "turnlog approve two 1.1" in chat.err
    async with operator.start("tail", "two") as tail:
        await tail.until("1.1 waits")
        inbox, as_json, own, bad = await gather(
            operator("approvals"),
            operator("approvals", "--json"),
            user("approve", "two", "1.0"),
            operator("approve", "two", "1.0", "--args", "{"),
        )
        assert inbox.ok.splitlines()[1].endswith('{"amount":5}')
        assert [call["id"] for call in as_json.json["approvals"]] == ["1.0", "1.1"]
        assert "its owner is 'finance'" in own.error
        assert "--args is not valid JSON" in bad.error
        assert "rejected" in (await operator("reject", "two", "1.1", "--comment", "Twice")).ok
        await tail.until("Twice")
        approved = await operator("approve", "two", "1.0", "--args", '{"amount": 4}', "--json")
        assert approved.json["args"] == {"amount": 4}
        await tail.until("Done.\n")
        tail.ctrl_c()
        done = await tail.done()

    assert (done.status, done.err.strip()) == (130, "")
    assert untimed(done.out).splitlines() == [
        "> Refund",
        "  ▸ refund · amount: 5 · awaiting approval by finance",
        "  ▸ refund · amount: 6 · awaiting approval by finance",
        "  [call 1.0 waits for finance until TIME]",
        "  [call 1.1 waits for finance until TIME]",
        "  ▸ refund · amount: 6 · cancelled (rejected) · rejected by olga: Twice",
        "  ▸ refund · amount: 4 · Nms · edited by olga",
        "Done.",
    ]


async def test_a_call_that_may_have_run_is_found_and_resolved(app, operator):
    app.provider.script(Reply(Call("wire")), Reply("Unsure."))
    await app.ask("Wire it", "doubt")
    found, neither = await gather(
        operator("calls", "--unresolved"), operator("resolve", "doubt", "1.0")
    )
    assert "cancelled (timeout), may have run" in found.ok
    assert "--ran or --not-run" in neither.error

    resolved = await operator("resolve", "doubt", "1.0", "--not-run")
    assert "it did not run, says olga" in resolved.ok
    assert (await operator("calls", "--unresolved", "--json")).json == {"calls": [], "next": None}


async def test_leaving_chat_cancels_nothing_and_cancel_does(app, user):
    app.provider.script(Reply("So far", Stall()))
    async with user.start("chat", "-c", "stop", "Go") as chat:
        await chat.until("So far")
        chat.ctrl_c()
        done = await chat.done()
    assert (done.status, done.err) == (130, "The run goes on. To stop it: turnlog cancel stop\n")
    assert (await user("cancel", "stop")).ok == "Run 0 is cancelled.\n"


async def test_a_failed_run_fails_chat_and_can_be_retried(app, user, operator):
    app.provider.script(HttpError(404, "model: m"), Reply("Found."))
    chat = await user("chat", "-c", "fail", "Go", "--json")
    runs = [run for line in chat.out.splitlines() for run in json.loads(line)["runs"]]
    assert (chat.status, runs[-1]["status"]) == (1, "failed")

    assert (await operator("retry", "fail", "--json")).json["run"] == 1
    assert (await app.user.wait("fail")).answer == "Found."


async def test_mistakes_get_one_clear_message(user):
    mistakes = {
        "agent 'nobody' is unknown": user("chat", "Hi", "--agent", "nobody"),
        "model 'openai:x' is unknown": user("chat", "Hi", "--model", "openai:x"),
        "'a.b' is not allowed": user("show", "a.b"),
        "no such conversation": user("tail", "absent"),
        "status": user("list", "--status", "odd"),
        "token is refused": user.having(TURNLOG_TOKEN="wrong")("list"),
    }
    for cause, done in zip(mistakes, await gather(*mistakes.values()), strict=True):
        assert cause in done.error


async def test_a_closed_pipe_ends_a_command_quietly(app, user):
    app.provider.script(Reply("Hello."))
    await app.ask("Hi", "pipe")
    reader, writer = os.pipe()
    os.close(reader)
    for command in (["tail", "pipe"], ["list"]):
        async with user.start(*command, stdout=writer) as running:
            assert await running.process.wait() == 1
            assert await running.err == b""
    os.close(writer)


async def test_the_file_is_used_only_when_no_variable_names_an_installation(app, user):
    (user.folder / ".turnlog").mkdir()
    settings = user.env | {"TURNLOG_SECRET": app.settings.secret}
    lines = "".join(f"{name}={value}\r\n" for name, value in settings.items())
    (user.folder / ".turnlog/env").write_text(lines)
    bare = Shell(user.folder)
    token, mixed = await gather(
        bare("token", "ann", "--tenant", "acme", "--role", "a", "--role", "b"),
        bare.having(TURNLOG_URL=app.url)("list"),
    )

    ann = verify_token(token.ok.strip(), app.settings.secret).user
    assert (ann.subject, ann.tenant, ann.roles) == ("ann", "acme", ("a", "b"))
    assert "TURNLOG_TOKEN is not set" in mixed.error
