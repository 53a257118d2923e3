"""`hubbub workspace add`."""

import asyncio
import json

import typer

from hub.home import Home
from storage.secrets import Sealer


def sealed_tokens(home: Home) -> str:
    """Encrypted here, because what the terminal sends to the service is stored like any message."""
    given = {
        "bot_token": typer.prompt("Bot User OAuth Token (xoxb-…)", hide_input=True, err=True),
        "app_token": typer.prompt(
            "App-level token (xapp-…), or nothing for the same app", "", hide_input=True, err=True
        ),
    }
    home.make()
    return asyncio.run(Sealer(home.root).seal(json.dumps(given)))
