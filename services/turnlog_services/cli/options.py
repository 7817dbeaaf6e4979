"""Arguments and options that several commands take."""

from typing import Annotated

import typer

DEFAULT_PORT = 8000

Conversation = Annotated[str, typer.Argument(help="The conversation's id.")]
CallId = Annotated[str, typer.Argument(help="The call's id, such as 1.1.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Tenant = Annotated[str | None, typer.Option(help="The tenant, for an operator of all tenants.")]
At = Annotated[int | None, typer.Option(metavar="SEQ", min=0, help="As of this record.")]
Comment = Annotated[str | None, typer.Option(help="Why, for the record.")]
Tool = Annotated[str | None, typer.Option(help="Only with a call of this tool.")]
State = Annotated[str | None, typer.Option(help="Only with a call in this state.")]
Limit = Annotated[int | None, typer.Option(min=1, help="At most this many.")]
