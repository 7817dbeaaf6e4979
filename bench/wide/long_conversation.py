"""A conversation of many turns. Each request holds all of them, so a run's job is linear."""

import json
from math import ceil
from tempfile import NamedTemporaryFile
from uuid import uuid4

from bench.deployment import path
from bench.measures import checked_run, warm_up
from bench.wide.case import Case, Trial
from bench.workload import FORMATS, PROMPT, expect
from turnlog import View

_TURNS_PER_RUN = 3
_LIMIT_MS = 1000


async def _evidence(trial: Trial, view: View) -> None:
    fetch, last = trial.turnlog.operator_http.fetch, view.turns[-1].turn
    for name, route, arguments in (
        ("explain", "/explanation", ["--json"]),
        ("request", f"/turns/{last}/request", [str(last)]),
    ):
        body = await trial.time(f"{name}, HTTP", lambda route=route: fetch(path(view.id, route)))
        command = [name, view.id, *arguments]
        printed = await trial.time(
            name, lambda command=command: trial.cli(*command, operator=True), limit=_LIMIT_MS
        )
        expect(json.loads(printed) == json.loads(body), f"{name}: HTTP and the CLI differ")
    expect(body.count(PROMPT.encode()) == len(view.runs), "the request lacks messages")


async def _copies(trial: Trial, view: View) -> None:
    operator, last = trial.operator, view.turns[-1].turn
    imported, forked = [uuid4().hex, uuid4().hex], uuid4().hex
    data = await trial.time("export, client", lambda: operator.export(view.id))
    printed = await trial.time("export", lambda: trial.cli("export", view.id, operator=True))
    expect(printed == data, "export: the client and the CLI differ")
    trial.record("size of the export", len(data) / 1e3, "KB")
    await trial.time("import, client", lambda: operator.import_file(data, id=imported[0]))
    with NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        command = ["import", file.name, "--as", imported[1]]
        await trial.time("import", lambda: trial.cli(*command, operator=True))
    for id in imported:
        copy = await operator.view(id)
        expect(len(copy.turns) == len(view.turns), "the import lacks turns")
        expect(copy.answer == view.answer, "the import has another answer")

    async def fork() -> View:
        await operator.fork(view.id, last, id=forked)
        return await operator.wait(forked)

    again = await trial.time("fork to its answer, client", fork)
    expect(again.answer and len(again.turns) >= len(view.turns), "the fork has no answer")
    command = ["fork", view.id, "--turn", str(last)]
    expect(await trial.time("fork", lambda: trial.cli(*command, operator=True)), "fork is silent")


async def turns(trial: Trial) -> None:
    turnlog, conversation = trial.turnlog, uuid4().hex
    for _ in range(ceil(trial.size / _TURNS_PER_RUN)):
        await checked_run(turnlog, conversation)
    await turnlog.settle()
    await trial.time("next run, HTTP", lambda: checked_run(turnlog, conversation), repeat=3)
    await trial.time("chat", lambda: trial.cli("chat", PROMPT, "-c", conversation))
    live = await trial.time(
        "next run, client", lambda: trial.client.ask(conversation, turnlog.agent, PROMPT)
    )
    view = await trial.read_back(conversation, _LIMIT_MS)
    expect(view == live and len(view.turns) >= trial.size, "the stored view is not the live one")
    await _evidence(trial, view)
    if trial.format == FORMATS[0]:  # To a copy, the formats differ only in their bytes.
        await _copies(trial, view)
    warm = await turnlog.http.fetch(path(conversation))
    await trial.client.close()
    await trial.operator.close()
    await turnlog.restart()
    await warm_up(turnlog, 2)
    cold = await trial.time("cold view, HTTP", lambda: turnlog.http.fetch(path(conversation)))
    expect(cold == warm, "the view changed with a restart")
    await trial.time("first run after a restart", lambda: checked_run(turnlog, conversation))


CASES = [Case("turns", 1000, "turns", turns, FORMATS)]
