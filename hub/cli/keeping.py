"""`hubbub backup`, `restore`, `db` and `person`."""

import json
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hub.cli.errors import explained
from hub.home import Home, StartError

if TYPE_CHECKING:
    from aiohttp import ClientResponse

app = typer.Typer()
app.add_typer(db := typer.Typer(help="Move the database.", no_args_is_help=True), name="db")
app.add_typer(person := typer.Typer(help="Export or erase one person's data.", no_args_is_help=True), name="person")
Number = Annotated[int, typer.Argument(min=1, help="As `hubbub role` lists it.", show_default=False)]


def _home() -> Home:
    """PostgreSQL's driver reads PGPASSWORD and the like from the environment, so it must get those in .env too."""
    from hub.config.reading import environment

    home = Home()
    with suppress(StartError):  # a broken .env may be the reason for a restore
        os.environ.update({name: value for name, value in environment(home).items() if name.startswith("PG")})
    return home


@app.command()
def backup(to: Annotated[Path, typer.Argument(help="A new file, or a folder for it.")] = Path()) -> None:
    """Save the database, files, skills, settings and keys to one file. Hubbub may be running."""
    from hub.keeping.backups import back_up

    target = to / time.strftime("hubbub-%Y%m%d-%H%M%S.tar.gz") if to.is_dir() else to
    with explained():
        if not (target.suffix or target.exists()):  # surely meant as a folder
            raise StartError(f"there is no folder {target}: make it, or name a file such as {target.name}.tar.gz")
        for each in back_up(_home(), target):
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

    with explained():
        aside = backups.restore(home := _home(), file, replace=replace, keep_config=keep_config)
    print(f"Restored to {home.root}." + (f" What it held before is in {aside.name}." if aside else ""))


@db.command()
def copy(
    url: Annotated[str, typer.Argument(help="postgresql://user@host/database. Set PGPASSWORD if needed.")],
) -> None:
    """Copy the SQLite database into an empty PostgreSQL one. Hubbub must be stopped."""
    from hub.keeping.backups import copy_database

    with explained():
        rows = copy_database(_home(), url)
    print(f"Copied {rows:,} rows. Now set database.url in config.yaml, and start Hubbub.")


def _call(method: str, path: str, into: Path | None = None) -> bytes:
    """The service does the work; if none is running, one is started for the moment."""
    import asyncio

    from hub.client.connection import Connection, HubbubError

    async def read(response: "ClientResponse") -> AsyncIterator[bytes]:
        if into:
            with into.open("wb") as file:
                async for chunk in response.content.iter_any():
                    file.write(chunk)
        yield await response.content.read()

    async def call() -> bytes:
        service = Connection(None, None, None)
        try:
            return b"".join([each async for each in service.exchange(read, method, f"/people/{path}")])
        except HubbubError as error:
            raise StartError(str(error)) from None
        finally:
            await service.close()

    return asyncio.run(call())


@person.command()
def export(number: Number, file: Annotated[Path, typer.Argument(help="A new ZIP file.")]) -> None:
    """Save everything that Hubbub holds about one person."""
    with explained(), ExitStack() as undo:
        try:
            file.touch(mode=0o600, exist_ok=False)
        except OSError as error:
            raise StartError(f"{file} cannot be made: {error.strerror}") from None
        undo.callback(file.unlink)
        _call("GET", f"{number}/export", file)
        undo.pop_all()
    print(file)


@person.command()
def erase(number: Number, yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False) -> None:
    """Erase everything that Hubbub holds about one person. This cannot be undone."""
    with explained():
        if not yes:
            who = json.loads(_call("GET", str(number)))
            typer.confirm(f"Erase {who['name']!r}, with the accounts {who['accounts']}, for good?", abort=True)
        _call("DELETE", str(number))
    print(f"Person {number} is erased.")
