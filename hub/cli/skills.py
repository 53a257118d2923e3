"""`hubbub skills`."""

import typer

app = typer.Typer(help="List, install and review skills.", no_args_is_help=True)
