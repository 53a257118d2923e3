"""`hubbub backup`, `restore`, `db` and `person`."""

import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from hub.cli.session import call
from hub.home import Home, StartError

app = typer.Typer()
app.add_typer(db := typer.Typer(help="Move the database.", no_args_is_help=True), name="db")
app.add_typer(person := typer.Typer(help="Export or erase one person's data.", no_args_is_help=True), name="person")
Number = Annotated[int, typer.Argument(min=1, help="As `hubbub role` lists it.", show_default=False)]


@app.command()
def backup(to: Annotated[Path, typer.Argument(help="A new file, or a folder for it.")] = Path()) -> None:
    """Save the database, files, skills, settings and keys to one file. Hubbub may be running."""
    from hub.keeping.backups import back_up

    target = to / time.strftime("hubbub-%Y%m%d-%H%M%S.tar.gz") if to.is_dir() else to
    if not (target.suffix or target.exists()):  # surely meant as a folder
        raise StartError(f"there is no folder {target}: make it, or name a file such as {target.name}.tar.gz")
    for each in back_up(Home(), target):
        print(f"Left out {each}", file=sys.stderr)
    print(target)


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    replace: Annotated[bool, typer.Option("--replace", help="Set aside what the home folder holds now.")] = False,
    keep_config: Annotated[
        bool, typer.Option("--keep-config", help="Keep this home's config.yaml and .env, and so its database.url.")
    ] = False,
) -> None:
    """Bring a backup back. Hubbub must be stopped, and a PostgreSQL database empty."""
    from hub.keeping import backups

    aside = backups.restore(home := Home(), file, replace=replace, keep_config=keep_config)
    print(f"Restored to {home.root}." + (f" What it held before is in {aside.name}." if aside else ""))


@db.command()
def copy(
    url: Annotated[str, typer.Argument(help="postgresql://user@host/database. Set PGPASSWORD if needed.")],
) -> None:
    """Copy the SQLite database into an empty PostgreSQL one. Hubbub must be stopped."""
    from hub.keeping.backups import copy_database

    rows = copy_database(Home(), url)
    print(f"Copied {rows:,} rows. Now set database.url in config.yaml, and start Hubbub.")


@person.command()
def export(number: Number, file: Annotated[Path, typer.Argument(help="A new ZIP file.")]) -> None:
    """Save everything that Hubbub holds about one person."""
    with ExitStack() as undo:
        try:
            file.touch(mode=0o600, exist_ok=False)
        except OSError as error:
            raise StartError(f"{file} cannot be made: {error.strerror}") from None
        undo.callback(file.unlink)
        call("GET", f"/people/{number}/export", file)
        undo.pop_all()
    print(file)


@person.command()
def erase(number: Number, yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False) -> None:
    """Erase everything that Hubbub holds about one person. This cannot be undone."""
    if not yes:
        who = call("GET", f"/people/{number}")
        typer.confirm(f"Erase {who['name']!r}, with the accounts {who['accounts']}, for good?", abort=True)
    call("DELETE", f"/people/{number}")
    print(f"Person {number} is erased.")
