"""The command that erases a conversation."""

import typer

from turnlog_services.cli.connection import with_client
from turnlog_services.cli.options import Conversation, Json, Tenant
from turnlog_services.cli.output import print_json

app = typer.Typer()


@app.command()
def erase(conversation: Conversation, json: Json = False, tenant: Tenant = None) -> None:
    """Delete a conversation and its forks from every store, for good."""
    with_client(tenant, lambda client: client.erase(conversation))
    if json:
        print_json({"id": conversation, "erased": True})
    else:
        print(f"Erased {conversation}.")
