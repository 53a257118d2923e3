"""`hubbub skills`. Each verb imports what it needs when it runs, so that `--help` starts at once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from hub.home import Home, StartError

if TYPE_CHECKING:
    from hub.config.schema import Settings
    from skills.bundle import Bundle
    from skills.scanner import Finding

app = typer.Typer(help="List, install and review skills.", no_args_is_help=True)
Only = Annotated[list[str] | None, typer.Option("--only", help="Take just this skill of a pack. May be repeated.")]
AskModel = Annotated[bool, typer.Option("--second-opinion", help="Have the default model read it too.")]


@app.command("list")
def list_() -> None:
    """Show the built-in and installed skills, and any that are broken."""
    from agent.tools.skills.catalogue import unmet
    from agent.tools.skills.listing import summary
    from skills.shelf import Shelf

    with _failing():
        settings, stock = _settings(), Shelf(Home().root).load()
    width = max(map(len, stock.skills), default=0)
    for name, skill in sorted(stock.skills.items()):
        needs = unmet(skill, settings)
        state = "disabled" if name in settings.skills.disabled else f"needs {' '.join(needs)}" if needs else "enabled"
        _print(f"{name:{width}}  {skill.origin:9}  {state:11}  {summary(skill, 80)}")
    for folder, cause in stock.broken.items():
        _print(f"{folder} is left out: {cause}")


@app.command()
def enable(name: str) -> None:
    """Undo `disable`."""
    _switch(name, on=True)


@app.command()
def disable(name: str) -> None:
    """Switch a skill off for everyone."""
    _switch(name, on=False)


@app.command()
def reload() -> None:
    """Read the skills folder again, after changing it by hand."""
    list_()
    with _failing():
        print("The service has reloaded them." if _tell_service() else "No service is running; it reads them at start.")


@app.command()
def install(
    source: str,
    only: Only = None,
    replace: Annotated[bool, typer.Option("--replace", help="Take the place of skills of the same names.")] = False,
    second_opinion: AskModel = False,
) -> None:
    """Scan and install the skills in a folder, a .skill or zip archive, or a git URL (URL#branch for a branch)."""
    from skills.shelf import Shelf

    with _failing("nothing was installed: "):
        _examine(bundles := _read(source, only), second_opinion)
        (home := Home()).make()
        Shelf(home.root).install(bundles, replace=replace)
    print(f"Installed: {', '.join(bundle.card.name for bundle in bundles)}")
    with _failing():
        _tell_service()


@app.command()
def remove(name: str) -> None:
    """Delete an installed skill."""
    from skills.shelf import Shelf

    with _failing():
        Shelf(Home().root).remove(name)
        print(f"Removed {name}.")
        _tell_service()


@app.command()
def review(
    what: Annotated[str, typer.Argument(help="A skill's name, what `install` takes, or a draft's number.")] = "",
    only: Only = None,
    second_opinion: AskModel = False,
) -> None:
    """Scan a skill without installing it. With nothing named, list the drafts that wait for an admin."""
    if not what or what.isdecimal():
        _in_chat(f"review {what}")
    from skills.shelf import Shelf

    with _failing():
        known = Shelf(Home().root).load().skills.get(what)
        _examine(_read(str(known.folder) if known else what, only), second_opinion)


@app.command()
def approve(
    number: int, workspace: Annotated[bool, typer.Option("--workspace", help="For all in its workspace.")] = False
) -> None:
    """Let the author of a draft use that version of it."""
    _in_chat(f"approve {number}" + " workspace" * workspace)


@app.command()
def reject(number: int) -> None:
    """Turn a version of a draft down, or take its approval back."""
    _in_chat(f"reject {number}")


@contextmanager
def _failing(outcome: str = "") -> Iterator[None]:
    from skills.format import SkillError
    from skills.scanner import visible

    try:
        yield
    except (SkillError, OSError) as error:
        raise StartError(visible(f"{outcome}{error}")) from None


def _print(text: str) -> None:
    from skills.scanner import visible

    print(visible(text))


def _settings() -> Settings:
    from hub.config.live import Config

    return Config(Home()).settings


def _read(source: str, only: list[str] | None) -> list[Bundle]:
    from skills.sources import read_source

    _settings()  # which exports .env, where git's proxy and CA may be
    return read_source(source, only or ())


def _switch(name: str, *, on: bool) -> None:
    """It is kept in config.yaml, whose edits a running service follows."""
    from hub.config.saving import disable_skills
    from skills.format import spelled
    from skills.shelf import Shelf

    with _failing():
        disabled, home = {*_settings().skills.disabled}, Home()
        if (name := spelled(name)) not in disabled and name not in Shelf(home.root).load().skills:
            raise StartError(f"no skill is named {name}: `hubbub skills list` shows them")
        disable_skills(home, disabled - {name} if on else disabled | {name})
    print(f"{name} is {'enabled' if on else 'disabled'}.")


def _examine(bundles: Sequence[Bundle], ask_model: bool) -> None:
    """Print the findings, and fail on a critical one."""
    import asyncio

    from skills.format import SkillError
    from skills.scanner import scan

    settings, blocked = _settings(), []
    for bundle in bundles:
        findings = scan(bundle)
        if ask_model or settings.skills.second_opinion:
            findings += asyncio.run(_ask(bundle, settings))
        print(
            f"{bundle.card.name}:" + "".join(f"\n  {finding}" for finding in findings) + " no findings" * (not findings)
        )
        if any(finding.critical for finding in findings):
            blocked.append(bundle.card.name)
    if blocked:
        raise SkillError(f"critical findings in {', '.join(blocked)}")


async def _ask(bundle: Bundle, settings: Settings) -> list[Finding]:
    from agent.models import Models
    from agent.tools.skills.opinion import second_opinion
    from hub import logs
    from hub.network import open_session

    logs.configure("error", "text")
    async with open_session() as http:
        try:
            models = Models(settings.models, http)
        except ValueError as error:
            raise StartError(logs.redact(str(error))) from None
        return await second_opinion(bundle, models)


def _tell_service() -> bool:
    """Have a running service reload, and wait until it has."""
    from hub.cli.session import Session

    if not (connection := Home().connect()):
        return False
    with connection:
        session = Session(connection, "admin")
        list(session.events(session.send("/skills reload")))
    return True


def _in_chat(words: str) -> None:
    """Drafts are in the database, which only the service opens."""
    from hub.cli.chat import once

    raise typer.Exit(once(Home(), f"/skills {words}", "admin"))
