import csv
import io
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from turnlog import Agent, Approval, ToolError, tool
from turnlog.errors import Forbidden, Invalid, NotFound
from turnlog.evidence.statistics import Rate, Spread
from turnlog.store import audit
from turnlog.testing import Call, HttpError, Reply

PAGE = (Path(__file__).parents[2] / "docs/statistics.md").read_text()
FORMULA = '=SUM(1,2)\n"so"\0'


@tool(read_only=True)
def look(id: str) -> str:
    """Look up an invoice."""
    if id == "bad":
        raise ToolError("No such invoice.")
    return "paid"


@tool(approval=Approval(owner="finance"))
def refund(amount: int) -> str:
    """Refund an invoice."""
    return "done"


@tool(approval=Approval(owner="finance", expires=0.05))
def wire() -> str:
    """Send money."""
    return "sent"


AGENTS = [Agent("billing", "anthropic:m", tools=[look, refund, wire]), Agent("down", "openai:dead")]


@pytest.fixture(scope="module")
async def app(shared_app):
    app, maria = shared_app, shared_app.client("maria", roles=["finance"])

    async def ask(id, *calls):
        tokens = {"input_tokens": 100, "output_tokens": 7}
        app.provider.script(Reply(*calls, **tokens), Reply("Done.", **tokens))
        return await app.ask("Go.", id)

    async def ended(id):
        async for update in app.user.updates(id):
            if any(run.ended_at for run in update.runs):
                return

    await ask("fine", Call("look", {"id": "A"}), Call("look", {"id": "B"}))
    await app.user.feedback("fine", "expanded", call="1.0")
    await ask("wrong", *(Call("look", {"id": id}) for id in ("A", "B", "bad")))
    await app.user.feedback("wrong", "expanded", call="1.2")
    await app.user.feedback("wrong", "wrong")
    for id, act in {
        "approved": lambda id: maria.approve(id, "1.0"),
        "edited": lambda id: maria.approve(id, "1.0", args={"amount": 4}, comment="Too much"),
        "rejected": lambda id: app.operator.reject(id, "1.0", comment=FORMULA),
        "ignored": app.user.cancel,
    }.items():
        await ask(id, Call("refund", {"amount": 9}))
        await act(id)
        await ended(id)
    await ask("expired", Call("wire"))
    await ended("expired")
    await ask("pending", Call("refund", {"amount": 9}))
    app.provider.script(HttpError(400, "no"))
    await app.ask("Go.", "down", "down")
    return app


async def test_stats_count_outcomes_tokens_and_opened_cards(app):
    stats = await app.operator.stats()
    assert [(t.tool, t.calls, t.outcomes, t.reasons) for t in stats.tools] == [
        ("look", 5, {"succeeded": 4, "failed": 1}, {"tool_error": 1}),
        (
            "refund",
            5,
            {"succeeded": 2, "cancelled": 2, "awaiting_approval": 1},
            {"rejected": 1, "user": 1},
        ),
        ("wire", 1, {"cancelled": 1}, {"expired": 1}),
    ]
    assert stats.tools[2].ms == stats.tools[0].approval_wait_ms == Spread(0, None, None)
    decided = [e for e in await app.operator.audit() if e.decided_by]
    _, mid, top = sorted((e.decided_at - e.requested_at).total_seconds() * 1000 for e in decided)
    wait = stats.tools[1].approval_wait_ms
    assert (wait.count, wait.p50, wait.p95) == pytest.approx(
        (3, mid, mid + 0.9 * (top - mid)), abs=0.1
    )

    dead, model = stats.models
    assert (dead.turns, dead.input_tokens, dead.unknown_usage) == (1, None, 1)
    assert (model.turns, model.input_tokens, model.output_tokens) == (14, 1400, 98)
    assert (model.first_text_ms.count, model.unknown_usage, model.partial_usage) == (6, 0, 0)
    assert (stats.expansion.runs, stats.expansion.wrong_runs) == (9, 1)
    assert (stats.expansion.all, stats.expansion.wrong) == (Rate(11, 2, 2 / 11), Rate(3, 1, 1 / 3))

    series = stats.series
    assert series.interval == "minute" and {t.at.second for t in series.tools} == {0}
    assert sum(t.calls for t in series.tools) == sum(e.all.cards for e in series.expansion) == 11
    assert sum(m.turns for m in series.models) == 15


