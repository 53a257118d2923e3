"""Brings in the outside agents once one is configured."""

import asyncio
import shutil
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import aiohttp

from agent.contract import Entry, Outcome, Turn
from agent.profile import Profile
from agent.settings import Sections
from agent.tools.base import ToolError
from agent.toolset import Diagnosis, Offer, Scope, Toolset

if TYPE_CHECKING:
    from agent.outside.delegating import Delegating


class Outside(Toolset):
    _used = False

    @cached_property
    def _delegating(self) -> "Delegating":
        from agent.outside.delegating import Delegating
        from agent.outside.sessions import Sessions

        self._used = True
        return Delegating(Sessions(self.resources))

    async def run(self) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            if self._used:
                await self._delegating.sessions.close()

    async def stand_in(self, turn: Turn, settings: Sections) -> Outcome | None:
        if not settings.outside.agents:
            return None
        if not (profile := Profile.of(self.resources.home, settings, turn.choices, turn.requester.role)).agent.outside:
            return None
        from agent.outside import backing

        return await backing.answer(self._delegating.sessions, turn, settings, profile)

    async def offer(self, scope: Scope) -> Offer:
        return await self._delegating.offer(scope) if scope.settings.outside.agents else Offer()

    async def brief(self, scope: Scope) -> Iterable[Entry]:
        return await self._delegating.brief(scope) if self._used else ()

    def open_threads(self) -> list[int]:
        return self._delegating.sessions.kept.threads if self._used else []

    def thread_ended(self, thread_id: int) -> None:
        if self._used:
            self._delegating.sessions.kept.drop(thread_id)

    @classmethod
    async def diagnose(cls, home: Path, settings: Sections, http: aiohttp.ClientSession) -> Iterable[Diagnosis]:
        from agent.kept import imported

        try:
            if settings.outside.agents:
                await imported("acp", "acp")
        except ToolError as error:
            return [Diagnosis(False, str(error))]
        return [
            Diagnosis(True, f"{name} is {found}")
            if (found := shutil.which(agent.command))
            else Diagnosis(False, f"{name}: {agent.command} was not found", "Install it, or give its full path.")
            for name, agent in settings.outside.agents.items()
        ]
