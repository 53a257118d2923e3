"""`hubbub tui`."""

from importlib.util import find_spec
from typing import Annotated

import typer

from hub.home import StartError


def tui(
    thread: Annotated[str, typer.Argument(help="The id of a thread to open.", show_default=False)] = "",
    latest: Annotated[bool, typer.Option("--continue", "-c", help="Open the thread that you used last.")] = False,
    resume: Annotated[bool, typer.Option("--resume", "-r", help="Open THREAD, or choose one from a list.")] = False,
) -> None:
    """Work with the agent in a full-screen terminal."""
    import asyncio

    from agent.extras import needs_extra

    if not find_spec("textual"):
        raise StartError(needs_extra("the workbench", "tui"))
    if latest and (resume or thread):
        raise StartError("use either --continue or --resume")
    raise typer.Exit(asyncio.run(_work(thread, latest=latest, choose=resume and not thread)))


async def _work(thread: str, *, latest: bool, choose: bool) -> int:
    from hub import AsyncClient, HubbubError
    from hub.tui.app import Workbench

    try:
        async with AsyncClient() as client:
            if thread:
                thread = (await client.thread(thread)).id
            elif latest:
                thread = next((each.id for each in (await client.threads(limit=1)).items), "")
            await (app := Workbench(client, thread, choose=choose)).run_async()
    except HubbubError as error:
        raise StartError(str(error)) from None
    if app.thread:
        print(f"To go on: hubbub tui --resume {app.thread}")
    return app.return_code or 0
