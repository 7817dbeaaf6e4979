"""Commands that print one conversation."""

from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.errors import TurnlogError
from turnlog_services.cli.connection import collect, with_client
from turnlog_services.cli.files import read_file
from turnlog_services.cli.options import At, Conversation, Json, Tenant
from turnlog_services.cli.output import one_line, print_json

if TYPE_CHECKING:
    from turnlog.client import Client
    from turnlog.core.view import View

app = typer.Typer()

Html = Annotated[bool, typer.Option("--html", help="Print one self-contained page.")]


def _print(view: "View", *, json: bool, html: bool) -> None:
    if json and html:
        raise TurnlogError("Give --json or --html, not both.")
    if json:
        print_json(view)
    elif html:
        from turnlog_services.console.standalone import page

        print(page(view))
    else:
        from turnlog_services.cli.transcript import print_view

        print_view(view)


@app.command()
def show(
    conversation: Conversation,
    at: At = None,
    json: Json = False,
    html: Html = False,
    tenant: Tenant = None,
) -> None:
    """Print a conversation."""
    _print(with_client(tenant, lambda c: c.view(conversation, at=at)), json=json, html=html)


@app.command()
def replay(
    file: Annotated[str, typer.Argument(help="An export or a provider's stream; - for stdin.")],
    at: At = None,
    json: Json = False,
    html: Html = False,
) -> None:
    """Fold a file with no server. Nothing runs."""
    from turnlog.replay import replay_file

    _print(replay_file(read_file(file), at=at), json=json, html=html)


@app.command()
def tail(
    conversation: Conversation,
    once: Annotated[bool, typer.Option("--once", help="Exit when the run ends or waits.")] = False,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Print a conversation and follow it."""
    from turnlog.core.view import View
    from turnlog_services.cli.transcript import Transcript

    async def follow(client: "Client") -> None:
        view = View(conversation)
        with Transcript() as transcript:
            async for update in client.advance(view) if once else client.updates(conversation):
                if json:
                    print_json(update)
                    continue
                if not once:
                    view.apply(update)
                transcript.update(view)

    with_client(tenant, follow)


@app.command()
def events(
    conversation: Conversation,
    after: Annotated[int, typer.Option(metavar="SEQ", min=0, help="After this record.")] = 0,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Print a conversation's facts and the provider's frames."""
    from turnlog.core.jsontext import dumps
    from turnlog.wire import Events

    async def print_lines(client: "Client") -> None:
        async for event in client.events(conversation, after=after):
            data = event.data.strip() if event.type == "frame" else dumps(event.data)
            place, time = f"{event.seq}.{event.offset}", f"{event.at.astimezone():%H:%M:%S.%f}"
            print(f"{place:<9} {time[:-3]} {event.writer:<10} {event.type:<18} {one_line(data)}")

    if json:
        found = with_client(
            tenant, lambda client: collect(client.events(conversation, after=after))
        )
        print_json(Events(found, None))
    else:
        with_client(tenant, print_lines)
