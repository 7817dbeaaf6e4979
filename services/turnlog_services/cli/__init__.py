"""The `turnlog` command.

Every module in `commands` has an `app` whose commands are added here. All of them are imported
for `--help`, so they import what they work with inside their functions.
"""

import io
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from turnlog.errors import TurnlogError
from turnlog_services.cli.output import note

# The help lists commands in the order in which a new user needs them.
_COMMANDS = (
    "serve",
    "conversations",
    "read",
    "calls",
    "evidence",
    "copies",
    "erase",
    "doctor",
    "repair",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"turnlog {version('turnlog')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """An event-sourced backend for AI conversations with tool calls."""


def application() -> typer.Typer:
    # Rich's help takes longer to import than all the rest.
    root = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in _COMMANDS:
        root.add_typer(import_module(f"{__name__}.commands.{name}").app)
    return root


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        try:
            application()(prog_name="turnlog")
        finally:
            sys.stdout.flush()
    except TurnlogError as error:
        note(f"Error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        # Or Python would flush again on its way out, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
