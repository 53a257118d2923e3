"""`hubbub chat`."""

import json
import re
import secrets
import sys
from typing import TYPE_CHECKING

import typer

from hub.cli.session import Event, open_session
from hub.home import Home, StartError

if TYPE_CHECKING:
    from collections.abc import Iterator

    from rich.console import Console

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a model's escape sequences must not drive the terminal


def once(home: Home, text: str, chat: str, *, as_json: bool = False, as_command: bool = False) -> int:
    """Ask one thing and print the reply. Returns the exit code."""
    if not text.strip():
        raise StartError("nothing to send: give a message, or pipe one in")
    with open_session(home, chat := chat or f"once-{secrets.token_hex(4)}") as session:
        sent = session.send(text)
        events = [event for event in session.events(sent) if event["type"] != "preview"]
    shared = (sent, events[-1]["reply_to"])  # one turn may answer another terminal's message too
    for late in (event for event in events if event["reply_to"] not in shared):
        print(f"(to an earlier message) {_shown(late)}", file=sys.stderr)
    mine = [event for event in events if event["reply_to"] in shared]
    answered = mine[-1]["ending"] == "answer"
    if as_json:
        files = [{"name": event["name"], "path": event["path"]} for event in mine if event["type"] == "file"]
        answer = "\n\n".join(event["text"] for event in mine if event["type"] == "text")
        print(json.dumps({"ok": answered, "text": answer, "files": files, "chat": chat}, ensure_ascii=False))
    else:
        shown = "\n\n".join(map(_shown, mine))
        print(re.sub(r"\\(\W|_)", r"\1", shown) if as_command else shown, file=sys.stdout if answered else sys.stderr)
    return 0 if answered else 1


def send_command(start: str, words: list[str] | None = None) -> None:
    """Send a chat command as the owner, and exit."""
    raise typer.Exit(once(Home(), " ".join([start, *(words or ())]), "admin", as_command=True))


def converse(home: Home, first: str, chat: str) -> None:
    import readline  # noqa: F401 - gives input() line editing and history

    from rich.console import Console

    console = Console()
    with open_session(home, chat) as session:
        console.print("Ctrl-C stops an answer, Ctrl-D leaves, /help lists the commands.", style="dim")
        while True:
            try:
                text, first = first or input("> "), ""
            except EOFError, KeyboardInterrupt:
                console.print()
                return
            if text.strip():
                sent = session.send(text)
                try:
                    _follow(console, session.events(sent))
                except KeyboardInterrupt:
                    _follow(console, session.events(sent, session.send("/stop")))


def _follow(console: Console, events: Iterator[Event]) -> None:
    from rich.live import Live
    from rich.markdown import Markdown

    with Live("", console=console, transient=True) as live:
        for event in events:
            if event["type"] == "preview":
                live.update(Markdown(CONTROL.sub("", f"{event['text']}\n\n{event['status']}")))
            else:
                live.update("")
                console.print(Markdown(_shown(event).replace("\n", "  \n")))


def _shown(event: Event) -> str:
    return CONTROL.sub("", event["text"] if event["type"] == "text" else f"{event['name']}: {event['path']}")
