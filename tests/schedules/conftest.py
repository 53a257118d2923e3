from datetime import datetime
from xml.sax.saxutils import escape

import pytest
from aiohttp import web

from hub.schedules import clock as real_clock
from hub.schedules.toolset import Schedules
from tests.harness import until
from tests.simulators.base import serve as serve_app


class Clock:
    """The time as schedules see it. It starts on Monday 2027-03-01 at 08:00 UTC, and moves only when told."""

    def __init__(self):
        self.set("2027-03-01 08:00")

    def set(self, when):
        self.now = datetime.fromisoformat(f"{when}Z").timestamp()

    async def reach(self, hub, when, *, wait=True):
        """Let the running service see that time, and wait until it has fired and delivered what is due."""
        self.set(when)
        next(each for each in hub.service._agent.toolsets if isinstance(each, Schedules)).clock.ring()
        await until(lambda: not hub.rows("SELECT 1 FROM schedules WHERE next_at <= ?", self.now))
        if wait:
            await hub.idle()


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(real_clock, "now", lambda: clock.now)
    monkeypatch.setattr("hub.schedules.posts.FIRST_LOOK", 0.01)
    return clock


class Feeds:
    """RSS feeds on loopback: `items[name]` lists titles, and a name that is not there answers 503."""

    def __init__(self):
        self.items = {"news": []}

    async def start(self):
        app = web.Application()
        app.router.add_get("/{name}", self._get)
        self._runner, self.url = await serve_app(app)
        self.allowed = {"allowed_hosts": [self.url.removeprefix("http://")]}

    async def stop(self):
        await self._runner.cleanup()

    async def _get(self, request):
        if (titles := self.items.get(request.match_info["name"])) is None:
            raise web.HTTPServiceUnavailable
        items = "".join(
            f"<item><title>{escape(title)}</title><link>{self.url}/read/{title.encode().hex()}</link></item>"
            for title in titles
        )
        return web.Response(text=f'<rss version="2.0"><channel><title>Wire</title>{items}</channel></rss>')


@pytest.fixture
async def feeds(running):
    return await running(Feeds())


@pytest.fixture
async def hub(serve, telegram, clock, feeds):
    return await serve(telegram, timezone="UTC", web=feeds.allowed)
