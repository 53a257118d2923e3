"""`hubbub workspace add`."""

import asyncio
import json
import sys
from functools import partial

import typer

from hub.home import Home
from storage.secrets import Sealer


def sealed_tokens(home: Home) -> str:
    """Encrypted here, because what the terminal sends to the service is stored like any message."""
    ask = partial(typer.prompt, hide_input=sys.stdin.isatty(), show_default=False, err=True)
    given = {
        "bot_token": ask("Bot User OAuth Token (xoxb-…)"),
        "app_token": ask("App-level token (xapp-…), or nothing for the same app", ""),
    }
    home.make()
    return asyncio.run(Sealer(home.root).seal(json.dumps(given)))
