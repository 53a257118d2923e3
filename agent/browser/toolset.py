"""Offers the browser's tools once it is enabled."""

import asyncio
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import aiohttp

from agent.settings import Sections
from agent.tools.base import ToolError
from agent.toolset import Diagnosis, Offer, Scope, Toolset

if TYPE_CHECKING:
    from agent.browser.tools import Tools


class Browser(Toolset):
    _tools: "Tools | None" = None

    async def run(self) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            if self._tools:
                await self._tools.close()

    async def offer(self, scope: Scope) -> Offer:
        if not scope.settings.browser.enabled:
            return Offer()
        if not self._tools:
            from agent.browser.tools import Tools

            self._tools = Tools(self.resources)
        return self._tools.offer

    def open_threads(self) -> list[int]:
        return self._tools.sessions.threads if self._tools else []

    def thread_ended(self, thread_id: int) -> None:
        if self._tools:
            self._tools.sessions.drop(thread_id)

    @classmethod
    async def diagnose(cls, home: Path, settings: Sections, http: aiohttp.ClientSession) -> Iterable[Diagnosis]:
        if not settings.browser.enabled:
            return ()
        from agent.browser.tools import load

        try:
            async with (await load()).chromium(settings.browser) as running:
                return [Diagnosis(True, f"Chromium {running.version}")]
        except ToolError as error:
            return [Diagnosis(False, str(error))]
