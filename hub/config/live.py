"""The settings in force. An edit applies to the next message; a bad edit changes nothing."""

import os

import aiohttp
import structlog

from agent.hooks import Hooks
from agent.models import Models
from agent.models.loading import silence_langchain
from agent.network import CA_VARIABLES, ca_bundle
from agent.profile import agent_names
from channels.settings import ChannelSettings
from hub import logs
from hub.config.reading import read_document, read_env, read_settings
from hub.config.saving import Changed, holding, stamps
from hub.config.schema import Settings
from hub.home import Home, StartError
from storage.accounts import Account

log = structlog.get_logger()
LIVE_KEYS = ("allowed_users", "allowed_bots", "allow_team", "agent", "model")


def _needing_restart(settings: Settings) -> object:
    return settings.server, settings.database, settings.queue, settings.logging, settings.plugins, settings.tracing


class Config:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.hooks = Hooks()  # filled as plug-ins and tracers are attached, and shared by every build of the models
        self.inherited = {name: value for name, value in os.environ.items() if value}
        self._stamps = stamps(home)
        self._exported: dict[str, str] = {}
        self._had_keys = False
        self._http: aiohttp.ClientSession | None = None
        self._settings = self._read()
        # Teams' channels: the model for each, and what differs.
        self.added: dict[str, tuple[str, dict[str, object]]] = {}
        self.problem = ""  # why the file on disk is not the one in force

    def use(self, http: aiohttp.ClientSession) -> None:
        """Build the models. The session comes later than the settings, as .env may name its proxy."""
        self._http = http
        self._models = self.build_models(self._settings)

    @property
    def settings(self) -> Settings:
        self._refresh()
        return self._settings

    @property
    def models(self) -> Models:
        self._refresh()
        return self._models

    def channel(self, name: str) -> ChannelSettings | None:
        """The settings of a channel in config.yaml, or of a team that was added while running."""
        modelled_on, own = self.added.get(name, (name, None))
        found = self.settings.channels.get(modelled_on)
        return found.model_copy(update=own) if found and own else found

    def defaults(self, account: Account) -> dict[str, str]:
        """A channel's own choices, which people's choices override."""
        channel = self.channel(account.name)
        return {"agent": channel.agent, "channel_model": channel.model} if channel else {}

    def _read(self) -> Settings:
        saved, document = read_env(self.home), read_document(self.home)
        if self._had_keys and not document:  # an editor is halfway through saving
            raise StartError(f"{self.home.config} is empty or gone")
        env = saved | self.inherited
        if bundle := ca_bundle(env):  # each library reads only one or two of its names
            saved = dict.fromkeys((*CA_VARIABLES, "GIT_SSL_CAINFO"), bundle) | saved
        logs.hide_secrets_in(env)
        settings = read_settings(self.home, env, document)
        logs.hide_secrets_in(settings.model_dump())
        # Model classes and proxy look-ups read the environment themselves.
        for name in self._exported.keys() - saved.keys():
            os.environ.pop(name, None)
        self._exported = {name: value for name, value in saved.items() if name not in self.inherited}
        os.environ.update(self._exported)
        silence_langchain()
        self._had_keys = bool(document)
        return settings

    def build_models(self, settings: Settings) -> Models:
        assert self._http
        agents, models = agent_names(self.home.root, settings), [model.name for model in settings.models]
        named = [("agent.default", settings.agent.default, agents)]
        for name, channel in settings.channels.items():
            named += [
                (f"channels.{name}.agent", channel.agent, agents),
                (f"channels.{name}.model", channel.model, models),
            ]
        for key, value, known in named:
            if value and value not in known:
                raise StartError(f"{self.home.config}: {key}: there is no {value!r}; use one of {', '.join(known)}")
        try:
            return Models(settings.models, self._http, self.hooks)
        except ValueError as error:
            raise StartError(f"{self.home.config}: {logs.redact(str(error))}") from None

    def _refresh(self) -> None:
        if (now := stamps(self.home)) == self._stamps or not self._http:
            return
        try:
            with holding(self.home, to_write=False):
                self._stamps = now
                settings = self._read()
            self._models = self.build_models(settings)
        except Changed:  # the next look will see all of it
            return
        except StartError as error:
            self.problem = str(error)
            log.error("the edit is ignored, and the last good settings stay in force", problem=self.problem)
            return
        log.info("settings reloaded", restart_needed=_needing_restart(settings) != _needing_restart(self._settings))
        self._settings, self.problem = settings, ""
