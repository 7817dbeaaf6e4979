"""From a chat request to commands, and to what the client already has of the answer."""

import re
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from turnlog import wire
from turnlog.core.conversation import Conversation
from turnlog.core.events import Decision, User
from turnlog.core.runs import message_of
from turnlog_services.frontends import posted
from turnlog_services.frontends.posted import Content, Message, Plan, Tool, read

_ANSWER = re.compile(r"turnlog-run-([0-9]{1,9})")


class ChatRequest(Struct, rename="camel"):
    """`tools`, a list or a map by name, are run by the page. Other fields are ignored."""

    id: str
    messages: list[Message]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    tools: list[Tool] | dict[str, Tool] = []

    @property
    def offered(self) -> list[Tool]:
        if isinstance(self.tools, list):
            return self.tools
        return [replace(tool, name=name) for name, tool in self.tools.items()]

    @property
    def subject(self) -> Message | None:
        """The user's message that is to be answered, or the assistant's that is to go on."""
        if self.trigger == "regenerate-message":
            return posted.last_of(self.messages, "user")
        named = (each for each in reversed(self.messages) if each.id == self.message_id)
        last = self.messages[-1] if self.messages else None
        if self.message_id is not None and (found := next(named, None)):
            return found if found.role == "assistant" else last
        return last


class _Approval(Struct):
    approved: bool | None = None
    reason: wire.Comment | None = None


class UiPart(Struct, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    input: Any = None
    output: Any = None
    error_text: str | None = None
    approval: _Approval | None = None
    provider_metadata: dict[str, dict[str, Any]] = {}

    @property
    def block(self) -> str:
        return self.tool_call_id or str(self.provider_metadata.get("turnlog", {}).get("block"))


def answer_id(run: int) -> str:
    return f"turnlog-run-{run}"


def parts_of(message: Message) -> list[UiPart]:
    return read(message.parts, list[UiPart], "A message")


def plan(c: Conversation, user: User, request: ChatRequest) -> Plan:
    plan, subject = Plan(), request.subject
    if tasks := posted.tasks(c, user):
        answers = (each for each in reversed(request.messages) if each.role == "assistant")
        own = answer_id(c.turns[-1].run)
        # A page that keeps its own history may have given the message another id.
        holder = next((each for each in answers if each.id == own or each is subject), None)
        for part in parts_of(holder) if holder else ():
            _answer(plan, part, tasks.get(part.tool_call_id or ""))
    if subject is None or subject.role != "user":
        return plan
    known = posted.run_of_message(c, subject.id)
    if known and request.trigger == "regenerate-message":
        plan.regenerates = known.run
        return plan
    parts = parts_of(subject)
    text = "\n".join(part.text for part in parts if part.type == "text")
    edits = known and request.message_id == subject.id
    if edits or known is None or text != message_of(c, known)[0]:
        files = [posted.file_at(part.url, part.filename) for part in parts if part.type == "file"]
        plan.message = subject.id, Content(text, files)
        plan.replaces = known.run if known and edits else None
    return plan


def _answer(plan: Plan, part: UiPart, task: posted.Task | None) -> None:
    id, approval = part.block, part.approval or _Approval()
    if task == "run" and part.state == "output-available":
        plan.results[id] = wire.ResultBody(part.output)
    elif task == "run" and part.state == "output-error":
        plan.results[id] = wire.ResultBody(error=part.error_text or "The tool failed.")
    elif task == "decide" and part.state == "approval-responded" and approval.approved is not None:
        decision: Decision = "approve" if approval.approved else "reject"
        plan.decisions[id] = wire.DecisionBody(decision, comment=approval.reason)


def followed(c: Conversation, subject: Message | None) -> tuple[int, list[UiPart]]:
    """For a request that starts no run: the one that it is about, and the parts that it has."""
    if subject and subject.role == "assistant":
        named = _ANSWER.fullmatch(subject.id)
        ours = named and int(named[1]) < len(c.runs)
        run = int(named[1]) if named and ours else c.turns[-1].run if c.turns else 0
        return run, parts_of(subject)
    if subject and (asked := posted.run_of_message(c, subject.id)):
        answers = {asked.run}
        for later in c.runs[asked.run :]:
            if later.retry_of in answers:
                answers.add(later.run)
        return max(answers), []
    return posted.latest(c), []
