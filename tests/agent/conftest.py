import aiohttp
import orjson
import pytest

from agent.budgets import Meter
from agent.contract import Requester, Said, Stored
from agent.graph import Agent
from agent.models import Models
from agent.settings import AgentSettings, ModelSettings, Sections
from agent.tools.core import Core
from agent.transcript import user_entry
from storage.database import open_database


class Thread:
    """The real agent under the least that its contract needs, for what a chat cannot show or bring about."""

    thread_id, model, goal, group, can_ask = 1, "", "", False, True
    resumed = True  # so that each run looks for open calls
    requester = Requester(1, "member", 1, 1, 1, "1", "person")

    def __init__(self, folder, http, url, db):
        self.meter = Meter(db, Sections, self.requester)
        self.folder, self.http, self.url = folder, http, url
        self.id = self.first_id = 0
        self.rows, self.unread, self.previews, self.sent, self.usage, self.moves = [], [], [], [], [], []
        self.settings = AgentSettings()
        self.configure({})
        self.restart()

    def configure(self, *entries):
        base = {"name": "main", "model": "scripted", "base_url": self.url, "api_key": "sk-fake-999"}
        self.entries = [ModelSettings(**base | entry) for entry in entries]
        self.models = Models(self.entries, self.http)

    @property
    def choices(self):
        return {"model": self.model}

    def restart(self):
        self.agent = Agent(self.folder.parent, [Core(None)])

    def hear(self, text, **fields):
        self.unread.append(user_entry(Said(text=text, sent_at=1_800_000_000, **fields)))

    async def ask(self, text, **fields):
        self.id += 1
        self.hear(text, **fields)
        return await self.resume()

    async def resume(self):
        outcome = await self.agent.run(self, self.models, Sections(models=self.entries, agent=self.settings))
        await self.record(outcome.entries, usage=outcome.usage)
        return outcome

    async def read(self, after):
        return self.rows[max(after, self.first_id - 1) :]

    async def summarise(self, summary):
        await self.record([summary])
        self.first_id = summary.body["through"] + 1
        self.moves.append(self.first_id)

    async def take_messages(self):
        unread, self.unread = self.unread, []
        await self.record(unread)

    async def record(self, entries, *, usage=None, text="", files=()):
        for role, body in entries:
            self.rows.append(Stored(len(self.rows) + 1, self.id, role, orjson.loads(orjson.dumps(body))))
        self.usage += [usage] if usage else []
        self.sent += [text] if text else []
        for name, content in files:
            with content:
                self.sent.append((name, content.read()))

    def show(self, text):
        self.previews.append(text)

    def working(self, tools):
        pass


@pytest.fixture(autouse=True)
def _always_short_waits(short_waits):
    return short_waits


@pytest.fixture
async def thread(tmp_path, model):
    db = await open_database(None, tmp_path / "agent.db")
    async with aiohttp.ClientSession() as http:
        yield Thread(tmp_path / "thread", http, model.url, db)
    await db.close()
