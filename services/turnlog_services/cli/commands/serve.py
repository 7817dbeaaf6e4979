"""Commands that run services, and the tokens to reach them with."""

from pathlib import Path
from typing import Annotated

import typer

from turnlog.core.address import DEFAULT_TENANT
from turnlog_services.cli.environment import DEMO_FOLDER, DEV_FOLDER, environment
from turnlog_services.cli.options import DEFAULT_PORT

app = typer.Typer()

Target = Annotated[
    str, typer.Argument(metavar="APP", help="A Python file or module with top-level agents.")
]
Only = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="Some of: ingest, projector, dispatcher, approvals, gateway."),
]


@app.command()
def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit after the conversation.")] = False,
    folder: Annotated[Path, typer.Option("--dir", help="Where the data is kept.")] = DEMO_FOLDER,
    port: Annotated[int | None, typer.Option(help=f"{DEFAULT_PORT}, or a free one.")] = None,
) -> None:
    """Play a conversation with a scripted model, then stay up."""
    from turnlog_services.cli.demo import demo

    demo(folder, port, once=once)


@app.command()
def dev(
    target: Target,
    folder: Annotated[Path, typer.Option("--dir", help="Where the data is kept.")] = DEV_FOLDER,
    port: Annotated[int, typer.Option(help="0 picks a free one.")] = DEFAULT_PORT,
    only: Only = None,
) -> None:
    """Run an app on this machine, with its own NATS and Postgres."""
    from turnlog_services.cli import local

    local.dev(target, folder, port, only)


@app.command()
def serve(
    target: Target,
    port: Annotated[
        int | None,
        typer.Option(help=f"{DEFAULT_PORT} for the gateway. Without it, a port serves the probes."),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    only: Only = None,
) -> None:
    """Run an app on the servers that TURNLOG_* variables name."""
    from turnlog_services.cli import serving

    serving.serve(target, host, port, only)


@app.command()
def token(
    subject: Annotated[str, typer.Argument(help="Who it is for.")],
    tenant: Annotated[str, typer.Option(help="An operator's may be *.")] = DEFAULT_TENANT,
    role: Annotated[list[str] | None, typer.Option(help="May be repeated.")] = None,
    expires: Annotated[int, typer.Option(metavar="SECONDS", min=1, help="Its life.")] = 86400,
) -> None:
    """Print a bearer token."""
    from turnlog.settings import required
    from turnlog.tokens import mint_token

    secret = required("TURNLOG_SECRET", environment())
    print(mint_token(subject, tenant=tenant, roles=role or (), expires=expires, secret=secret))
