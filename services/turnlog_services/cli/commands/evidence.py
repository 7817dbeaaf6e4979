"""Commands that say why an answer was wrong, and what tools, models and approvers have done."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from turnlog.errors import Invalid
from turnlog_services.cli.connection import with_client
from turnlog_services.cli.options import Conversation, Json, Tenant
from turnlog_services.cli.output import print_bytes, print_json, safe

if TYPE_CHECKING:
    from turnlog.client import AuditQuery, Client

app = typer.Typer()

_TIME = "An ISO 8601 date or time, in UTC unless it has an offset."
Since = Annotated[str | None, typer.Option(metavar="TIME", help=f"From then on. {_TIME}")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Before then.")]


def _time(option: str, text: str | None) -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text)
    except ValueError:
        raise Invalid(f"{option} takes a time such as 2026-02-14 or 2026-02-14T09:30Z.") from None


def _period(since: str | None, until: str | None) -> "AuditQuery":
    return {"since": _time("--since", since), "until": _time("--until", until)}


@app.command()
def explain(
    conversation: Conversation,
    call: Annotated[str | None, typer.Argument(help="A call's id, such as 1.1.")] = None,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Show what backs each answer, or why a call is in its state."""
    from turnlog_services.cli import reports

    if call is None:
        told = with_client(tenant, lambda c: c.explain(conversation))
        (print_json if json else reports.print_explanation)(told)
    else:
        steps = with_client(tenant, lambda c: c.explain_call(conversation, call))
        (print_json if json else reports.print_steps)(steps)


@app.command()
def request(
    conversation: Conversation,
    turn: Annotated[int, typer.Argument(min=0, help="The number of a model's turn.")],
    json: Annotated[bool, typer.Option("--json", help="The body is JSON either way.")] = False,
    tenant: Tenant = None,
) -> None:
    """Print a turn's request to the provider, exactly as it was sent."""
    print_bytes(with_client(tenant, lambda client: client.sent_request(conversation, turn)))


@app.command()
def diff(a: Conversation, b: Conversation, json: Json = False, tenant: Tenant = None) -> None:
    """Show how two conversations differ."""
    from turnlog_services.cli import reports

    found = with_client(tenant, lambda client: client.diff(a, b))
    (print_json if json else reports.print_diff)(found)


@app.command()
def stats(
    since: Since = None,
    until: Until = None,
    interval: Annotated[
        str | None, typer.Option(help="Of the series in --json: minute, hour, day, week or month.")
    ] = None,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Show figures for tools, models and opened cards."""
    from turnlog_services.cli import reports

    # The server checks the interval.
    query: dict[str, Any] = {"interval": interval, **_period(since, until)}
    found = with_client(tenant, lambda client: client.stats(**query))
    (print_json if json else reports.print_stats)(found)


@app.command()
def audit(
    since: Since = None,
    until: Until = None,
    tool: Annotated[str | None, typer.Option(help="Only calls of this tool.")] = None,
    person: Annotated[str | None, typer.Option(help="Only what they asked for or decided.")] = None,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Print every approval and what became of it, as CSV."""
    import codecs

    wanted: AuditQuery = {**_period(since, until), "tool": tool, "person": person}
    terminal, decode = sys.stdout.isatty(), codecs.getincrementaldecoder("utf-8")().decode

    async def copy(client: "Client") -> None:
        async for chunk in client.audit_file("json" if json else "csv", **wanted):
            sys.stdout.buffer.write(safe(decode(chunk)).encode() if terminal else chunk)

    with_client(tenant, copy)
