"""A conversation of many turns. Each request holds all of them, so a run's job is linear."""

from math import ceil
from uuid import uuid4

from bench.deployment import path
from bench.measures import checked_run, warm_up
from bench.wide.case import Case, Trial
from bench.workload import FORMATS, PROMPT, expect

_TURNS_PER_RUN = 3


async def turns(trial: Trial) -> None:
    turnlog, conversation = trial.turnlog, uuid4().hex
    for _ in range(ceil(trial.size / _TURNS_PER_RUN)):
        await checked_run(turnlog, conversation)
    await trial.time("next run, HTTP", lambda: checked_run(turnlog, conversation), repeat=3)
    live = await trial.time(
        "next run, client", lambda: trial.client.ask(conversation, turnlog.agent, PROMPT)
    )
    await turnlog.settle()
    view = await trial.read_back(conversation)
    expect(view == live and len(view.turns) >= trial.size, "the stored view is not the live one")
    warm = await turnlog.http.fetch(path(conversation))
    await trial.client.close()
    await turnlog.restart()
    await warm_up(turnlog, 2)
    cold = await trial.time("cold view, HTTP", lambda: turnlog.http.fetch(path(conversation)))
    expect(cold == warm, "the view changed with a restart")
    await trial.time("first run after a restart", lambda: checked_run(turnlog, conversation))


CASES = [Case("turns", 1000, "turns", turns, FORMATS)]
