"""`hubbub memory`. The service does the reading and writing, as it alone may change the database."""

import json
from pathlib import Path
from typing import Annotated

import typer

from hub.home import Home, StartError

app = typer.Typer(help="Import and export memory.", no_args_is_help=True)
MOST_BYTES = 20 << 20
MOST_SENT = 8_000_000  # the local socket takes little more in one message
_WHOSE_HELP = "workspace, workspace:NAME, or CHANNEL:ID for a person or a group. Without it, your own at this terminal."
Whose = Annotated[str, typer.Option("--for", help=_WHOSE_HELP, show_default=False)]
Agent = Annotated[str, typer.Option(help="An agent with its own memory.", show_default=False)]


def _ask(**order: object) -> str:
    from hub.cli.session import open_session

    if (size := len(json.dumps(command := f"/memory transfer {json.dumps(order, ensure_ascii=False)}"))) > MOST_SENT:
        raise StartError(f"that is too much text for one import: split the file into {size // MOST_SENT + 1} parts")
    with open_session(Home(), "admin") as session:
        sent = session.send(command)
        replies = [event for event in session.events(sent) if event["type"] == "text" and event["reply_to"] == sent]
    if replies[-1]["ending"] != "answer":
        raise StartError(replies[-1]["text"])
    return replies[-1]["text"]


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)], whose: Whose = "", agent: Agent = ""
) -> None:
    """Add the facts in a Markdown, text or JSON file: all of them, or none."""
    from agent.memory import formats

    if file.stat().st_size > MOST_BYTES:
        raise StartError(f"{file} is over {MOST_BYTES >> 20} MB. Nothing was imported.")
    try:
        items = formats.read(file.read_bytes(), is_json=file.suffix.lower() in (".json", ".jsonl", ".ndjson"))
    except formats.BadFile as error:
        raise StartError(f"{file}, {error}. Nothing was imported.") from None
    print(_ask(whose=whose, agent=agent, items=items))


@app.command()
def export(
    as_json: Annotated[bool, typer.Option("--json", help="JSON, with dates and sources.")] = False,
    whose: Whose = "",
    agent: Agent = "",
) -> None:
    """Print the facts as a Markdown list."""
    block = _ask(whose=whose, agent=agent, form="json" if as_json else "markdown")
    typer.echo(block.removeprefix("```\n").removesuffix("```").encode(), nl=False)  # UTF-8, whatever the locale
