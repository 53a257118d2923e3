"""How a verb fails."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from hub.home import StartError


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except StartError as error:
        print(f"hubbub: {error}", file=sys.stderr)
        raise typer.Exit(1) from None
