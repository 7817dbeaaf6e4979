"""Checking an installation."""

from typing import Annotated

import typer

from turnlog_services.cli.connection import run
from turnlog_services.cli.environment import environment
from turnlog_services.cli.options import Json
from turnlog_services.cli.output import one_line, print_json

app = typer.Typer()


@app.command()
def doctor(
    target: Annotated[
        str | None, typer.Argument(metavar="[APP]", help="Check the keys of this app's models.")
    ] = None,
    json: Json = False,
) -> None:
    """Check the servers, their settings, lag and keys. Exits with 1 on a fault."""
    from turnlog_services.doctor.examination import Examination
    from turnlog_services.logs import configure_logs

    configure_logs(json=False)
    findings = run(Examination().run(environment(), target))
    healthy = all(each.level != "fault" for each in findings)
    if json:
        print_json({"healthy": healthy, "findings": findings})
    else:
        for each in findings:
            print(f"{each.level:<8} {each.check:<11} {one_line(each.message)}")
            if each.fix:
                print(f"{'':<20} Fix: {one_line(each.fix)}")
    raise typer.Exit(0 if healthy else 1)
