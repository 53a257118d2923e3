"""Runs the real service between simulated platforms and a scripted model."""

import asyncio
import copy
import os
import secrets
import signal
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import aiohttp
import yaml

from tests.forking import Fork

HUBBUB = str(Path(sys.executable).with_name("hubbub"))
OPEN = {"allowed_users": ["*"], "rate_limit": False}
PLAIN_VARIABLES = {"PATH", "HOME", "HUBBUB_HOME", "LANG", "DOCKER_HOST"}
NO_ENGINE = "unix:///nonexistent/docker.sock"
PATIENCE = float(os.environ.get("PATIENCE", 60))  # generous, because a wait ends as soon as its condition holds
_usual_quiet = []  # once for each `no_previews` that is open


async def until(condition, timeout=PATIENCE):
    """Wait for a condition, plain or async, and return its value."""
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.01)


def texts(platform, chat):
    return [bubble.text for bubble in platform.bubbles[chat]]


@contextmanager
def no_previews():
    """On a slow machine any turn gets a preview, which could pass for its answer. Only for an InProcess."""
    from hub.delivery import previews

    _usual_quiet.append(_usual_quiet[0] if _usual_quiet else previews.QUIET_SECONDS)
    previews.QUIET_SECONDS = PATIENCE
    try:
        yield
    finally:
        usual = _usual_quiet.pop()
        previews.QUIET_SECONDS = PATIENCE if _usual_quiet else usual


async def reply(platform, chat, text, user=None, **options):
    """Say something, and return the next message from the bot."""
    before = len(platform.bubbles[chat])
    with no_previews():
        await platform.say(chat, user or chat, text, **options)
        await until(lambda: len(platform.bubbles[chat]) > before)
    return platform.bubbles[chat][before].text


def free_port():
    """From below the range that the system hands out, or a simulator could get it before Hubbub binds it."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := 10_000 + secrets.randbelow(22_000)))
            return port


def _postgres_rows(url, sql, values):
    import psycopg
    from psycopg.types.string import TextLoader

    with psycopg.connect(url, autocommit=True, row_factory=psycopg.rows.dict_row) as db:
        db.adapters.register_loader("json", TextLoader)  # as SQLite gives it
        found = db.execute(sql.replace("%", "%%").replace("?", "%s"), values)
        return found.fetchall() if found.description else []


class Installation:
    """A home folder and its configuration. Change `config`, then `save()`, to edit config.yaml."""

    may_fork = False  # in tests, and never where a start is timed

    def __init__(self, home, model, platforms, channel=None, **config):
        self.home, self.platforms = home, platforms
        scripted = {"name": "main", "use": "langchain_openai:ChatOpenAI", "model": "scripted"}
        self.config = {
            "models": [{**scripted, "base_url": model.url, "api_key": "sk-fake-999", "context_window": 200_000}],
            "channels": {p.name: {**p.settings(), **OPEN, **(channel or {})} for p in platforms},
            "server": {"port": free_port()},
            **config,
        }
        self.env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        self.env |= {"HOME": str(home), "HUBBUB_HOME": str(home), "LANG": "C.UTF-8", "DOCKER_HOST": NO_ENGINE}
        home.mkdir(exist_ok=True)
        self.save()

    def save(self):
        (self.home / "config.yaml").write_text(yaml.safe_dump(self.config))

    @property
    def database_url(self):
        return self.config.get("database", {}).get("url")

    @property
    def port(self):
        return self.config["server"]["port"]

    def stored_bytes(self):
        """All that a thief of the database would get."""
        if not self.database_url:
            return b"".join(file.read_bytes() for file in self.home.glob("hubbub.db*"))
        tables = self.rows("SELECT schemaname, tablename FROM pg_tables WHERE schemaname IN ('public', 'dbos')")
        return str([self.rows("SELECT * FROM {schemaname}.{tablename}".format(**each)) for each in tables]).encode()

    def rows(self, sql, *values):
        if self.database_url:
            return _postgres_rows(self.database_url, sql, values)
        with closing(sqlite3.connect(self.home / "hubbub.db")) as db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(sql, values)]

    async def health(self):
        url = f"http://127.0.0.1:{self.port}/healthz"
        with suppress(aiohttp.ClientConnectionError):
            async with aiohttp.request("GET", url) as response:
                return await response.json()
        return {"status": "absent", "channels": {}}

    async def channel_is(self, name, state):
        """`state` is starting, up, down or failed."""

        async def reached():
            return (await self.health())["channels"].get(name) == state

        await until(reached)

    async def connected(self):
        for platform in self.platforms:
            await self.channel_is(platform.name, "up")

    async def idle(self):
        """Wait until everything stored so far is answered and delivered, parked or given up."""
        busy = """SELECT 1 FROM inbox WHERE state IN ('waiting', 'taken')
            UNION SELECT 1 FROM turns WHERE state = 'running'
            UNION SELECT 1 FROM outbox WHERE state IN ('pending', 'sending')"""
        await until(lambda: not self.rows(busy))

    async def cli(self, *args, stdin=""):
        """Run a command; returns its exit code, output and error output."""
        with tempfile.TemporaryDirectory() as folder:
            given, out, err = streams = [Path(folder, name) for name in ("in", "out", "err")]
            given.write_text(stdin)
            code = await (await self._spawn(args, streams)).wait()
            return code, out.read_bytes().decode(), err.read_bytes().decode()

    async def _spawn(self, arguments, streams):
        command = [HUBBUB, *map(str, arguments)]
        if self.may_fork and self.env.keys() <= PLAIN_VARIABLES:  # a library may read another as it is imported
            return await Fork.start(command, self.env, streams)
        with Path(streams[0]).open("rb") as stdin, streams[1].open("ab") as out, streams[2].open("ab") as err:
            options = {"stdin": stdin, "stdout": out, "stderr": err, "start_new_session": arguments[0] != "serve"}
            return await asyncio.create_subprocess_exec(*command, env=self.env, **options)


class InProcess(Installation):
    """The service on the test's own loop: quick to start, and its timing constants can be patched."""

    task = None

    async def start(self):
        from hub import logs
        from hub.home import Home
        from hub.service import Service

        logs.configure("info", "text")
        self.service = Service(Home(self.home))
        started = asyncio.Event()
        self.task = asyncio.create_task(self.service.run(started.set))
        await until(lambda: started.is_set() or self.task.done())
        if self.task.done():
            task, self.task = self.task, None
            task.result()

    async def stop(self, drain=0):
        if self.task:
            self.service.stop(drain)
            task, self.task = self.task, None
            await task


class Process(Installation):
    """`hubbub serve` as its own process, which can be killed."""

    process, arguments, log_name, own_port = None, (), "serve.log", None

    @property
    def port(self):
        return self.own_port or super().port

    @property
    def log(self):
        return (self.home / self.log_name).read_text()

    def peer(self, *arguments):
        """Another process of the same installation, not yet started."""
        other = copy.copy(self)
        other.process, other.own_port = None, (port := free_port())
        other.arguments, other.log_name = ("--port", str(port), *arguments), f"serve-{port}.log"
        return other

    async def start(self):
        (log := self.home / self.log_name).touch()
        self.process = await self._spawn(["serve", *self.arguments], [os.devnull, log, log])

    async def signal(self, number):
        with suppress(ProcessLookupError):
            self.process.send_signal(number)
        return await self.process.wait()

    async def kill(self):
        await self.signal(signal.SIGKILL)
        for platform in self.platforms:
            await platform.drop_connection()

    async def stop(self):
        if self.process:
            await self.signal(signal.SIGKILL)
