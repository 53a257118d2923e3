"""Tells admins, in their chat, what needs them."""

from hub.config.live import Config
from hub.turns.turn import Workshop


async def run(shop: Workshop, config: Config) -> None:
    """Runs in one process at a time."""
