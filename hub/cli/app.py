"""The verbs. Each imports what it needs when it runs, so that `--help` and the clients start at once."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from hub.cli import importing, keeping, memory, schedule, skills, support, token, tui
from hub.cli.chat import converse, once, send_command
from hub.home import Home, StartError

app = typer.Typer(
    help="One AI agent in every chat your team uses. Everything is kept in $HUBBUB_HOME (~/.hubbub).",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # importing Rich would double the time that --help takes
    context_settings={"terminal_width": 100},
    pretty_exceptions_enable=False,  # they can print local variables, and so keys
)
app.add_typer(skills.app, name="skills")
app.add_typer(memory.app, name="memory")
app.add_typer(schedule.app, name="schedule")
app.add_typer(token.app, name="token")
for verbs in (keeping, support, importing):
    app.add_typer(verbs.app)
Words = Annotated[list[str] | None, typer.Argument(show_default=False)]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except StartError as error:
        print(f"hubbub: {error}", file=sys.stderr)
        raise typer.Exit(1) from None


@app.callback()
def _around_every_verb(context: typer.Context) -> None:
    context.with_resource(_explained())
    # `sudo -u` keeps the caller's folder, which the local socket must be able to leave and come back to.
    try:
        os.chdir(Path.cwd())
    except OSError as error:
        raise StartError(f"the current folder cannot be entered ({error.strerror}): run it from another") from None


@app.command()
def serve(
    only: Annotated[
        Literal["channels", "turns"] | None, typer.Option(help="In a cluster: only hold channels, or only run turns.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="In place of server.port.")] = None,
) -> None:
    """Run the service in the foreground."""
    from hub.cli.serve import run

    run(Home(), only, port)


@app.command()
def setup() -> None:
    """Connect a model and your chats, checking each key as you go."""
    from hub.cli.setup import run

    run(Home())


@app.command()
def doctor() -> None:
    """Check the installation, and say how to fix what is wrong."""
    from hub.cli.doctor import run

    raise typer.Exit(run(Home()))


@app.command()
def chat(
    message: Words = None,
    print_: Annotated[bool, typer.Option("--print", "-p", help="Print one answer and exit.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print one answer as JSON and exit.")] = False,
    name: Annotated[str, typer.Option("--chat", help="Continue the conversation with this name.")] = "",
) -> None:
    """Talk to the agent. With --print or --json, the message may also come from standard input."""
    text = " ".join(message or ())
    if print_ or json:
        raise typer.Exit(once(Home(), text or sys.stdin.read(), name, as_json=json))
    converse(Home(), text, name or "main")


app.command()(tui.tui)


@app.command()
def pair(words: Words = None) -> None:
    """List pairing requests, or answer one: CODE, CODE admin, or deny CODE."""
    send_command("/pair", words)


@app.command()
def unpair(number: Words = None) -> None:
    """List paired people, or take one's access away."""
    send_command("/unpair", number)


@app.command()
def role(words: Words = None) -> None:
    """List people, or set someone's role: NUMBER admin, member or guest."""
    send_command("/role", words)


@app.command()
def workspace(words: Words = None) -> None:
    """List further Slack workspaces, or change them: add, invite, or remove NAME."""
    if words and words[0].lower() == "add":
        from hub.cli.workspace import sealed_tokens

        words = ["add", sealed_tokens(Home())]
    send_command("/workspace", words)


@app.command()
def trace(reference: str) -> None:
    """Show what happened to the message with this reference."""
    send_command("/trace", [reference])
