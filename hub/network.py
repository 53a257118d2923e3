"""The service's HTTP sessions. One that cannot be opened stops the start."""

from pathlib import Path

import aiohttp

from agent import network
from hub.home import StartError


def open_session(proxy: str | None = None, ca_file: Path | None = None) -> aiohttp.ClientSession:
    """`proxy` and `ca_file` override the environment; the proxy "none" connects directly."""
    try:
        return network.open_session(proxy, ca_file)
    except OSError as error:
        raise StartError(str(error)) from error
