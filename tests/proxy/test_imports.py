"""Histories of messages, as people save them."""

import base64
import json

import pytest

from tests.cli.process import Shell
from tests.proxy.program import PNG, assistant, called, result, shown, user
from tests.runs.talk import agents, every_format
from turnlog.errors import Conflict, Forbidden, Invalid, NotFound
from turnlog.testing import Reply

AGENTS = agents()
every_source = pytest.mark.parametrize("source", ["anthropic", "openai-chat"])
SEEN = [
    "What is this?",
    ("succeeded", "A"),
    ("succeeded", "B"),
    "A chart.",
    "Once more.",
    ("cancelled", "interrupted"),
]


def history(source):
    data = base64.b64encode(PNG).decode()
    if source == "anthropic":
        image = {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": data},
        }
        thought = {"type": "thinking", "thinking": "Hm.", "signature": "another model's"}
        answer = assistant([thought, {"type": "text", "text": "A chart."}])
    else:
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        answer = assistant("A chart.") | {"reasoning_content": "Hm."}
    return [
        user([{"type": "text", "text": "What is this?"}, image]),
        *called(source, "a", "b"),
        result(source, "b", "B"),
        result(source, "a", "A"),
        answer,
        user("Once more."),
        *called(source, "c"),
    ]


async def load(talk, value, source="anthropic", **options):
    data = value if isinstance(value, bytes) else json.dumps(value).encode()
    return await talk.operator.import_file(data, id=talk.id, format=source, user="user", **options)


@every_source
@every_format
async def test_an_agent_goes_on_with_it(talk, source, format):
    await load(talk, {"system": "Be brief.", "messages": history(source)}, source)
    view = await talk.user.view(talk.id)
    assert shown(view) == SEEN
    assert [block.text for block in view.blocks if block.kind == "thinking"] == ["Hm."]
    assert await talk.user.file(talk.id, view.blocks[1].file.id) == PNG
    assert {card.executor for card in view.calls} == {"external"}
    assert talk.requests == []
    assert json.loads(await talk.operator.sent_request(talk.id, 2))["system"] == "Be brief."

    talk.script(Reply("Going on."))
    assert (await talk.ask("And now?")).answer == "Going on."
    (sent,) = talk.requests
    for part in (base64.b64encode(PNG), b"A chart.", b'"B"', b"may have taken effect"):
        assert part in sent.raw
    assert b"another model's" not in sent.raw


@every_source
async def test_however_it_was_saved(talk, source):
    messages = history(source)
    assert (await load(talk, messages, source)).created
    pretty = json.dumps({"messages": messages}, indent=2)
    lines = "\n\n".join(map(json.dumps, messages))
    for text in (pretty, "\ufeff" + pretty.replace("\n", "\r\n") + "\r\n\r\n", lines):
        assert not (await load(talk, text.encode(), source)).created
    with pytest.raises(Conflict):
        await load(talk, messages[:1], source)


async def test_it_can_be_forked_exported_and_shown(talk):
    await load(talk, [assistant("Welcome."), user("Hi."), assistant("Hello."), user("Bye.")])
    view = await talk.user.view(talk.id)
    assert shown(view) == ["Welcome.", "Hi.", "Hello.", "Bye."]
    talk.script(Reply("Anew."))
    fork = await talk.operator.fork(talk.id, 3)
    assert shown(await talk.operator.wait(fork.id)) == ["Welcome.", "Hi.", "Anew."]
    copy = await talk.operator.import_file(await talk.operator.export(talk.id), id=f"{talk.id}-b")
    assert shown(await talk.user.view(copy.id)) == shown(view)


BROKEN_IMAGE = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}


@pytest.mark.parametrize(
    ("value", "source", "cause"),
    [
        (b" ", "anthropic", "empty"),
        (b'[{"role": "user"', "anthropic", "not JSON"),
        ({"chat": []}, "anthropic", "neither a list"),
        ({"messages": 5}, "anthropic", "not a list"),
        ([], "anthropic", "no message"),
        ([user("Hi."), "text"], "anthropic", "Message 2: it is not an object"),
        ([{"role": "human", "content": "Hi."}], "openai-chat", "Message 1: .* no role 'human'"),
        ([user(5)], "openai-chat", "Message 1: its `content`"),
        ([user([BROKEN_IMAGE])], "anthropic", "Message 1: its file cannot be read"),
        ([user("Hi."), result("anthropic", "x", "X")], "anthropic", "Message 2: .* for 'x'"),
        (history("anthropic"), "openai-chat", "Message 1: the format openai-chat has no part"),
        (history("openai-chat")[1:], "anthropic", "Message 1: .* no `tool_calls`"),
    ],
)
async def test_an_error_names_the_message_and_the_cause(talk, value, source, cause):
    with pytest.raises(Invalid, match=cause):
        await load(talk, value, source)
    with pytest.raises(NotFound):
        await talk.operator.view(talk.id)


async def test_it_takes_an_operator(talk):
    with pytest.raises(Forbidden):
        await talk.user.import_file(json.dumps([user("Hi.")]).encode(), format="anthropic")


async def test_the_command(talk, tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps(history("openai-chat")))
    token = talk.app.token("operator", roles=["operator"])
    shell = Shell(tmp_path, {"TURNLOG_URL": talk.app.url, "TURNLOG_TOKEN": token})
    assert "--from openai-chat" in (await shell("import", "chat.json")).error
    made = (await shell("import", "chat.json", "--from", "openai-chat", "--json")).json
    view = await talk.operator.view(made["id"])
    assert (shown(view), view.runs[0].user) == (SEEN, "operator")
