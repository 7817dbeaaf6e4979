"""An export as a regression test: the model's recorded answers, played to today's agent."""

import copy
import dataclasses
import os
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from turnlog import export
from turnlog.app.agent import Agent
from turnlog.app.tools import Tool
from turnlog.attachment import Attachment
from turnlog.client import Client
from turnlog.core import events as e
from turnlog.core import jsontext
from turnlog.core.conversation import Conversation
from turnlog.core.items import Call, Run, Turn
from turnlog.core.lifecycle import UNSETTLED
from turnlog.core.view import Block, View
from turnlog.errors import Refusal, ToolError, TurnlogError
from turnlog.evidence import requests
from turnlog.evidence.diff import Change, diff, field, parting
from turnlog.testing.harness import Harness, Served, load
from turnlog.testing.provider import ScriptedProvider
from turnlog.testing.script import Raw, Reply


async def assert_replays(
    harness: Harness,
    app: Agent | Iterable[Agent] | str | os.PathLike[str],
    file: str | os.PathLike[str],
    *,
    live: bool = False,
    same_requests: bool = False,
) -> View:
    """Send the export's messages and decisions again, and fail if the transcript differs.

    Read-only tools run. Others give their recorded results, unless `live`. With `same_requests`,
    each request to the model has to be the recorded one too.
    """
    recorded = export.read(Path(file).read_bytes())
    before = recorded.fold.conversation
    for run in before.runs:
        if run.replaces is not None:
            raise TurnlogError(f"Run {run.run} edits or regenerates, which cannot be played.")
        if run.status != "finished":
            raise TurnlogError(f"Only finished runs can be played: run {run.run} is {run.status}.")
    replies = [_reply(recorded.records, turn) for turn in _answers(before)]
    agents = [_adapted(agent, recorded, live) for agent in load(app).agents.values()]
    async with (
        ScriptedProvider(*replies, check_signatures=False) as provider,
        harness.serve(agents, provider=provider) as served,
    ):
        view = View(f"replay-{os.urandom(4).hex()}")
        for run in before.runs:
            await _play(served, recorded, run, view)
            if not view.runs[-1].ended_at:
                break
        operator = served.client("operator", tenant=_tenant(before), roles=["operator"])
        after = export.read(await operator.export(view.id)).fold.conversation
    found = [_told(change) for change in diff(before, "export", after, "today").changes]
    found += [f"Run {run.run} failed: {run.error} {run.detail}" for run in after.runs if run.error]
    if same_requests:
        found += _changed_requests(before, after)
    if found:
        raise AssertionError("\n".join([f"{os.fspath(file)} no longer plays as recorded:", *found]))
    return view


def _tenant(c: Conversation) -> str:
    return c.runs[0].user.tenant


def _answers(c: Conversation) -> list[Turn]:
    return [turn for turn in c.turns if turn.format and turn.status != "superseded"]


def _calls(c: Conversation, run: Run | None = None) -> list[Call]:
    turns = (turn for turn in _answers(c) if run is None or turn.run == run.run)
    return [call for turn in turns for call in c.calls_of(turn)]


def _reply(records: list[e.Record], turn: Turn) -> Reply:
    parts = (r.data for r in records if isinstance(r, e.Frames) and r.turn == turn.turn)
    return Reply(Raw(b"".join(parts)))


def _adapted(agent: Agent, file: export.Export, live: bool) -> Agent:
    """With the recorded models, which alone can read the recorded frames."""
    agent = copy.copy(agent)
    recorded = {f"{turn.format}:{turn.model}" for turn in _answers(file.fold.conversation)}
    agent.models = {id: dataclasses.replace(agent.model, id=id) for id in recorded} | agent.models

    def adapt(tool: Tool) -> Tool:
        return tool if live or tool.options.policy.read_only else _without_effect(tool, file)

    agent.tools = {name: adapt(tool) for name, tool in agent.tools.items()}
    agent.servers = {name: each.adapted(adapt) for name, each in agent.servers.items()}
    return agent


def _attachments(file: export.Export, files: Iterable[e.File]) -> list[Attachment]:
    return [Attachment(file.contents[each.id], each.name) for each in files]


