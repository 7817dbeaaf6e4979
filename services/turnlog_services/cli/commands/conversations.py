"""Commands that talk to, find and stop conversations."""

import os
import sys
from typing import Annotated, Any

import typer

from turnlog_services.cli.connection import collect, with_client
from turnlog_services.cli.files import read_file
from turnlog_services.cli.options import Conversation, Json, Limit, State, Tenant, Tool
from turnlog_services.cli.output import one_line, print_json, print_table

app = typer.Typer()


@app.command()
def chat(
    message: Annotated[
        str | None, typer.Argument(help="Without it, standard input, or a prompt in a terminal.")
    ] = None,
    conversation: Annotated[
        str | None, typer.Option("--conversation", "-c", help="The one to start or continue.")
    ] = None,
    agent: Annotated[str | None, typer.Option(help="Needed if the app has several.")] = None,
    model: Annotated[str | None, typer.Option(help="One of the agent's models.")] = None,
    when_busy: Annotated[str, typer.Option(help="queue, interrupt or reject.")] = "queue",
    file: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Attach an image or a PDF.")
    ] = None,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Talk to an agent."""
    from turnlog.attachment import Attachment
    from turnlog_services.cli.chat import Chat, read_message

    files = [Attachment(read_file(path), os.path.basename(path)) for path in file or ()]
    talk = Chat(conversation, agent, model, when_busy, tenant, json, files)
    if message is None and sys.stdin.isatty():
        talk.interact()
    elif not talk.once(read_message() if message is None or message == "-" else message):
        raise typer.Exit(1)


@app.command("list")
def list_conversations(
    user: Annotated[str | None, typer.Option(help="Only this person's.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    status: Annotated[str | None, typer.Option(help="Such as waiting or failed.")] = None,
    tool: Tool = None,
    state: State = None,
    trace: Annotated[str | None, typer.Option(help="The one with a run of this trace id.")] = None,
    limit: Limit = None,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """List conversations, the most recently active first."""
    from turnlog.wire import Conversations

    # The server checks the values.
    wanted: dict[str, Any] = {
        "user": user,
        "agent": agent,
        "status": status,
        "tool": tool,
        "state": state,
        "trace": trace,
    }
    found = with_client(tenant, lambda client: collect(client.conversations(**wanted), limit))
    if json:
        print_json(Conversations(found, None))
        return
    rows = (
        (c.id, c.tenant, c.user, c.agent, c.status, c.updated_at, one_line(c.title or "", 50))
        for c in found
    )
    headings = ("id", "tenant", "user", "agent", "status", "updated", "first message")
    print_table(headings, rows, empty="No conversations.")


@app.command()
def cancel(
    conversation: Conversation,
    run: Annotated[int | None, typer.Option(help="By default, the active one.")] = None,
    json: Json = False,
    tenant: Tenant = None,
) -> None:
    """Stop a run."""
    stopped = with_client(tenant, lambda client: client.cancel(conversation, run))
    if json:
        print_json(stopped)
    elif stopped.run is None:
        print("No run is active.")
    elif stopped.status == "running":
        print(f"Run {stopped.run} is stopping: a tool is still running.")
    else:
        print(f"Run {stopped.run} is {stopped.status}.")


@app.command()
def retry(conversation: Conversation, json: Json = False, tenant: Tenant = None) -> None:
    """Go on from where the last run failed."""
    accepted = with_client(tenant, lambda client: client.retry(conversation))
    if json:
        print_json(accepted)
    else:
        print(f"Run {accepted.run} has started. To follow it: turnlog tail {conversation}")
