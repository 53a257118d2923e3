"""News about the team and the app, the App Home tab, and the agent's status."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from channels.errors import BadCredentials, ChannelError
from channels.markdown import Document, to_text
from channels.messages import Address
from channels.slack.api import Api, Json
from channels.slack.directory import Directory
from channels.teams import Host

log = logging.getLogger(__name__)

SECTION_CHARACTERS = 3000
MOST_SECTIONS = 10  # under one title
STATUS_SECONDS = 3


class News:
    host: Host

    def __init__(self, api: Api, directory: Directory) -> None:
        self._api, self._directory = api, directory

    async def hear(self, envelope: Json, tasks: asyncio.TaskGroup) -> None:
        match envelope:
            case {"payload": {"event": {"type": "user_change", "user": {"id": str(user)} as described}}}:
                await self.host.changed(user, self._directory.note(described))
            case {"payload": {"event": {"type": "app_uninstalled" | "tokens_revoked"}}}:
                tasks.create_task(self._check_token())
            case {"payload": {"event": {"type": "app_home_opened", "tab": "home", "user": user, "channel": chat}}}:
                tasks.create_task(self._publish(user, chat))

    async def _check_token(self) -> None:
        """The news may be about another token, or from before a reinstall."""
        try:
            await self._api.get("auth.test")
        except BadCredentials:
            raise
        except ChannelError as error:
            log.warning("Could not check whether the token still works: %s", error)

    async def _publish(self, user: str, chat: str) -> None:
        try:
            view = {"type": "home", "blocks": _blocks(await self.host.home(user, chat))}
            await self._api.post("views.publish", user_id=user, view=view)
        except Exception:  # a page must not end the connection
            log.exception("Could not show the App Home tab")


def _blocks(sections: Sequence[tuple[str, Document]]) -> list[Json]:
    """As plain text, since views take no Markdown block."""
    blocks: list[Json] = []
    for title, document in sections:
        text = to_text(document)
        starts = range(0, len(text), SECTION_CHARACTERS)[:MOST_SECTIONS]
        pieces = [("header", title), *(("section", text[start : start + SECTION_CHARACTERS]) for start in starts)]
        blocks += [{"type": kind, "text": {"type": "plain_text", "text": piece}} for kind, piece in pieces]
    return blocks


async def show_status(api: Api, to: Address, status: Literal["processing", "active"]) -> None:
    """While an agent app's thread is `processing`, Slack shows that, with a stop button."""
    if to.topic:
        with suppress(ChannelError, TimeoutError):
            async with asyncio.timeout(STATUS_SECONDS):
                await api.post("agents.sessions.setStatus", channel_id=to.chat, thread_ts=to.topic, status=status)
