"""Commands that work straight on NATS and Postgres, so that they need no service running."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.core.address import DEFAULT_TENANT, Address
from turnlog_services.cli.connection import run
from turnlog_services.cli.environment import environment
from turnlog_services.cli.options import Json
from turnlog_services.cli.output import note, one_line, print_json, print_table

if TYPE_CHECKING:
    from turnlog.log.log import Log
    from turnlog.repair.report import Progress, Report
    from turnlog.store.database import Database

app = typer.Typer()


@app.command()
def verify(json: Json = False) -> None:
    """Compare every row in Postgres with the log. Exits with 1 on a difference."""
    from turnlog.repair import commands

    async def work() -> "Report":
        async with _servers() as (log, database):
            with _bars() as progress:
                return await commands.verify(log, database, progress)

    report = run(work())
    if json:
        print_json(report)
    elif report.clean:
        print(f"Postgres equals the log. Conversations compared: {report.conversations}.")
    else:
        _print_findings(report)
        for partition in report.log_behind:
            print(f"Partition {partition} of the log is behind Postgres, and takes no work.")
        if report.unprojected:
            print(f"Records that no projector is turning into rows: {report.unprojected}.")
        if report.different_rows:
            print(f"Rows that differ: {report.different_rows}.")
        print("Run `turnlog rebuild`.")
    raise typer.Exit(0 if report.clean else 1)


@app.command()
def rebuild(
    conversation: Annotated[str | None, typer.Argument(help="Only this conversation.")] = None,
    tenant: Annotated[str, typer.Option(help="That conversation's tenant.")] = DEFAULT_TENANT,
    json: Json = False,
) -> None:
    """Make the rows in Postgres equal to the log. The services can keep running."""
    from turnlog.repair import commands

    only = None if conversation is None else Address(tenant, conversation)

    async def work() -> "Report":
        async with _servers() as (log, database):
            with _bars() as progress:
                return await commands.rebuild(log, database, only, progress)

    report = run(work())
    if json:
        return print_json(report)
    _print_findings(report)
    for partition in report.log_behind:
        print(f"Partition {partition} of the log was behind Postgres, and takes work again.")
    if report.forgotten:
        print(f"Calls that the log had lost: {len(report.forgotten)}.", end=" ")
        print("See `turnlog calls --unresolved`.")
    print(f"Rows mended: {report.different_rows}. Records projected: {report.projected}.")
    return None


def _print_findings(report: "Report") -> None:
    if report.differences:
        headings = ("tenant", "conversation", "table", "row", "problem")
        rows = ([getattr(each, name) or None for name in headings] for each in report.differences)
        print_table(headings, rows, empty="")
    if unlisted := report.different_rows - len(report.differences):
        note(f"{unlisted} more are not listed.")
    for each in report.set_aside:
        print(one_line(f"{each.conversation} in {each.tenant} is set aside: {each.why}"))


@contextlib.asynccontextmanager
async def _servers() -> AsyncIterator[tuple["Log", "Database"]]:
    from turnlog.log.log import Log
    from turnlog.nats_options import NatsOptions
    from turnlog.settings import required
    from turnlog.store.database import Database
    from turnlog_services.logs import configure_logs

    configure_logs(json=False)
    settings = environment()
    nats, postgres = (required(f"TURNLOG_{name}_URL", settings) for name in ("NATS", "DATABASE"))
    options = NatsOptions.from_env(settings)
    async with Log.open(nats, options) as log, Database.open(postgres) as database:
        yield log, database


@contextlib.contextmanager
def _bars() -> Iterator["Progress"]:
    """On stderr, and only if that is a terminal."""
    from rich import console, progress

    stderr = console.Console(stderr=True)
    with progress.Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as bars:
        tasks: dict[str, progress.TaskID] = {}

        def advance(step: str, done: int, total: int) -> None:
            if step not in tasks:
                tasks[step] = bars.add_task(step)
            bars.update(tasks[step], completed=done, total=total)

        yield advance
