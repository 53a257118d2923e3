import gc
import os

import pytest
from hypothesis import settings

from tests.harness import NO_ENGINE, InProcess, Installation, Process
from tests.programs import running_postgres
from tests.simulators.model import Model
from tests.simulators.slack import Slack
from tests.simulators.telegram import Telegram

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
Installation.may_fork = True
gc.set_threshold(100_000)  # with every SDK loaded, the default spends much of the run collecting


def pytest_itemcollected(item):
    chosen = item.callspec.params if hasattr(item, "callspec") else {}
    if "postgres" in item.fixturenames or chosen.get("database_url") == "postgres" or chosen.get("on_postgres"):
        item.add_marker("postgres")
    elif "serve" in item.fixturenames and "database_url" not in item.fixturenames:
        item.add_marker("behaviour")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    """A developer's own keys, proxies and container engine must never be used by a test."""
    for name in os.environ:
        if name.upper().endswith(("_PROXY", "_API_KEY", "_TOKEN", "_BASE_URL")) or name.startswith("HUBBUB_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("DOCKER_HOST", NO_ENGINE)


@pytest.fixture
def short_waits(monkeypatch):
    """Between attempts at a model."""
    monkeypatch.setattr("agent.models.model.FIRST_WAIT", 0.001)
    monkeypatch.setattr("agent.consult.PAUSE_SECONDS", 0.001)


@pytest.fixture
async def running():
    """`await running(Simulator())` starts it, and stops it after the test."""
    servers = []

    async def start(server):
        await server.start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        await server.stop()


@pytest.fixture(scope="session")
def postgres_server():
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    yield postgres_server
    postgres_server.take_back()


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """Runs a test on each database. None means SQLite."""
    return request.getfixturevalue("postgres").ready_database() if request.param == "postgres" else None


@pytest.fixture
async def db(database_url, tmp_path):
    from storage.database import open_database

    opened = await open_database(database_url, tmp_path / "test.db")
    yield opened
    await opened.close()


@pytest.fixture
async def model(running):
    return await running(Model())


@pytest.fixture
async def telegram(running):
    return await running(Telegram())


@pytest.fixture
async def slack(running):
    return await running(Slack())


@pytest.fixture
async def serve(tmp_path, model, request):
    """`await serve(telegram, slack)` runs Hubbub, open to everyone, until those platforms are connected.

    `channel` adds to each channel's settings, and other keywords replace sections of config.yaml.
    `process=True` gives a process that can be killed; `start=False` only writes the configuration.
    With DATABASE=postgres in the environment, that is the database of every test that asks for none.
    """
    made = []
    moved = os.environ.get("DATABASE") == "postgres" and request.node.get_closest_marker("behaviour")
    server = request.getfixturevalue("postgres") if moved else None

    async def make(*platforms, process=False, start=True, channel=None, **config):
        if server and "database" not in config:
            config["database"] = {"url": server.ready_database()}
        hub = (Process if process else InProcess)(tmp_path / f"home{len(made)}", model, platforms, channel, **config)
        made.append(hub)
        if start:
            await hub.start()
            await hub.connected()
        return hub

    yield make
    for hub in made:
        await hub.stop()
    assert [violation for hub in made for p in hub.platforms for violation in p.violations] == []
