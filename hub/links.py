"""Keeps each account connected. One that breaks never touches another."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import aiohttp
import structlog
from cachetools import TTLCache

from channels.contract import Channel, Inbox
from channels.errors import BadCredentials, ChannelError, RetryLater
from channels.messages import Inbound, Sender
from hub import logs
from hub.delivery.guard import guarded
from hub.delivery.pacing import Pacing
from hub.seats import Seats
from hub.tasks import back_off
from storage import accounts
from storage.accounts import Account
from storage.database import Database, Unavailable

log = structlog.get_logger()
NETWORK_FAILURES = (aiohttp.ClientError, TimeoutError, ConnectionError)
IDENTIFY_SECONDS = 30
LOOK_UP_SECONDS = 3
COMPLETE_SECONDS = 10
STEADY_SECONDS = 10  # a connection that lasted this long clears the back-off


class Link:
    """One configured channel while the service runs."""

    account: Account  # known once the platform has said who we are

    def __init__(self, name: str, channel: Channel[Any]) -> None:
        self.name, self.channel = name, channel
        channel.guarded = partial(guarded, channel.http, channel.settings.proxy)
        self.state: Literal["starting", "up", "down", "failed"] = "starting"
        self.reason = ""
        self.held = False  # this process delivers for it
        self.standing_by = False  # until its holder is gone, whose state it shows meanwhile
        self.settled = asyncio.Event()  # identified, or known to have failed
        self.pacing = Pacing(channel.capabilities, enabled=channel.settings.rate_limit)
        self._senders: TTLCache[str, Sender] = TTLCache(10_000, 6 * 3600)

    def connected(self) -> None:
        if self.state != "up":
            log.info("channel is up", channel=self.name)
        self.state, self.reason = "up", ""

    async def run(self, db: Database, attach: Callable[[Link], Awaitable[Inbox]]) -> None:
        """`attach` is called when the account is known, and returns when this process is the one to listen."""
        inbox, failures = None, 0
        while True:
            began, asked = time.monotonic(), 0.0
            try:
                if not inbox:
                    await self._identify(db)
                    inbox = await attach(self)
                await self.channel.listen(inbox)
                problem = ""
            except BadCredentials as error:
                self.state, self.reason = "failed", logs.reason(error)
                log.error("channel failed: fix its settings", channel=self.name, reason=self.reason)
                self.settled.set()
                return
            except Exception as error:
                problem, asked = logs.reason(error), error.seconds if isinstance(error, RetryLater) else 0
                expected = isinstance(error, (ChannelError, Unavailable, *NETWORK_FAILURES))
                log.warning("channel is down", channel=self.name, reason=problem, exc_info=not expected)
            steady = self.state == "up" and time.monotonic() - began > STEADY_SECONDS
            failures = 0 if steady else failures + 1
            self.state, self.reason = "down", problem or "reconnecting"
            if failures or asked:  # else at once: some platforms drop what is sent in the gap
                await asyncio.sleep(max(asked, back_off(failures)))

    async def _identify(self, db: Database) -> None:
        async with asyncio.timeout(IDENTIFY_SECONDS):
            identity = await self.channel.identify()
        self.account = await db.write(
            accounts.register,
            platform=self.channel.settings.platform,
            bot_id=identity.id,
            team=identity.team,
            name=self.name,
            workspace=self.channel.settings.workspace,
            command_prefix=self.channel.capabilities.command_prefix,
        )

    async def look_up(self, sender: Sender) -> Sender:
        """The sender with a name and locale, as far as the platform tells."""
        if sender.name:
            return sender
        if sender.id not in self._senders:
            try:
                async with asyncio.timeout(LOOK_UP_SECONDS):
                    self._senders[sender.id] = await self.channel.look_up(sender)
            except Exception as error:  # noqa: BLE001 - whatever an adapter raises must not block the chat
                log.warning("no name for a sender", channel=self.name, reason=logs.reason(error))
                return sender
        found = self._senders[sender.id]
        return replace(sender, name=found.name, locale=found.locale, timezone=found.timezone)

    async def complete(self, message: Inbound) -> Inbound:
        """The message with its quote and its files' names, as far as the platform tells."""
        try:
            async with asyncio.timeout(COMPLETE_SECONDS):
                return await self.channel.complete(message)
        except Exception as error:  # noqa: BLE001 - as above
            log.warning("a message stays incomplete", channel=self.name, reason=logs.reason(error))
            return message


class Links:
    def __init__(self) -> None:
        self.all: list[Link] = []
        self.by_account: dict[int, Link] = {}
        self.local_only = False  # a client is running the service, for its own conversations alone
        self.shared = False  # with other processes
        self.seats = Seats()

    def holding(self, account_id: int) -> Link | None:
        return link if (link := self.by_account.get(account_id)) and link.held else None

    @property
    def chats(self) -> list[Link]:
        """The configured channels, without the terminal and the web."""
        return [link for link in self.all if link.channel.settings.platform not in (accounts.TERMINAL, accounts.DIRECT)]

    async def wait_for(self, account_id: int, seconds: float) -> Link | None:
        """A turn that resumes at start-up may be ahead of its channel."""
        waits = {asyncio.create_task(link.settled.wait()) for link in self.all if account_id not in self.by_account}
        deadline = time.monotonic() + seconds
        try:
            while waits and account_id not in self.by_account and (left := deadline - time.monotonic()) > 0:
                _, waits = await asyncio.wait(waits, timeout=left, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        return self.by_account.get(account_id)
