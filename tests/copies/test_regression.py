import pytest

from tests.copies.billing import AGENTS, LEDGER, get_invoice, refund, refunded
from tests.runs.talk import FORMATS, Talk
from turnlog import Agent, Approval, Attachment, tool
from turnlog.testing import Call, HttpError, Reply
from turnlog.testing.regression import assert_replays


@pytest.fixture(scope="module")
async def files(shared_harness, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    async with shared_harness.serve(AGENTS) as app:
        for format in FORMATS:
            await refunded(talk := Talk(app, format, format))
            talk.script(HttpError(503, retry_after=0), Reply("Welcome."))
            await talk.ask("Thanks.")
            (folder / format).write_bytes(await app.operator.export(format))
    return folder


@pytest.mark.parametrize("format", FORMATS)
async def test_an_unchanged_agent_passes_without_its_side_effects(shared_harness, files, format):
    LEDGER.clear()
    view = await assert_replays(shared_harness, AGENTS, files / format, same_requests=True)
    assert (view.answer, [entry[0] for entry in LEDGER]) == ("Welcome.", ["get_invoice"])


async def test_live_runs_every_tool(shared_harness, files):
    LEDGER.clear()
    await assert_replays(shared_harness, AGENTS, files / "anthropic", live=True)
    assert [entry[0] for entry in LEDGER] == ["get_invoice", "refund"]


@tool(name="get_invoice", read_only=True)
def wrong_lookup(id: str) -> dict[str, str]:
    return {"id": id, "status": "due"}


@tool(name="refund")
def unguarded(id: str, amount: float) -> str: ...


@tool(name="refund", approval=Approval(owner="legal"))
def other_owner(id: str, amount: float) -> str: ...


@tool(name="refund", approval=Approval(owner="finance"))
def other_schema(invoice: str) -> str: ...


@pytest.mark.parametrize(
    ("tools", "told"),
    [
        ([wrong_lookup, refund], 'get_invoice at 1.2: result was .*"paid".*, is .*"due"'),
        ([get_invoice, unguarded], 'decision was "approve", is null'),
        ([get_invoice, other_owner], "decision is now refused"),
        ([get_invoice, other_schema], "invalid_arguments"),
        ([get_invoice, refund], "the request of turn 1"),
    ],
)
async def test_a_changed_agent_fails_and_says_how(shared_harness, files, tools, told):
    agent = Agent("anthropic", "anthropic:m", tools=tools)
    with pytest.raises(AssertionError, match=told):
        await assert_replays(shared_harness, agent, files / "anthropic", same_requests=True)


RECEIPTS = [Attachment(b"%PDF-1.7 " + words, "receipt.pdf") for words in (b"one", b"two")]


@pytest.mark.parametrize("external", [False, True])
async def test_a_recorded_result_has_its_files(shared_harness, tmp_path, external):
    @tool(external=external)
    def pay() -> dict[str, object]:
        return {"paid": [{"receipt": each} for each in RECEIPTS]}

    agent, file = Agent("shop", "anthropic:m", tools=[pay]), tmp_path / "export"
    async with shared_harness.serve(agent) as app:
        talk = Talk(app, f"paid-{external}")
        talk.script(Reply(Call("pay")), Reply("Paid."))
        await talk.ask()
        if external:
            await talk.user.post_result(talk.id, "1.0", "Paid.", files=RECEIPTS)
        await talk.ended()
        file.write_bytes(await app.operator.export(talk.id))
    view = await assert_replays(shared_harness, agent, file, same_requests=True)
    assert view.calls[0].files == [each.file for each in RECEIPTS]
