"""`hubbub schedule`. Each verb is the chat command of the same name, sent as the server's owner."""

from typing import Annotated

import typer

from hub.cli.chat import send_command

app = typer.Typer(help="Make and manage scheduled jobs.", no_args_is_help=True)
_VERBS = {
    "add": "Give the agent a task: WHEN TASK, then options such as --to telegram:-100123 or --feeds URL.",
    "remind": "Send a reminder: WHEN TEXT, then options such as --to.",
    "list": "List every job.",
    "show": "Show a job: NUMBER.",
    "edit": "Change one of your jobs: NUMBER, then a new time, or options such as --text.",
    "pause": "Pause a job: NUMBER.",
    "resume": "Start a paused job again: NUMBER.",
    "run": "Run a job now: NUMBER.",
    "preview": "Run one of your jobs for this terminal alone: NUMBER.",
    "history": "Show a job's latest runs: NUMBER.",
    "delete": "Delete a job: NUMBER.",
    "hand": "Hand a job over: NUMBER, then a person or `workspace`.",
    "take": "Make a job yours: NUMBER.",
}


def _declare(verb: str, summary: str) -> None:
    @app.command(verb, help=summary, context_settings={"ignore_unknown_options": True})
    def send(words: Annotated[list[str] | None, typer.Argument(show_default=False)] = None) -> None:
        send_command({"remind": "/remind", "list": "/schedule all"}.get(verb, f"/schedule {verb}"), words)


for _verb in _VERBS.items():
    _declare(*_verb)
