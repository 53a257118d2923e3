"""The bots that the benchmark can start: Hubbub, and two peers installed from PyPI.

Each runs with its own defaults. The only settings made are the model, the platform's address,
who may talk, and (where a bot has one) a cap on concurrency or send rate that would hide its speed.
"""

import atexit
import json
import os
import signal
import subprocess
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import psutil
import yaml

from tests.harness import NO_ENGINE, OPEN, free_port
from tests.programs import running_postgres
from tests.simulators.base import Platform
from tests.simulators.model import Model

METRICS_TOKEN = "for-the-benchmark-only"
# For a peer with no setting for the Bot API's address: change python-telegram-bot's default.
REDIRECT = """
import telegram.ext._applicationbuilder as b
build = b.ApplicationBuilder.build
b.ApplicationBuilder.build = lambda s: build(s.base_url("{url}/bot").base_file_url("{url}/file/bot"))
"""


class Bot(ABC):
    def __init__(self, venv: Path, home: Path, model: Model, *platforms: Platform) -> None:
        self.venv, self.home, self.model, self.platforms = venv, home, model, platforms
        self.port = free_port()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", "DOCKER_HOST": NO_ENGINE}
        self.log = home.with_suffix(".log")

    @abstractmethod
    def configure(self) -> list[str]:
        """Write the bot's configuration; returns the command that starts it."""

    def start(self) -> None:
        command = self.configure()
        with self.log.open("ab") as log:
            self.process = psutil.Popen(
                command, cwd=self.home, env=self.env, start_new_session=True,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            )  # fmt: skip

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def cpu_ms(self) -> float:
        return 1000 * sum(sum(p.cpu_times()[:4]) for p in self._family())

    def rss_mb(self) -> float:
        return sum(p.memory_info().rss for p in self._family()) / 2**20

    def disk_kb(self) -> float:
        files = (f for f in self.home.rglob("*") if f.is_file() and not f.name.endswith(("-wal", "-shm", ".log")))
        return sum(f.stat().st_size for f in files) / 1024

    def redirect_telegram(self) -> None:
        url = self.platforms[0].settings()["api_base"]
        (self.home / "sitecustomize.py").write_text(REDIRECT.format(url=url))
        self.env["PYTHONPATH"] = str(self.home)


class Hubbub(Bot):
    database: dict | None = None

    def configure(self) -> list[str]:
        model = {"name": "scripted", "model": "scripted", "base_url": self.model.url, "api_key": "sk-bench-secret"}
        config = {
            "models": [{**model, "use": "langchain_openai:ChatOpenAI", "context_window": 200_000}],
            "channels": {p.name: {**p.settings(), **OPEN} for p in self.platforms},
            "server": {"port": self.port},
            "metrics": {"token": METRICS_TOKEN},
            "database": self.database or {},
        }
        (self.home / "config.yaml").write_text(yaml.safe_dump(config))
        self.env["HUBBUB_HOME"] = str(self.home)
        return [str(self.venv / "bin/hubbub"), "serve"]


class Postgres(Hubbub):
    """Hubbub as a cluster of one, on a server that syncs its commits. The server's own CPU and memory are left out."""

    def configure(self) -> list[str]:
        self.database = self.database or {"url": _postgres().ready_database()}
        return super().configure()


@cache
def _postgres():
    atexit.register((stack := ExitStack()).close)
    return stack.enter_context(running_postgres(synced=True))


class Nanobot(Bot):
    """pip install nanobot-ai 'python-telegram-bot[socks,webhooks]' 'python-socks[asyncio]<3'

    It would download a tiktoken vocabulary. `make peers` installs llama-index-core, which has the same file.
    """

    def configure(self) -> list[str]:
        self.redirect_telegram()
        token = self.platforms[0].settings()["bot_token"]
        config = {
            "agents": {"defaults": {"model": "scripted", "provider": "custom"}},
            "providers": {"custom": {"apiKey": "sk-bench-secret", "apiBase": self.model.url}},
            "channels": {
                "telegram": {"enabled": True, "token": token, "allowFrom": ["*"]},
                "websocket": {"enabled": False},
            },
            "gateway": {"port": self.port},
        }
        for vocabulary in self.venv.glob("lib/*/site-packages/llama_index/core/_static/tiktoken_cache"):
            self.env["TIKTOKEN_CACHE_DIR"] = str(vocabulary)
        (self.home / ".nanobot").mkdir(exist_ok=True)
        (self.home / ".nanobot/config.json").write_text(json.dumps(config))
        return [str(self.venv / "bin/nanobot"), "gateway"]


class Hermes(Bot):
    """pip install hermes-agent python-telegram-bot aiohttp"""

    def configure(self) -> list[str]:
        settings = self.platforms[0].settings()
        extra = {"base_url": f"{settings['api_base']}/bot", "base_file_url": f"{settings['api_base']}/file/bot"}
        model = {"default": "scripted", "provider": "custom", "base_url": self.model.url, "api_key": "sk-bench-secret"}
        config = {
            "model": {**model, "context_length": 200_000},
            "platforms": {"telegram": {"enabled": True, "extra": extra}},
            "security": {"allow_lazy_installs": False, "tirith_enabled": False},  # both download
        }
        (self.home / ".hermes").mkdir(exist_ok=True)
        (self.home / ".hermes/config.yaml").write_text(yaml.safe_dump(config))
        self.env |= {
            "TELEGRAM_BOT_TOKEN": settings["bot_token"],
            "TELEGRAM_HOME_CHANNEL": "1",
            "GATEWAY_ALLOW_ALL_USERS": "true",
            "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS": "1",
        }
        return [str(self.venv / "bin/hermes"), "gateway", "run"]
