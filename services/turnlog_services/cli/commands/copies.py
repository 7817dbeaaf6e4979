"""Commands that copy a conversation: to try again, to a file, and from one."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from turnlog.errors import Invalid
from turnlog_services.cli.connection import with_client
from turnlog_services.cli.files import read_file
from turnlog_services.cli.options import Conversation, Json, Tenant
from turnlog_services.cli.output import note, print_bytes, print_json

if TYPE_CHECKING:
    from turnlog.client import Client

app = typer.Typer()

As = Annotated[str | None, typer.Option("--as", metavar="ID", help="The copy's id.")]


def _result(text: str) -> tuple[str, Any]:
    from turnlog.core.jsontext import loads

    call, _, value = text.partition("=")
    try:
        return call, loads(value)
    except ValueError as error:
        example = """1.1='{"status": "due"}', or 1.1='"a text"'"""
        raise Invalid(f"--result takes CALL=JSON, such as {example}: {error}") from None


@app.command()
def fork(
    conversation: Conversation,
    turn: Annotated[int, typer.Option(min=0, help="The turn to try again from.")],
    id: As = None,
    model: Annotated[str | None, typer.Option(help="Another model.")] = None,
    instructions: Annotated[str | None, typer.Option(help="In place of the agent's.")] = None,
    result: Annotated[
        list[str] | None, typer.Option(metavar="CALL=JSON", help="Change a call's result.")
    ] = None,
    live: Annotated[bool, typer.Option("--live", help="Let tools have real effects.")] = False,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Try again from a turn, in a sandbox."""
    from turnlog.core.view import View
    from turnlog_services.cli.transcript import Transcript

    results = dict(map(_result, result or ()))

    async def follow(client: "Client") -> None:
        made = await client.fork(
            conversation,
            turn,
            id=id,
            model=model,
            instructions=instructions,
            results=results,
            live=live,
        )
        note(f"The fork is {made.id}. To compare: turnlog diff {conversation} {made.id}")
        view = View(made.id)
        if json:
            print_json(await client.wait(made.id, view=view))
            return
        with Transcript() as transcript:
            async for _ in client.advance(view):
                transcript.update(view)

    with_client(tenant, follow)


@app.command()
def export(
    conversation: Conversation,
    json: Annotated[bool, typer.Option("--json", help="It is JSON Lines either way.")] = False,
    tenant: Tenant = None,
) -> None:
    """Print a conversation's records as JSON Lines."""
    print_bytes(with_client(tenant, lambda client: client.export(conversation)))


@app.command("import")
def import_file(
    file: Annotated[str, typer.Argument(help="A file, or - for standard input.")],
    id: As = None,
    format: Annotated[
        Literal["anthropic", "openai-chat"] | None,
        typer.Option("--from", help="The file is a history of messages in this format."),
    ] = None,
    user: Annotated[
        str | None, typer.Option(help="With --from: whose it is. The default is you.")
    ] = None,
    agent: Annotated[
        str | None, typer.Option(help="With --from: its agent. The default is the app's first.")
    ] = None,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Load an export or a history of messages. Nothing runs, and nothing is announced."""
    data = read_file(file)
    made = with_client(
        tenant,
        lambda client: client.import_file(data, id=id, format=format, user=user, agent=agent),
    )
    if json:
        print_json(made)
    else:
        print(f"Imported {made.id}." if made.created else f"{made.id} is there already.")
