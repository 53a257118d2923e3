"""The example in examples/hubbub-pollchat, found by its entry point, passes the contract."""

import asyncio
import shutil
import time
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
from aiohttp import web

from tests.channels.contract import ChannelContract
from tests.simulators.base import Platform, serve

EXAMPLE = Path(__file__).parents[2] / "examples/hubbub-pollchat"
TOKEN = "pollchat-simulated-token"


class PollChatServer(Platform):
    name = "pollchat"

    def __init__(self):
        super().__init__()
        self.too_fast = False
        self._log, self._keys, self._polls, self._arrived = [], set(), [], asyncio.Event()

    async def start(self):
        app = web.Application()
        app.router.add_post("/{method}", self._handle)
        self._runner, self.url = await serve(app)

    def settings(self):
        return {"api_base": self.url, "bot_token": TOKEN}

    async def say(self, chat, user, text, *, group=False, mention=True):
        message = {"id": str(len(self._log)), "room": chat, "user": user, "name": f"Person{user}", "text": text}
        self._log.append(message | {"group": group, "mentions_bot": mention, "time": time.time()})
        self._arrived.set()
        return message["id"]

    async def redeliver(self, event_id):
        self._log.append(self._log[int(event_id)])
        self._arrived.set()

    async def drop_connection(self):
        self.connected.clear()
        while self._polls:
            self._polls.pop().close()

    async def _handle(self, request):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            raise web.HTTPUnauthorized
        body = await request.json()
        if request.match_info["method"] == "news":
            self.connected.set()
            self._polls.append(request.transport)
            if int(body["after"]) == len(self._log):
                self._arrived.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._arrived.wait(), body["wait"])
            return web.json_response({"messages": self._log[int(body["after"]) :], "cursor": str(len(self._log))})
        if request.match_info["method"] == "post" and body["key"] not in self._keys:
            if self.too_fast:
                self.too_fast = False
                raise web.HTTPTooManyRequests(headers={"Retry-After": "1"})
            self.violations += ["too long"] * (len(body["text"]) > 2000)
            self._keys.add(body["key"])
            self.show(body["room"], body["text"])
        return web.json_response({"id": "1", "name": "Hubbub"})


class TestPollChat(ChannelContract):
    files = buttons = False

    @pytest.fixture
    async def platform(self, running, tmp_path, monkeypatch):
        """Lays the package out as an installer would, in a folder on the path."""
        project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
        (info := tmp_path / "site/hubbub_pollchat-0.1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
        points = (f"[{group}]\n{n} = {v}\n" for group, each in project["entry-points"].items() for n, v in each.items())
        (info / "entry_points.txt").write_text("".join(points))
        shutil.copy(EXAMPLE / "pollchat.py", info.parent)
        monkeypatch.syspath_prepend(info.parent)
        monkeypatch.setenv("PYTHONPATH", str(info.parent))
        return await running(PollChatServer())

    def limit_rate(self, platform):
        platform.too_fast = True
