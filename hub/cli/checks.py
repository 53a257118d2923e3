"""Live checks of a model or a channel, for `setup` and `doctor`."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

import aiohttp
from rich import get_console
from rich.text import Text

from agent.models import ModelError, Models
from agent.settings import ModelSettings
from channels.errors import BadCredentials, ChannelError
from channels.settings import ChannelSettings
from hub import logs
from hub.config.schema import Settings, adapter
from hub.links import IDENTIFY_SECONDS, NETWORK_FAILURES
from hub.network import open_session

NETWORK_FIX = "Check the address and this machine's network. Behind a proxy, set HTTPS_PROXY."


class Finding(NamedTuple):
    subject: str
    ok: bool
    text: str
    fix: str = ""
    key: str = ""  # the setting that is most likely at fault


async def check_model(models: Sequence[ModelSettings], name: str) -> Finding:
    subject = f"model {name}"
    async with open_session() as http:
        try:
            built = await asyncio.to_thread(Models, models, http)  # it may import a provider's SDK
            await built.check(name)
        except (ModelError, ValueError) as error:
            fix = "Check its api_key, base_url and model in config.yaml, or run `hubbub setup`."
            return Finding(subject, False, logs.reason(error), fix, _blamed(error))
    return Finding(subject, True, "answers")


def _blamed(error: Exception) -> str:
    ending = error.ending if isinstance(error, ModelError) else ""
    if ending == "bad_key" and not str(error).startswith(("HTTP 404", "HTTP 405")):
        return "api_key"
    return "base_url" if ending == "model_down" else "model"


async def check_channel(name: str, settings: ChannelSettings) -> list[Finding]:
    """The first finding says whether the credentials work; the rest is advice."""
    subject = f"channel {name}"
    async with open_session(settings.proxy, settings.ca_file) as http:
        channel = adapter(settings.platform)(settings, http)
        try:
            async with asyncio.timeout(IDENTIFY_SECONDS):
                identity = await channel.identify()
                advice = await channel.diagnose()
        except BadCredentials as error:
            return [Finding(subject, False, logs.reason(error), "Run `hubbub setup` and enter its credentials again.")]
        except (ChannelError, *NETWORK_FAILURES) as error:
            return [Finding(subject, False, logs.reason(error), NETWORK_FIX)]
    return [
        Finding(subject, True, f"signed in as {identity.name}"),
        *(Finding(subject, True, *each) for each in advice),
    ]


async def channel_states(settings: Settings) -> dict[str, str] | None:
    """As the running service reports them."""
    try:
        async with open_session("none") as http, http.get(f"{settings.server.url}/healthz") as response:
            return dict((await response.json())["channels"])
    except aiohttp.ClientError:
        return None


def is_held(name: str, settings: ChannelSettings, states: dict[str, str] | None) -> bool:
    """Where a platform allows one connection, a live check would push the running service off it."""
    return (states or {}).get(name, "failed") != "failed" and adapter(settings.platform).exclusive


def show(finding: Finding) -> None:
    mark = ("✗ ", "red") if not finding.ok else ("! ", "yellow") if finding.fix else ("✓ ", "green")
    fix = f"\n  Fix: {finding.fix}" if finding.fix else ""
    get_console().print(Text.assemble(mark, (finding.subject, "bold"), f": {finding.text}{fix}"), soft_wrap=True)
