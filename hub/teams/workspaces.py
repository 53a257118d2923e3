"""Teams that are added while running. Each is modelled on a channel in config.yaml, and has its own workspace."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, cast

import structlog
from sqlalchemy import Connection

from channels.contract import Channel
from channels.settings import ChannelSettings
from channels.teams import Installable
from commands.registry import Added
from commands.voice import Refusal, later
from hub import logs
from hub.config.live import Config
from hub.config.schema import adapter
from hub.links import Link, Links
from hub.network import open_session
from hub.tasks import cancel
from hub.teams.sharing import asking
from storage import accounts, codes, people, secrets, teams
from storage.database import Database
from storage.secrets import Unreadable, Vault

log = structlog.get_logger()
CODE_SECONDS = 24 * 3600
REDIRECT_PATH = "/install"
_INVITATION, _CREDENTIALS = "invitation", "credentials"


class Workspaces:
    """Also the commands' `Workspaces`."""

    def __init__(
        self, db: Database, config: Config, links: Links, vault: Vault, run: Callable[[Link], asyncio.Task[None]]
    ) -> None:
        self._db, self._config, self._links, self._vault, self._run = db, config, links, vault, run
        self._running: dict[str, tuple[Link, asyncio.Task[None]]] = {}
        self._changing = asyncio.Lock()
        db.news.on_change("workspaces", self._follow)

    async def _follow(self, replaced: str = "") -> None:
        """Do as another process has done."""
        async with self._changing:
            for name in self._running.keys() - ((await self._db.read(teams.installed)).keys() - {replaced}):
                await self._disconnect(name)
            await self.start()

    async def start(self) -> None:
        for name, modelled_on in (await self._db.read(teams.installed)).items():
            if name in self._running:
                continue
            try:
                self._connect(name, modelled_on, json.loads(await self._vault.get(_owner(name), _CREDENTIALS) or ""))
            except Unreadable as error:
                log.error("a workspace stays off", workspace=name, reason=logs.reason(error))

    async def add(self, sealed: str) -> Added:
        try:
            given = json.loads(await self._vault.unseal(sealed))
        except Unreadable, ValueError:
            message = later("Tokens do not belong in a chat. On the server, run `hubbub workspace add`.")
            raise Refusal(message) from None
        return await self._add(given, installer="")

    async def invite(self) -> str:
        back_to = self._back_to()
        async with self._app() as app:
            state = await self._db.write(codes.issue, _INVITATION, CODE_SECONDS)
            return app.invitation(state, back_to)

    async def accept(self, state: str, code: str) -> None:
        """Finish an invited installation."""
        if not await self._db.write(codes.redeem, state, _INVITATION):
            raise Refusal(later("This invitation is wrong, used or expired. Ask for another."))
        async with self._app() as app:
            installed = await app.install(code, self._back_to())
        await self._add(installed.credentials, installed.installer)

    async def remove(self, name: str) -> None:
        def forget(db: Connection) -> None:
            teams.uninstall(db, name)
            secrets.forget_all(db, _owner(name))

        async with self._changing:
            await self._db.write(forget)
            self._db.news.tell("workspaces")
            await self._disconnect(name)

    async def _add(self, given: Mapping[str, str], installer: str) -> Added:
        modelled_on, model = self._model()
        own = _installable(model).credentials(given)
        async with self._opened(model.model_copy(update=own)) as channel:
            identity = await channel.identify()
        name, configured = f"{model.platform}-{identity.team}", self._config.settings.channels
        same_team = await self._db.read(accounts.names_in_team, model.platform, identity.team)
        if {name, *same_team} & configured.keys() or own.items() <= dict(model).items():
            raise Refusal(later("That team is in config.yaml already."))

        def install(db: Connection) -> str:
            teams.install(db, name, modelled_on)
            account = accounts.register(
                db,
                platform=model.platform,
                bot_id=identity.id,
                team=identity.team,
                name=name,
                workspace=name,
                command_prefix=channel.capabilities.command_prefix,
            )
            if people.has_chat_admin(db, account.workspace_id):
                return ""
            if installer:
                people.pair(db, account, installer, "", "admin")
                return ""
            return codes.issue(db, codes.for_admin_of(account.workspace_id), CODE_SECONDS)

        async with self._changing:
            await self._vault.put(_owner(name), _CREDENTIALS, json.dumps(given))
            admin_code = await self._db.write(install)
            self._db.news.tell("workspaces", name)
            await self._disconnect(name)
            self._connect(name, modelled_on, given)
        return Added(name, admin_code)

    def _connect(self, name: str, modelled_on: str, given: Mapping[str, str]) -> None:
        if not (model := next((link.channel for link in self._links.all if link.name == modelled_on), None)):
            log.warning("a workspace stays off while its channel is", workspace=name, channel=modelled_on)
            return
        apart = {"workspace": name, "allowed_users": (), "allowed_bots": ()}
        own = _installable(model.settings).credentials(given) | apart
        self._config.added[name] = (modelled_on, own)
        self._links.all.append(link := Link(name, type(model)(model.settings.model_copy(update=own), model.http)))
        self._running[name] = link, self._run(link)

    async def _disconnect(self, name: str) -> None:
        if name in self._running:
            link, task = self._running.pop(name)
            await cancel([task])
            del self._config.added[name]
            self._links.all.remove(link)
            self._links.by_account = {key: each for key, each in self._links.by_account.items() if each is not link}

    def _model(self) -> tuple[str, ChannelSettings]:
        for name, settings in self._config.settings.channels.items():
            if issubclass(adapter(settings.platform), Installable):
                return name, settings
        raise Refusal(later("Set up the first Slack workspace with `hubbub setup`. Further ones are modelled on it."))

    def _back_to(self) -> str:
        if not (root := self._config.settings.server.public_url):
            raise Refusal(later("An invitation needs server.public_url. Without one, run `hubbub workspace add`."))
        return root + REDIRECT_PATH

    @asynccontextmanager
    async def _app(self) -> AsyncIterator[Installable]:
        async with self._opened(self._model()[1]) as channel:
            yield cast(Installable, channel)

    @asynccontextmanager
    async def _opened(self, settings: ChannelSettings) -> AsyncIterator[Channel[Any]]:
        """With a session of its own, since the terminal can add a team while no channel is running."""
        async with asking(), open_session(settings.proxy, settings.ca_file) as http:
            yield adapter(settings.platform)(settings, http)


def _installable(settings: ChannelSettings) -> type[Installable]:
    return cast(type[Installable], adapter(settings.platform))


def _owner(name: str) -> str:
    return f"channel:{name}"
