"""`hubbub import`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from hub.home import Home

app = typer.Typer()
app.add_typer(sources := typer.Typer(help="Move in from another program.", no_args_is_help=True), name="import")
_PERSON_HELP = "Whose memory a DeerFlow user's is: USER=CHANNEL:ID, or USER=terminal for your own. May be repeated."
_SHARE_HELP = "Give everyone this DeerFlow user's skills and agents. May be repeated."


@sources.command()
def deerflow(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="The one with its config.yaml.")],
    person: Annotated[list[str] | None, typer.Option(help=_PERSON_HELP, show_default=False)] = None,
    share: Annotated[list[str] | None, typer.Option(help=_SHARE_HELP, show_default=False)] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite what Hubbub has under the same names.")] = False,
) -> None:
    """Bring over settings, keys, skills, agents and memory, and list what has no place here."""
    import asyncio

    from hub.importing.deerflow import run
    from hub.terminal import OWNER
    from storage.accounts import TERMINAL

    people: dict[str, list[tuple[str, str]]] = {}
    for each in person or ():
        if not (parts := re.fullmatch(rf"([\w-]+)=(?:{TERMINAL}|([\w-]+):([^@\s]\S*))", each)):
            raise typer.BadParameter(f"{each} is not like default=telegram:12345", param_hint="--person")
        people.setdefault(parts[1], []).append((parts[2] or TERMINAL, parts[3] or OWNER))
    print(asyncio.run(run(Home(), folder, people, share or (), replace=replace)))