def _as_returned(result: Any, attached: deque[Attachment]) -> Any:
    """With each file in place of the note that stands for it."""
    if attached and result == attached[0].file.note:
        return attached.popleft()
    if isinstance(result, dict):
        return {key: _as_returned(value, attached) for key, value in result.items()}
    return [_as_returned(each, attached) for each in result] if isinstance(result, list) else result


def _without_effect(tool: Tool, file: export.Export) -> Tool:
    """Its schema and its approval stay today's."""
    calls = _calls(file.fold.conversation)
    left = [call for call in calls if call.name == tool.name and (call.worker or call.source)]

    async def recorded(args: dict[str, Any]) -> Any:
        call = next((call for call in left if call.args == args), None)
        if call is None:
            raise ToolError("The export has no such call, so the tool was not run.")
        left.remove(call)
        if call.state != "succeeded":
            raise ToolError(call.error)
        return _as_returned(call.result, deque(_attachments(file, call.files)))

    tool = copy.copy(tool)
    tool.function, tool.signature = recorded, copy.copy(tool.signature)
    tool.signature.keywords = lambda args, call: {"args": args}  # type: ignore[method-assign]
    return tool


async def _play(served: Served, file: export.Export, run: Run, view: View) -> None:
    c = file.fold.conversation
    user, first = run.user, next(turn for turn in _answers(c) if turn.run == run.run)
    client = served.client(user.subject, tenant=user.tenant, roles=user.roles, context=user.context)
    text, files = c.said(c.turns[run.first_turn or 0])
    attached = _attachments(file, files)
    model = f"{first.format}:{first.model}"
    sent = await client.send(view.id, run.agent, text, model=model, files=attached, tools=run.tools)
    recorded = _calls(c, run)
    while (await client.wait(view.id, sent.run, view=view)).runs[-1].status == "waiting":
        turns = {turn.turn for turn in view.turns if turn.run == sent.run}
        cards = [card for card in view.calls if card.turn in turns]
        pairs = zip(cards, recorded, strict=False)
        waiting = [(card, call) for card, call in pairs if card.state in UNSETTLED]
        if not waiting:
            return
        for card, call in waiting:
            approval, runner = call.approval, card.waits_for
            try:
                if runner and call.waits_for:
                    subject = runner.removeprefix("user:")
                    outside = served.client(subject, tenant=user.tenant, roles=[runner])
                    await outside.post_result(
                        view.id,
                        card.id,
                        call.result,
                        error=call.error,
                        files=_attachments(file, call.files),
                    )
                elif approval and approval.by and not runner:
                    decider = served.client(approval.by, tenant=user.tenant, roles=[approval.owner])
                    await _decide(decider, view.id, card.id, call)
                else:
                    return
            except Refusal as error:
                raise AssertionError(f"The recorded decision is now refused: {error}") from None


async def _decide(decider: Client, conversation: str, id: str, call: Call) -> None:
    assert call.approval
    decision, comment = call.approval.decision, call.approval.comment
    if decision == "reject":
        await decider.reject(conversation, id, comment=comment)
    else:
        args = call.args if decision == "edit" else None
        await decider.approve(conversation, id, args=args, comment=comment)


def _told(change: Change) -> str:
    block = change.a or change.b
    assert block
    what = f"{getattr(block, 'name', block.kind)} at {block.turn}.{block.index}"
    if not (change.a and change.b):
        return f"- {what} is {'missing' if change.a else 'new'}"

    def shown(side: Block, name: str) -> str:
        return jsontext.dumps(field(side, name))[:500]

    fields = (f"{f} was {shown(change.a, f)}, is {shown(change.b, f)}" for f in change.fields)
    return f"- {what}: {'; '.join(fields)}"


def _changed_requests(before: Conversation, after: Conversation) -> list[str]:
    for old, new in zip(_answers(before), _answers(after), strict=False):
        was, now = requests.body(before, old.turn), requests.body(after, new.turn)
        if was != now:
            start = max(parting(was, now) - 40, 0)
            was, now = was[start : start + 200], now[start : start + 200]
            return [f"- the request of turn {old.turn} had {was!r}, and has {now!r}"]
    return []
