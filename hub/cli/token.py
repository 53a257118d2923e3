"""`hubbub token`."""

import typer

app = typer.Typer(help="Make, list and revoke API tokens.", no_args_is_help=True)
