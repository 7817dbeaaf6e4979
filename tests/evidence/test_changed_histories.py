"""What the model was told differs from the transcript: files, cuts and superseded turns."""

import pytest

from tests.proxy.program import Program
from turnlog import Agent, Attachment, Model, tool
from turnlog.core.events import RequestChange
from turnlog.core.items import Turn
from turnlog.evidence.requests import setups
from turnlog.testing import Call, Reply


@tool
def pay(amount: int) -> str:
    """Pay."""
    return "receipt RC-7781"


@tool(read_only=True)
def look(id: str) -> str:
    """Look."""
    return "reference PO-5512"


AGENTS = [
    Agent("billing", "anthropic:m", tools=[pay, look]),
    Agent("small", Model("anthropic:s", context_window=1000)),
]


@pytest.fixture
def app(shared_app):
    return shared_app


async def regenerate(app, id):
    await app.user.wait(id, (await app.user.regenerate(id)).run)
    return await app.operator.explain(id)


async def test_a_discarded_side_effect_backs_the_new_answer_and_a_discarded_lookup_does_not(app):
    calls = Reply(Call("pay", {"amount": 5}), Call("look", {"id": "a"}))
    app.provider.script(calls, Reply("Old."), Reply("Paid as RC-7781, under PO-5512."))
    await app.user.ask("again", "billing", "Pay 5.")
    told = await regenerate(app, "again")
    assert [(e.text, e.source) for e in told.evidence] == [("RC-7781", "1.0"), ("PO-5512", None)]
    assert [finding.kind for finding in told.findings] == ["not_found"]


async def test_a_regenerated_answer_still_has_its_question(app):
    app.provider.script(Reply("Old."), Reply("Yes, it is paid."))
    await app.user.ask("question", "billing", "Is INV-2291 paid?")
    told = await regenerate(app, "question")
    assert [(finding.run, finding.kind) for finding in told.findings] == [(1, "no_lookup")]


async def test_a_replaced_message_backs_nothing(app):
    app.provider.script(Reply("Old."), Reply("About INV-2291."))
    await app.user.ask("edit", "billing", "Is INV-2291 paid?")
    await app.user.send("edit", "billing", "Hello.", replaces=0)
    await app.user.wait("edit", 1)
    assert [e.source for e in (await app.operator.explain("edit")).evidence] == [None]


async def test_a_source_that_the_request_left_out_is_marked(app):
    app.provider.script(Reply("Noted ZX-4200."), Reply("."), Reply("It was ZX-4200."))
    for text in ("My code is ZX-4200. " + "word " * 300, "word " * 300, "word " * 300):
        await app.user.ask("cut", "small", text)
    assert b"ZX-4200" not in app.provider.requests[-1].raw
    before, after = (await app.operator.explain("cut")).evidence
    assert (before.note, after.source) == (None, "user")
    assert "left out" in after.note


async def test_files_count_in_a_diff_and_are_named_as_unsearched(app, cli):
    for id in ("one", "two"):
        app.provider.script(Reply("It is for $320.50."))
        await app.user.ask(id, "billing", "How much?", files=[Attachment(b"GIF89a" + id.encode())])
    (finding,) = (await app.operator.explain("one")).findings
    assert (finding.kind, "not searched" in finding.message) == ("not_found", True)
    assert [change.fields for change in (await app.operator.diff("one", "two")).changes] == [
        ["file"]
    ]
    assert b"1 different" in await cli(app, "diff", "one", "two")


async def test_another_programs_request_is_shown_as_it_is_though_it_looks_like_a_file(app):
    link = b"https:\\/\\/example.com\\/file\\/" + b"a" * 64
    body = b'{"model":"m","max_tokens":9,"stream":true,"messages":[{"role":"user","content":"%b"}]}'
    app.provider.script(Reply("."))
    program = Program.of(app, "php")
    async with program.open(body % link) as response:
        await response.read()
    await program.recorded(1)
    assert await app.operator.sent_request("php", 1) == body % link


@pytest.mark.parametrize(
    "head", ["\0", "[", '{"system":["a",{"text":1}],"tools":[1],"m":[', '{"tools":"a","m":[']
)
def test_a_request_of_any_shape_has_a_setup(head):
    request = RequestChange(head, add=("[1]",))
    fields = {"role": "assistant", "status": "complete", "started_at": 0, "started_seq": 1}
    (setup,) = setups([Turn(turn=0, run=0, request=request, **fields)])
    assert setup.tools == []
