"""Removes what is no longer needed, so that nothing grows without bound."""

import asyncio
import time
from contextlib import suppress

from hub.config.live import Config
from hub.turns.turn import Workshop
from storage import inbox
from storage.database import Unavailable

UNREAD_KEPT_SECONDS = 7 * 86400  # well past the last redelivery of any platform


async def run(shop: Workshop, config: Config) -> None:
    """Runs in one process at a time."""
    while True:
        with suppress(Unavailable):
            while await shop.db.write(inbox.prune, time.time() - UNREAD_KEPT_SECONDS):
                pass
        await asyncio.sleep(3600)
