"""Copies of copies."""

import json

import pytest

from tests.copies.billing import AGENTS, LEDGER  # noqa: F401
from turnlog.testing import Call, Reply


def edited(data, kind, **change):
    lines = [json.loads(line) for line in data.splitlines()]
    for line in lines:
        line.pop("check", None)
        for fact in line.get("facts", ()):
            fact.update(change if fact["type"] == kind else {})
    return "\n".join(map(json.dumps, lines)).encode()


@pytest.mark.parametrize("kind", ["message_received", "forked"])
async def test_no_chain_of_forks_acts_for_a_user_whom_only_a_file_names(talk, kind):
    talk.script(lambda request: Reply("."))
    await talk.ask()
    source = (await talk.operator.fork(talk.id, 1)).id
    await talk.operator.wait(source)
    named = {"subject": "ceo", "tenant": "default"}
    id = talk.another().id
    await talk.operator.import_file(
        edited(await talk.operator.export(source), kind, user=named), id=id
    )
    await talk.operator.ask(id, talk.agent, "More.")
    LEDGER.clear()
    for turn in (3, 0):
        talk.script(Reply(Call("get_invoice", {"id": str(turn)})), Reply("."))
        id = (await talk.operator.fork(id, turn)).id
        await talk.operator.wait(id)
    assert [entry[2] for entry in LEDGER] == ["operator", "operator"]


async def test_a_fork_with_an_outside_call_can_be_forked_and_imported(talk):
    talk.script(Reply(Call("pick")), Reply(Call("pick")), Reply("."), Reply("."))
    await talk.ask(tools=[{"name": "pick"}])
    first = (await talk.operator.fork(talk.id, 1)).id
    await talk.operator.wait(first)
    second = (await talk.operator.fork(first, 2)).id
    copy = (await talk.operator.import_file(await talk.operator.export(first), id=f"{first}-2")).id
    for id in (second, copy):
        assert (await talk.operator.wait(id)).answer == "."
