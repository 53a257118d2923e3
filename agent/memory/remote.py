"""What Hubbub needs from an outside memory service."""

from collections.abc import Sequence
from typing import Protocol

import aiohttp

from agent.extras import needs_extra
from agent.memory.settings import ServiceSettings


class ServiceError(Exception):
    """Its message holds nothing that was sent or received."""


class Remote(Protocol):
    """A shelf is one audience's facts. Each method may raise ServiceError."""

    async def put(self, shelf: int, fact: int, text: str) -> str:
        """Returns the service's name for the copy."""

    async def remove(self, shelf: int, fact: int, name: str) -> None:
        """The name is empty if `put` gave no answer. There need not be a copy."""

    async def search(self, shelves: Sequence[int], query: str, most: int) -> dict[int, float]:
        """Scores by fact id."""

    async def close(self) -> None: ...


def connect(settings: ServiceSettings, http: aiohttp.ClientSession) -> Remote:
    """Blocks while it imports."""
    if settings.kind != "openviking":
        from agent.memory.mem0 import Mem0

        return Mem0(settings, http)
    try:
        from agent.memory.openviking import OpenViking
    except ImportError:
        raise ServiceError(needs_extra("OpenViking", "openviking")) from None
    return OpenViking(settings)
