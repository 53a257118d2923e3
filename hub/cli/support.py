"""`hubbub support-bundle`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from hub.home import Home, StartError

app = typer.Typer()


@app.command("support-bundle")
def support_bundle(file: Annotated[Path | None, typer.Argument(help="A new JSON file.")] = None) -> None:
    """Write a file to attach to a bug report. It holds no secrets, messages or files."""
    from hub.watching.bundle import describe

    file, text = file or Path(time.strftime("hubbub-support-%Y%m%d-%H%M%S.json")), describe(Home())
    try:
        with file.open("x", encoding="utf-8") as opened:
            opened.write(text)
    except OSError as error:
        raise StartError(f"{file} cannot be written: {error.strerror}") from None
    print(file)
