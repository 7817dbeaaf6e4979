"""Commands that say why an answer was wrong, and what tools, models and approvers have done."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from turnlog.errors import Invalid
from turnlog_services.cli.connection import with_client
from turnlog_services.cli.options import Conversation, Json, Tenant
from turnlog_services.cli.output import print_json, safe

if TYPE_CHECKING:
    from turnlog.client import Client

app = typer.Typer()

_TIME = "An ISO 8601 date or time, in UTC unless it has an offset."
Since = Annotated[str | None, typer.Option(metavar="TIME", help=f"From then on. {_TIME}")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Before then.")]


def _id(conversation: str) -> str:
    from turnlog.core.address import check_id

    return check_id("conversation id", conversation)


def _time(option: str, text: str | None) -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text)
    except ValueError:
        raise Invalid(f"{option} takes a time such as 2026-02-14 or 2026-02-14T09:30Z.") from None


def _copy(tenant: str | None, path: str, **query: Any) -> None:
    """Pass the answer on as it comes. Only a terminal gets anything but its exact bytes."""
    import codecs

    async def copy(client: "Client") -> None:
        decode = codecs.getincrementaldecoder("utf-8")().decode
        async with client.open("GET", path, **query) as response:
            async for chunk in response.content.iter_any():
                sys.stdout.buffer.write(safe(decode(chunk)).encode() if terminal else chunk)

    terminal = sys.stdout.isatty()
    with_client(tenant, copy)
    if terminal:
        print()


@app.command()
def explain(
    conversation: Conversation,
    call: Annotated[str | None, typer.Argument(help="A call's id, such as 1.1.")] = None,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Show what backs each answer, or why a call is in its state."""
    from turnlog.evidence.explanation import Explanation
    from turnlog.evidence.steps import CallExplanation
    from turnlog_services.cli import reports

    path = f"/v1/conversations/{_id(conversation)}"
    if call is None:
        told = with_client(tenant, lambda c: c.request("GET", f"{path}/explanation", Explanation))
        (print_json if json else reports.print_explanation)(told)
    else:
        path += f"/calls/{quote(call, safe='')}/explanation"
        steps = with_client(tenant, lambda c: c.request("GET", path, CallExplanation))
        (print_json if json else reports.print_steps)(steps)


@app.command()
def request(
    conversation: Conversation,
    turn: Annotated[int, typer.Argument(min=0, help="The number of a model's turn.")],
    json: Annotated[bool, typer.Option("--json", help="The body is JSON either way.")] = False,
    tenant: Tenant = None,
) -> None:
    """Print a turn's request to the provider, exactly as it was sent."""
    _copy(tenant, f"/v1/conversations/{_id(conversation)}/turns/{turn}/request")


@app.command()
def diff(a: Conversation, b: Conversation, json: Json = False, tenant: Tenant = None) -> None:
    """Show how two conversations differ."""
    from turnlog.evidence.diff import Diff
    from turnlog_services.cli import reports

    path = f"/v1/conversations/{_id(a)}/diff/{_id(b)}"
    found = with_client(tenant, lambda client: client.request("GET", path, Diff))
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
    """Show figures for each tool and model, and how often cards are opened."""
    from turnlog.evidence.statistics import Stats
    from turnlog_services.cli import reports

    query = {"since": _time("--since", since), "until": _time("--until", until)}
    found = with_client(
        tenant, lambda client: client.request("GET", "/v1/stats", Stats, interval=interval, **query)
    )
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
    period = {"since": _time("--since", since), "until": _time("--until", until)}
    format = "json" if json else "csv"
    _copy(tenant, "/v1/audit", tool=tool, person=person, format=format, **period)
