"""Offers Lark's CLI in private chats, and waits for people who are authorising it."""

import asyncio
from collections.abc import Coroutine, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import aiohttp
import structlog

from agent.settings import Sections
from agent.toolset import Diagnosis, Offer, Resources, Scope, Toolset

if TYPE_CHECKING:
    from agent.lark.grants import Grants

log = structlog.get_logger()
_PROMPT = (
    "Where a skill runs lark-cli, call lark_cli with its arguments instead: the shell does not have it. It acts as "
    "this person, never as the bot. Skip the skills' steps for setup and login: if it is not authorised or lacks a "
    "scope, ask the person to send /lark login, followed by the missing scopes."
)


async def _supervised(login: Coroutine[None, None, None]) -> None:
    try:
        await login
    except Exception:
        log.exception("a Lark login was not completed")


class Lark(Toolset):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._waiting: dict[str, asyncio.Task[None]] = {}
        self.drop_login = resources.db.news.everywhere("lark login ends", self._drop_here)

    @cached_property
    def grants(self) -> Grants:
        from agent.lark.grants import Grants

        return Grants(self.resources)

    @cached_property
    def _offer(self) -> Offer:
        from agent.lark.tools import Tools

        return Offer(Tools(self.resources, self.grants).all, _PROMPT)

    async def offer(self, scope: Scope) -> Offer:
        """Only where nobody else reads the answer."""
        return self._offer if scope.settings.lark.app_id and scope.turn.requester.audience == "person" else Offer()

    def attend(self, owner: str, login: Coroutine[None, None, None]) -> None:
        self.drop_login(owner)
        self._waiting[owner] = asyncio.create_task(_supervised(login))

    def _drop_here(self, owner: str) -> None:
        if login := self._waiting.pop(owner, None):
            login.cancel()

    async def run(self) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            for login in self._waiting.values():
                login.cancel()

    @classmethod
    async def diagnose(cls, home: Path, settings: Sections, http: aiohttp.ClientSession) -> Iterable[Diagnosis]:
        if not settings.lark.app_id:
            return ()
        from agent.lark.tools import diagnose

        return [await diagnose(home, settings.lark)]
