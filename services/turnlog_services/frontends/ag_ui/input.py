"""From a `RunAgentInput` to commands."""

from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Struct

from turnlog import wire
from turnlog.core.conversation import Conversation
from turnlog.core.events import User
from turnlog.core.runs import message_of
from turnlog.errors import Invalid, NotFound
from turnlog_services.frontends import posted
from turnlog_services.frontends.ag_ui.messages import clip
from turnlog_services.frontends.posted import Content, Message, Plan, Tool, read


class ResumeEntry(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunAgentInput(Struct, rename="camel"):
    """Other fields, such as `state` and `context`, are ignored."""

    thread_id: str
    run_id: Annotated[str, Meta(max_length=1000)]
    messages: list[Message]
    tools: list[Tool] | None = None
    resume: list[ResumeEntry] | None = None
    forwarded_props: Any = None


class _Props(Struct):
    regenerate: bool = False
    replaces: str | None = None


class _Verdict(Struct, rename="camel"):
    approved: bool
    edited_args: dict[str, Any] | None = None
    comment: wire.Comment | None = None


class _Source(Struct):
    type: Literal["data", "url"]
    value: str


class _Part(Struct):
    type: str
    text: str = ""
    source: _Source | None = None
    metadata: Any = None


def plan(c: Conversation, user: User, input: RunAgentInput) -> Plan:
    plan, tasks = Plan(), posted.tasks(c, user)
    for entry in input.resume or ():
        if tasks.get(entry.interrupt_id) == "decide":
            plan.decisions[entry.interrupt_id] = _decision(entry)
    for message in input.messages if "run" in tasks.values() else ():
        if message.role == "tool" and tasks.get(id := message.tool_call_id or "") == "run":
            plan.results.setdefault(id, _result(message))
    given = input.forwarded_props
    props = read(given if isinstance(given, dict) else {}, _Props, "`forwardedProps`")
    if props.regenerate:
        plan.regenerates = _run_of(c, posted.last_of(input.messages, "user").id)
    elif input.messages and (last := input.messages[-1]).role == "user":
        content, known = _content(last), posted.run_of_message(c, last.id)
        if props.replaces is not None:
            plan.message, plan.replaces = (last.id, content), _run_of(c, props.replaces)
        elif known is None:
            plan.message = last.id, content
        elif content.text not in (text := message_of(c, known)[0], clip(text)):
            plan.message, plan.replaces = (last.id, content), known.run
    return plan


def _run_of(c: Conversation, id: str) -> int:
    if run := posted.run_of_message(c, id):
        return run.run
    raise NotFound(f"The conversation has no message {id[:256]!r}.")


def _decision(entry: ResumeEntry) -> wire.DecisionBody:
    if entry.status == "cancelled":
        return wire.DecisionBody("reject")
    verdict = read(entry.payload, _Verdict, f"The payload for {entry.interrupt_id}")
    if not verdict.approved:
        return wire.DecisionBody("reject", comment=verdict.comment)
    args = verdict.edited_args
    return wire.DecisionBody("approve" if args is None else "edit", args, verdict.comment)


def _result(message: Message) -> wire.ResultBody:
    if message.error:
        return wire.ResultBody(error=message.error)
    content = _content(message)
    uploads = [file for file in content.files if isinstance(file, wire.Upload)]
    if len(uploads) < len(content.files):
        raise Invalid("Send a result's files as base64.")
    return wire.ResultBody(content.text, files=read(uploads, cast(Any, wire.Uploads), "A result"))


def _content(message: Message) -> Content:
    content: str | list[_Part] = read(message.content, cast(Any, str | list[_Part]), "A message")
    if isinstance(content, str):
        return Content(content)
    text = "\n".join(part.text for part in content if part.type == "text")
    return Content(text, [_file(part) for part in content if part.type != "text"])


def _file(part: _Part) -> wire.Upload | str:
    if part.source is None:
        raise Invalid(f"A part of the type {part.type[:40]!r} needs a `source`.")
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    load = posted.upload if part.source.type == "data" else posted.file_at
    return load(part.source.value, name if isinstance(name, str) else None)
