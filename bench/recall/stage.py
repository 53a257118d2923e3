"""The memory toolset on a fresh SQLite file, with one person in a private chat."""

import asyncio
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import aiohttp

from agent.budgets import Meter
from agent.contract import Requester
from agent.memory.toolset import Memory
from agent.settings import Sections
from agent.toolset import Resources
from storage import accounts, conversations, people
from storage.database import open_database


def _enter(db):
    names = {"platform": "bench", "bot_id": "1", "team": "", "name": "bench", "workspace": "", "command_prefix": "/"}
    account = accounts.register(db, **names)
    here = conversations.enter(db, account.id, "1", "", user_id="1", route="", addressed_at=0)
    return Requester.of(conversations.get(db, here), people.add(db, account, "1", "Ada"))


@asynccontextmanager
async def stage(**memory_settings):
    """Gives the toolset, the person's turn and their audience."""
    settings = Sections(memory=memory_settings)
    with tempfile.TemporaryDirectory() as home:
        db = await open_database(None, Path(home, "hubbub.db"))
        async with aiohttp.ClientSession() as http:
            memory = Memory(Resources(Path(home), db, http, lambda: settings, None))
            who = await db.write(_enter)
            turn = SimpleNamespace(
                choices={}, id=1, requester=who, can_ask=True, meter=Meter(db, lambda: settings, who)
            )
            background = asyncio.create_task(memory.store.run())
            yield memory, turn, await memory.audience(who, "")
            background.cancel()
        await db.close()
