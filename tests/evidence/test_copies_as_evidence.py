import csv
import io

import pytest

from turnlog import Agent, Approval, tool
from turnlog.testing import Call, Reply


@tool(read_only=True)
def look(id: str) -> dict:
    """Look up an invoice."""
    return {"id": id, "sum": 120}


@tool(approval=Approval(owner="finance"))
def refund(amount: int) -> str:
    """Refund an invoice."""
    return "done"


AGENTS = [Agent("billing", "anthropic:m", tools=[look, refund])]
LOOKUP = Reply(Call("look", {"id": "INV-7"}))


async def fork(app, id, turn, *replies, **options):
    app.provider.script(*replies)
    await app.operator.fork("real", turn, id=id, **options)
    return await app.operator.wait(id)


@pytest.fixture(scope="module")
async def app(shared_app):
    app = shared_app
    app.provider.script(LOOKUP, Reply("INV-7 is $120."))
    await app.ask("How much is INV-7?", "real")
    app.provider.script(Reply(Call("refund", {"amount": 120})), Reply("Refunded $120."))
    await app.ask("Refund it.", "real")
    await app.operator.approve("real", "4.0")
    await app.user.wait("real")
    return app


async def test_a_recorded_result_is_shown_as_one_and_is_no_difference(app, cli):
    await fork(app, "again", 1, LOOKUP, Reply("INV-7 is $120."))
    told = await app.operator.explain("again")
    assert ({(e.source, e.note) for e in told.evidence}, told.findings) == (
        {("1.0", "recorded result")},
        [],
    )
    steps = (await app.operator.explain_call("again", "1.0")).steps
    assert [(step.state, step.source) for step in steps] == [
        ("preparing", None),
        ("queued", None),
        ("succeeded", "recorded"),
    ]
    assert b"succeeded (recorded result)" in await cli(app, "explain", "again", "1.0")
    diff = await app.operator.diff("real", "again")
    assert diff.same == 3 and all(change.b is None for change in diff.changes)


async def test_a_changed_result_backs_only_the_answers_that_were_written_from_it(app):
    await fork(app, "changed", 4, Reply("It is $95, not $120."), results={"1.0": {"sum": 95}})
    told = await app.operator.explain("changed")
    assert [(e.turn, e.text, e.note) for e in told.evidence] == [
        (4, "$95", "changed result"),
        (4, "$120", None),
    ]
    assert [(finding.turn, finding.kind) for finding in told.findings] == [(4, "not_found")]
    steps = (await app.operator.explain_call("changed", "1.0")).steps
    assert [step.source for step in steps if step.state == "succeeded"] == [None, "changed"]
    assert (await app.operator.diff("real", "changed")).changes[0].fields == ["result"]
    assert await app.operator.sent_request("changed", 2) == await app.operator.sent_request(
        "real", 2
    )


async def test_forks_are_in_no_statistics_and_in_the_audit_only_if_a_tool_ran(app, cli):
    before = await app.operator.stats()
    await fork(app, "after", 5, Reply("Done."))
    for id, amount, live in (("recorded", 120, False), ("dry", 5, False), ("live", 6, True)):
        asking = Reply(Call("refund", {"amount": amount}))
        view = await fork(app, id, 4, asking, Reply("Done."), live=live)
        if view.runs[-1].status == "waiting":
            await app.client("maria", roles=["finance", "operator"]).approve(id, "4.0")
            await app.operator.wait(id)
    assert await app.operator.stats() == before

    await app.operator.import_file(await app.operator.export("real"), id="moved")
    entries = await app.operator.audit()
    assert {e.conversation: (e.requested_by, e.ran_args, e.imported, e.fork) for e in entries} == {
        "real": ("user", {"amount": 120}, False, False),
        "moved": ("user", {"amount": 120}, True, False),
        "live": ("operator", {"amount": 6}, False, True),
    }
    rows = csv.DictReader(io.StringIO((await cli(app, "audit")).decode()))
    assert [(row["imported"], row["fork"]) for row in rows] == [
        ("true", "false"),
        ("false", "false"),
        ("false", "true"),
    ]


async def test_a_diff_shows_arguments_that_never_parsed_as_they_were_written(app, cli):
    for id in ("one", "two"):
        await fork(app, id, 1, Reply(Call("look", f"[{id}")), Reply("Sorry."))
    assert b"- args: [one\n+ args: [two\n" in await cli(app, "diff", "one", "two")
