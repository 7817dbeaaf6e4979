"""Each module here has `app = typer.Typer()`, and is listed in `cli._COMMANDS`."""
