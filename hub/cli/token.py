"""`hubbub token`."""

from typing import Annotated

import typer

from hub.cli.chat import CONTROL, send_command
from hub.cli.session import call

app = typer.Typer(help="Make, list and revoke API tokens.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="What it is for.")] = "command line",
    days: Annotated[int | None, typer.Option(help="Until it expires. Without it, never.")] = None,
) -> None:
    """Print a new token, which has the owner's rights."""
    print(call("POST", "/tokens", json={"name": name, "days": days})["token"])


@app.command("list")
def list_() -> None:
    """List everyone's tokens."""
    from rich import get_console
    from rich.table import Table
    from rich.text import Text

    table = Table("Number", "Name", "Person", "Created", "Last used", "Expires", box=None)
    query: dict[str, object] | None = {"limit": 200}
    while query:
        page = call("GET", "/tokens", params=query)
        for token in page["items"]:
            dates = [(token[key] or "never")[:10] for key in ("created_at", "used_at", "expires_at")]
            table.add_row(str(token["id"]), Text(token["name"]), Text(CONTROL.sub("", token["person"])), *dates)
        query = page["next"] and query | {"cursor": page["next"]}
    get_console().print(table if table.rows else "There are no tokens. `hubbub token create` makes one.")


@app.command()
def revoke(number: int) -> None:
    """End the token with this number."""
    call("DELETE", f"/tokens/{number}")
    print(f"Token {number} is revoked.")


@app.command()
def link() -> None:
    """Print a link that signs the owner in to the console once, as after a forgotten password."""
    send_command("/login")
