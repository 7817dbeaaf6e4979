"""Every version must open what earlier ones stored. Never change a released version's folder."""

import json

import msgspec
import pytest

from tests.crashes.cluster import verified
from tests.formats import kept
from tests.formats.app import billing
from turnlog.replay import replay_file
from turnlog.testing import Reply


def within(recorded, now):
    """`now`, without the fields that have been added since."""
    if isinstance(recorded, dict) and isinstance(now, dict):
        return {name: within(recorded[name], now[name]) for name in recorded if name in now}
    if isinstance(recorded, list) and isinstance(now, list) and len(recorded) == len(now):
        return [within(*pair) for pair in zip(recorded, now, strict=True)]
    return now


def test_one_is_kept():
    assert kept.FOLDERS


@pytest.mark.parametrize("folder", kept.FOLDERS, ids=lambda folder: folder.name)
async def test_it_reads_as_recorded_and_its_waiting_run_finishes(turnlog, folder):
    await turnlog._empty_servers()
    turnlog._used = True
    await kept.load(folder, turnlog.servers)
    answers = json.loads(kept.read(folder / "answers.json.gz"))
    async with turnlog.serve(billing) as app:
        for who, recorded in answers.items():
            for path, answer in recorded.items():
                now = await kept.answer(getattr(app, who), path)
                assert within(answer, now) == answer, (who, path)
        report = await verified(turnlog.servers)
        assert report.clean and report.conversations > 10, report
        assert app.provider.requests == []

        app.provider.script(Reply("It is refunded."))
        (call,) = (await app.user.view("waiting")).calls
        await app.operator.approve("waiting", call.id)
        view = await app.user.wait("waiting")
        assert (view.runs[0].status, view.calls[0].result) == ("finished", "Refunded 120 of INV-1.")
        for id in ("anthropic", "openai", "openai-chat", "file", "imported"):
            app.provider.script(Reply("Welcome."))
            assert (await app.ask("Thanks.", id)).answer == "Welcome."
        assert (await verified(turnlog.servers)).clean


@pytest.mark.parametrize("folder", kept.FOLDERS, ids=lambda folder: folder.name)
def test_its_exports_fold_to_the_recorded_blocks(folder):
    answers = json.loads(kept.read(folder / "answers.json.gz"))["operator"]
    views = [replay_file(path.read_bytes()) for path in folder.glob("*.export.jsonl")]
    assert views
    for view in views:
        recorded = answers[f"/v1/conversations/{view.id}"]["blocks"]
        now = json.loads(msgspec.json.encode(view.blocks))
        for field in ("kind", "text", "args", "state", "result"):
            assert [each.get(field) for each in now] == [each.get(field) for each in recorded]
