"""`hubbub memory`."""

import typer

app = typer.Typer(help="Import and export memory.", no_args_is_help=True)
