"""Asks the plug-ins' authorisation providers. They can only take away from what a role allows."""

import asyncio
import glob
from functools import cached_property
from typing import Any, cast

import structlog

from agent.contract import Outcome, Requester
from agent.hooks import Proceed, TurnCall
from agent.profile import AllOf, models_for, permits
from agent.settings import Rights, Roles, Sections
from agent.toolset import Resources
from agent.transcript import void_entry
from hub.plugins.contract import Plugin, PluginSettings
from hub.turns.turn import Turn
from storage import people

log = structlog.get_logger()
ANSWER_SECONDS = 5.0
NOTHING = Rights(commands=(), tools=(), skills=(), models=())


class _Narrowed(Roles):
    limits: tuple[Rights, ...]
    models: tuple[str, ...]  # by name, as a role whose patterns match no model gets the default

    def of(self, role: str) -> Rights:
        each = (super().of(role), *self.limits)
        lists: dict[str, Any] = {
            key: AllOf(getattr(one, key) for one in each) for key in ("commands", "tools", "skills")
        }
        return Rights.model_construct(**lists, models=tuple(map(glob.escape, self.models)))


class Authorisation(Plugin[PluginSettings]):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources, PluginSettings())

    @cached_property
    def _providers(self) -> list[Plugin[Any]]:
        return [each for each in self.queue.desk.toolsets if isinstance(each, Plugin) and each.overrides("rights")]

    async def narrow(self, who: Requester, settings: Sections) -> Sections:
        if not self._providers:
            return settings
        limits, own = await self._limits(who), models_for(settings, who.role)
        models = tuple(name for name in own if all(permits(limit.models, name) for limit in limits))
        roles = _Narrowed(member=settings.roles.member, guest=settings.roles.guest, limits=limits, models=models)
        return settings.model_copy(update={"roles": roles})

    async def around_turn(self, call: TurnCall, proceed: Proceed[TurnCall, Outcome]) -> Outcome:
        settings = await self.narrow(call.turn.requester, call.settings)
        if isinstance(roles := settings.roles, _Narrowed) and settings.models and not roles.models:
            say = cast(Turn, call.turn).to.voice.say
            return Outcome("denied", say("I may not answer you at the moment. Please ask an admin."), [void_entry()])
        return await proceed(call._replace(settings=settings))

    async def _limits(self, who: Requester) -> tuple[Rights, ...]:
        accounts = await self.resources.db.read(people.identities_of, who.person_id)

        async def ask(provider: Plugin[Any]) -> Rights:
            try:
                async with asyncio.timeout(ANSWER_SECONDS):
                    return Rights.model_validate(await provider.rights(who, accounts))
            except Exception:
                log.exception("an authorisation provider failed, so all is denied", plugin=type(provider).__name__)
                return NOTHING

        return tuple(await asyncio.gather(*map(ask, self._providers)))
