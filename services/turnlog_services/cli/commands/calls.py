"""Commands that find calls, decide them, and record what became of them."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from turnlog.errors import Invalid
from turnlog_services.cli.connection import collect, with_client
from turnlog_services.cli.options import (
    CallId,
    Comment,
    Conversation,
    Json,
    Limit,
    State,
    Tenant,
    Tool,
)
from turnlog_services.cli.output import print_json, print_table

if TYPE_CHECKING:
    from turnlog.core.view import Call

app = typer.Typer()


def _print_call(call: "Call", json: bool) -> None:
    from turnlog_services.cli.cards import card

    if json:
        print_json(call)
    else:
        print(card(call))


@app.command()
def approvals(json: Json = False, tenant: Tenant = None) -> None:
    """List the calls that wait for your decision, oldest first."""
    from turnlog.core.jsontext import dumps
    from turnlog.wire import Approvals

    found = with_client(tenant, lambda client: collect(client.approvals()))
    if json:
        print_json(Approvals(found, None))
        return
    rows = (
        (c.conversation, c.id, c.tenant, c.user, a.owner, a.expires_at, c.name, dumps(c.args))
        for c in found
        if (a := c.approval)
    )
    headings = ("conversation", "call", "tenant", "user", "owner", "expires", "tool", "arguments")
    print_table(headings, rows, empty="Nothing waits for you.")


def _parse_edit(text: str) -> dict[str, Any]:
    from turnlog.core.jsontext import loads

    try:
        args = loads(text)
    except ValueError as error:
        raise Invalid(f"--args is not valid JSON: {error}") from None
    if not isinstance(args, dict):
        raise Invalid("--args must be a JSON object.")
    return args


@app.command()
def approve(
    conversation: Conversation,
    call: CallId,
    args: Annotated[
        str | None, typer.Option(metavar="JSON", help="Run with these in place of the model's.")
    ] = None,
    comment: Comment = None,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Let a waiting call run."""
    edit = None if args is None else _parse_edit(args)
    card = with_client(tenant, lambda c: c.approve(conversation, call, args=edit, comment=comment))
    _print_call(card, json)


@app.command()
def reject(
    conversation: Conversation,
    call: CallId,
    comment: Comment = None,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Refuse a waiting call."""
    _print_call(with_client(tenant, lambda c: c.reject(conversation, call, comment=comment)), json)


@app.command()
def calls(
    unresolved: Annotated[
        bool, typer.Option("--unresolved", help="Only those that may have run.")
    ] = False,
    conversation: Annotated[
        str | None, typer.Option("--conversation", "-c", help="Only this one's.")
    ] = None,
    tool: Tool = None,
    state: State = None,
    limit: Limit = None,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """List calls, oldest first."""
    from turnlog.wire import Calls
    from turnlog_services.cli import cards

    # The server checks the values.
    wanted: dict[str, Any] = {"conversation": conversation, "tool": tool, "state": state}
    found = with_client(tenant, lambda c: collect(c.calls(unresolved=unresolved, **wanted), limit))
    if json:
        print_json(Calls(found, None))
        return
    rows = (
        (c.conversation, c.id, c.tenant, c.history[0].at, c.name, _state(c), cards.arguments(c))
        for c in found
    )
    headings = ("conversation", "call", "tenant", "announced", "tool", "state", "arguments")
    print_table(headings, rows, empty="No calls.")


def _state(call: "Call") -> str:
    from turnlog_services.cli.cards import state

    return state(call) + (", may have run" if call.in_doubt else "")


@app.command()
def resolve(
    conversation: Conversation,
    call: CallId,
    ran: Annotated[bool, typer.Option("--ran", help="It took effect.")] = False,
    not_run: Annotated[bool, typer.Option("--not-run", help="It did not.")] = False,
    comment: Comment = None,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Record what became of a call that may have run."""
    if ran == not_run:
        raise Invalid("Give either --ran or --not-run.")
    card = with_client(tenant, lambda c: c.resolve(conversation, call, ran=ran, comment=comment))
    _print_call(card, json)
