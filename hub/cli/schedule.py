"""`hubbub schedule`."""

import typer

app = typer.Typer(help="Make and manage scheduled jobs.", no_args_is_help=True)
