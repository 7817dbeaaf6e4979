"""An app's verdict on a call: whether it can run, with which arguments, and who must agree."""

import copy
import traceback
from hashlib import sha256
from typing import Any
from uuid import UUID

from msgspec.structs import replace

from turnlog.app.agent import Agent
from turnlog.app.app import App
from turnlog.app.context import CallContext
from turnlog.app.host import Host
from turnlog.app.tools import Tool, Unreachable, is_owner
from turnlog.core import jsontext, show
from turnlog.core.address import Address
from turnlog.core.calls import Proposal, Terms, parse_arguments
from turnlog.core.conversation import Conversation
from turnlog.core.events import CallFailed, CallProposed, Policy
from turnlog.core.items import Call, Run
from turnlog.core.request import last_request
from turnlog.errors import Conflict, Invalid, ToolError

MAX_ARGUMENT_SIZE = 16 << 20
_MAX_DETAIL = 16_000

Runnable = tuple[Tool, dict[str, Any]]


def detail_of(error: BaseException) -> str:
    """An exception as operators see it."""
    return jsontext.clean_text("".join(traceback.format_exception(error))[-_MAX_DETAIL:])


def failure(call: str, error: BaseException, unexpected: str) -> CallFailed:
    """Only a ToolError's message reaches the model and the user."""
    if isinstance(error, ToolError):
        return CallFailed(call, "tool_error", jsontext.clean_text(str(error)) or "The tool failed.")
    return CallFailed(call, "tool_error", unexpected, detail_of(error))


def unreachable(call: str, trouble: Unreachable) -> CallFailed:
    return CallFailed(call, "tool_error", str(trouble), trouble.detail)


def context_for(host: Host, address: Address, run: Run, call: Call) -> CallContext:
    # With the time, the key is new even if the conversation's id is used again on a new log.
    identity = f"{address.tenant}/{address.conversation}/{run.received_at}/{call.id}"
    return CallContext(
        id=call.id,
        conversation=address.conversation,
        # Copies, so that no tool can change what the fold holds.
        user=copy.deepcopy(run.user),
        idempotency_key=str(UUID(bytes=sha256(identity.encode()).digest()[:16], version=4)),
        attempt=call.attempt or 1,
        deps=host.deps(host.app.agents[run.agent]),
        approval=copy.deepcopy(show.card(call, "owner", private=False).approval),
    )


def check(
    tools: dict[str, Tool], call: str, name: str, args: dict[str, Any]
) -> Runnable | CallFailed:
    """Today's tool for a call and the repaired arguments, or why there is none."""
    tool = tools.get(name)
    if tool is None:
        known = ", ".join(tools) or "none"
        error = f"There is no tool named {name[:100]!r}. The tools are: {known}."
        return CallFailed(call, "unknown_tool", error)
    try:
        return tool, tool.signature.repair(args)
    except Invalid as error:
        return CallFailed(call, "invalid_arguments", jsontext.clean_text(str(error)))
    except Exception as error:
        return failure(call, error, "The arguments could not be checked.")


def repair_edit(app: App, c: Conversation, call: Call, args: dict[str, Any]) -> dict[str, Any]:
    agent = c.run_of(call).agent
    if tool := app.tool(agent, call.name):
        return tool.signature.repair(args)
    if app.server_of(agent, call.name):
        from turnlog.app.mcp.schema import as_offered

        # So that a decision needs no connection. The dispatcher checks today's schema again.
        if signature := as_offered(last_request(c.turns[: call.turn + 1]), call.name):
            return signature.repair(args)
    raise Conflict(f"The tool {call.name} is gone, so the edit cannot be checked.")


async def approval_terms(
    host: Host, address: Address, run: Run, call: Call, tool: Tool, args: dict[str, Any]
) -> Terms | CallFailed | None:
    approval = tool.options.approval
    if approval is None:
        return None
    try:
        agent = host.app.agents[run.agent]
        given = tool.signature.values(args), context_for(host, address, run, call)
        if not await host.evaluate(agent, approval.when, *given):
            return None
        owner = await host.evaluate(agent, approval.owner, *given)
        if owner is None:
            owner = f"user:{run.user.subject}"
        if not is_owner(owner):
            raise TypeError(f"An approval's owner must be a role or 'user:ID', not {owner!r}.")
        summary = await host.evaluate(agent, approval.summary, *given)
    except Exception as error:
        return failure(call.id, error, "The rule for this tool's approval failed.")
    summary = None if summary is None else jsontext.clean_text(str(summary))
    return Terms(owner, approval.expires_ms, summary, approval.allow_self)


def is_front_tool(agent: Agent, run: Run, name: str) -> bool:
    """The agent's own tool wins, so that no caller can stand in for it."""
    return any(tool.name == name for tool in run.tools) and not agent.has_name(name)


async def vet(
    host: Host, agent: Agent, address: Address, run: Run, call: Call, *, whole: bool
) -> Proposal:
    """`agent` is as it was equipped for the call's turn.

    `whole` says that the turn ended cleanly. Otherwise the app is not asked.
    """
    args: dict[str, Any] | None = None
    try:
        if len(text := call.read()) > MAX_ARGUMENT_SIZE:
            raise Invalid(
                f"The arguments are longer than the limit of {MAX_ARGUMENT_SIZE} characters."
            )
        args = parse_arguments(text, whole=whole)
        if whole and is_front_tool(agent, run, call.name):
            policy = Policy(runner=f"user:{run.user.subject}")
            return Proposal(CallProposed(call.id, call.name, call.provider_id, args, policy))
        checked = check(agent.tools, call.id, call.name, args) if whole else None
        if whole and (server := agent.server_of(call.name)) and server.name in agent.missing:
            checked = unreachable(call.id, agent.missing[server.name])
    except Invalid as error:
        checked = CallFailed(call.id, "invalid_arguments", str(error))
    if not isinstance(checked, tuple):
        return Proposal(CallProposed(call.id, call.name, call.provider_id, args), checked)
    tool, args = checked
    policy = tool.options.policy
    if external := tool.options.external:
        runner = external if isinstance(external, str) else f"user:{run.user.subject}"
        policy = replace(policy, runner=runner)
    proposed = CallProposed(call.id, call.name, call.provider_id, args, policy)
    return Proposal(proposed, await approval_terms(host, address, run, call, tool, args))


async def recheck(host: Host, address: Address, run: Run, call: Call) -> Runnable | CallFailed:
    """Whether today's tool can run a call that an earlier deploy may have queued."""
    try:
        tools = await host.tools_to_run(run.agent, call.name)
    except Unreachable as trouble:
        return unreachable(call.id, trouble)
    checked = check(tools, call.id, call.name, call.args or {})
    if not isinstance(checked, CallFailed) and checked[0].options.external:
        return CallFailed(call.id, "unknown_tool", "The tool now runs elsewhere. Call it again.")
    if isinstance(checked, CallFailed) or call.approval:
        return checked
    # A rule that let the call pass is evaluated only once. One that lets none pass is new.
    approval = checked[0].options.approval
    if call.policy and call.policy.gated and not (approval and approval.when is True):
        return checked
    terms = await approval_terms(host, address, run, call, *checked)
    if isinstance(terms, Terms):
        return CallFailed(
            call.id, "needs_approval", "The tool now needs an approval. Call it again."
        )
    return terms or checked
