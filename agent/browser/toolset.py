"""Offers the browser's tools once it is enabled."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import aiohttp

from agent.kept import Keeping, Kept
from agent.settings import Sections
from agent.tools.base import ToolError
from agent.toolset import Diagnosis, Offer, Resources, Scope


def _all_in_use(most: int) -> ToolError:
    return ToolError(f"All {most} browser sessions are in use. Try again in a minute")


class Browser(Keeping):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources, Kept(lambda session: session.alive(), _all_in_use))
        self._chromiums = Kept[Any](lambda browser: browser.is_connected())

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            await self._chromiums.close()

    @cached_property
    def _offer(self) -> Offer:
        from agent.browser.tools import Tools

        return Tools(self.resources, self.kept, self._chromiums).offer

    async def offer(self, scope: Scope) -> Offer:
        return self._offer if scope.settings.browser.enabled else Offer()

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
