"""Brings in the outside agents once one is configured."""

import shutil
from collections.abc import Iterable
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import aiohttp

from agent.contract import Entry, Outcome, Turn
from agent.extras import needs_extra
from agent.kept import Keeping, Kept
from agent.outside.notices import Trouble, later
from agent.profile import Profile
from agent.settings import Sections
from agent.toolset import Diagnosis, Offer, Resources, Scope

if TYPE_CHECKING:
    from agent.outside.delegating import Delegating


def _all_in_use(most: int) -> Exception:
    return Trouble(later("All {most} sessions with outside agents are in use. Try again in a minute."), most=most)


class Outside(Keeping):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources, Kept(lambda session: session.alive(), _all_in_use))

    @cached_property
    def _delegating(self) -> Delegating:
        from agent.outside.delegating import Delegating
        from agent.outside.sessions import Sessions

        return Delegating(Sessions(self.resources, self.kept))

    async def stand_in(self, turn: Turn, settings: Sections) -> Outcome | None:
        if not settings.outside.agents:
            return None
        if not (profile := Profile.of(self.resources.home, settings, turn.choices, turn.requester.role)).agent.outside:
            return None
        from agent.outside import backing

        try:
            return await backing.answer(self._delegating.sessions, turn, settings, profile)
        finally:
            self.finished(turn)

    async def offer(self, scope: Scope) -> Offer:
        return await self._delegating.offer(scope) if scope.settings.outside.agents else Offer()

    async def brief(self, scope: Scope) -> Iterable[Entry]:
        return await self._delegating.brief(scope) if scope.settings.outside.agents else ()

    @classmethod
    async def diagnose(cls, home: Path, settings: Sections, http: aiohttp.ClientSession) -> Iterable[Diagnosis]:
        if settings.outside.agents and not find_spec("acp"):
            return [Diagnosis(False, needs_extra("An outside agent", "acp"))]
        return [
            Diagnosis(True, f"{name} is {found}")
            if (found := shutil.which(agent.command))
            else Diagnosis(False, f"{name}: {agent.command} was not found", "Install it, or give its full path.")
            for name, agent in settings.outside.agents.items()
        ]
