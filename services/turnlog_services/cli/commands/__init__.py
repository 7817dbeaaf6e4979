"""Each module here has `app = typer.Typer()`, and is found by itself."""