async def test_a_period_or_a_tenant_with_nothing_in_it_has_no_figures(app):
    now, stranger = datetime.now(UTC), app.client("o", tenant="other", roles=["operator"])
    for client, query in (
        (app.operator, {"since": now}),
        (app.operator, {"until": (now - timedelta(hours=1)).replace(tzinfo=None)}),
        (stranger, {}),
    ):
        stats = await client.stats(**query)
        assert stats.tools == stats.models == stats.series.expansion == []
        assert stats.expansion.all == Rate(0, 0, None)
        assert await client.audit(**query) == []


@pytest.mark.parametrize("path", ["/v1/stats", "/v1/audit"])
async def test_others_and_bad_periods_are_refused(app, path):
    with pytest.raises(Forbidden):
        await app.client("maria", roles=["finance"]).request("GET", path, object)
    with pytest.raises(NotFound):
        await app.operator.request("GET", path, object, tenant="other")
    with pytest.raises(Invalid, match="earlier"):
        period = {"since": datetime(2026, 2, 2), "until": datetime(2026, 2, 1, tzinfo=UTC)}
        await app.operator.request("GET", path, object, **period)


@pytest.mark.parametrize("limit", [{}, {"PAGE_ROWS": 4}, {"PAGE_BYTES": 1}])
async def test_the_audit_says_who_decided_what_and_what_ran(app, monkeypatch, limit):
    for name, value in limit.items():
        monkeypatch.setattr(audit, name, value)
    found = await app.operator.audit()
    assert [(e.outcome, e.decided_by, e.comment, e.ran, e.ran_args) for e in found] == [
        ("approved", "maria", None, "yes", {"amount": 9}),
        ("edited", "maria", "Too much", "yes", {"amount": 4}),
        ("rejected", "operator", FORMULA, "no", None),
        ("ignored", None, None, "no", None),
        ("expired", None, None, "no", None),
        ("pending", None, None, "no", None),
    ]
    assert (found[1].proposed_args, found[1].requested_by) == ({"amount": 9}, "user")
    assert [e.decided_at is None for e in found] == [False] * 5 + [True]


async def test_the_audit_is_filtered_by_time_tool_and_person(app):
    found = await app.operator.audit()
    assert await app.operator.audit(person="maria") == found[:2]
    assert await app.operator.audit(person="user", tool="wire") == found[4:5]
    period = {"since": found[1].requested_at, "until": found[3].requested_at}
    assert await app.operator.audit(**period) == found[1:3]
    with pytest.raises(Invalid, match="NUL"):
        await app.operator.audit(tool="\0")


async def test_the_documented_commands_run_and_their_csv_holds_no_formula(app, cli):
    commands = re.findall(r"^turnlog (.*)", PAGE, re.M)
    table, stats, sheet, trail = [(await cli(app, *each.split())).decode() for each in commands]
    assert "In the runs marked wrong (1): 1 of 3 (33%)" in table
    assert json.loads(stats)["series"]["interval"] == "day"
    rows = list(csv.DictReader(io.StringIO(sheet, newline="")))
    assert [row["comment"] for row in rows] == ["", "Too much", '\'=SUM(1,2)\n"so"\ufffd', "", ""]
    assert json.loads(rows[1]["ran_args"]) == json.loads(trail)[1]["ran_args"] == {"amount": 4}
    assert all(f"`{column}`" in PAGE for column in rows[0])
    assert b"--since takes a time" in await cli(app, "audit", "--since", "monday", status=1)
