"""The configured relays together. The channel is up while any one of them is."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress

import aiohttp
import orjson

from channels.contract import Inbox
from channels.errors import BadCredentials, ChannelError, Rejected, RetryLater, UnknownOutcome
from channels.nostr.events import INBOX_RELAYS, PROFILE, WRAP, Event, Signer, display_name
from channels.nostr.inbound import DEFAULT_NAME, Reader
from channels.nostr.listening import Watch
from channels.nostr.relay import Relay, connect, describe
from channels.transport import task_group

log = logging.getLogger(__name__)

REJOIN_SECONDS = 15.0  # the hub reconnects whole channels, so one relay among several is brought back here
CONNECTING_SECONDS = 3.0


def summary(errors: Sequence[ChannelError]) -> ChannelError:
    """One error for several relays: final only if each of theirs is."""
    reason = "; ".join(map(str, errors))
    if any(isinstance(error, UnknownOutcome) for error in errors):
        return UnknownOutcome(reason)
    if waits := [error.seconds for error in errors if isinstance(error, RetryLater)]:
        return RetryLater(reason, min(waits))
    return (BadCredentials if all(isinstance(error, BadCredentials) for error in errors) else Rejected)(reason)


async def first_success[T](attempts: Iterable[Awaitable[T]]) -> T:
    tasks, errors = [asyncio.ensure_future(attempt) for attempt in attempts], []
    try:
        for next_done in asyncio.as_completed(tasks):
            try:
                return await next_done
            except ChannelError as error:
                errors.append(error)
        raise summary(errors)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Pool:
    def __init__(self, http: aiohttp.ClientSession, urls: Sequence[str], signer: Signer) -> None:
        self._http, self._urls, self._signer = http, urls, signer
        self._started = time.time()
        self._reader = Reader(signer.pubkey)
        self._state: dict[str, str] = {}
        self._up: dict[str, Relay] = {}
        self._down: dict[str, ChannelError] = {}
        self._changed = asyncio.Event()

    async def probe(self, url: str) -> None:
        """On a socket of its own: a relay serves any number for one key."""
        async with connect(self._http, url, self._signer) as relay:
            await relay.query({"kinds": [WRAP], "#p": [self._signer.pubkey], "limit": 1})

    async def among(self, urls: Sequence[str]) -> list[Relay]:
        """Those that are connected. After a restart the outbox is a moment ahead of the sockets."""
        with suppress(TimeoutError):
            async with asyncio.timeout(CONNECTING_SECONDS):
                while not (relays := [self._up[url] for url in urls if url in self._up]):
                    self._changed.clear()
                    await self._changed.wait()
                return relays
        raise RetryLater(f"not connected to {', '.join(urls)}")

    async def newest(self, kind: int, author: str) -> Event | None:
        """Of all that the relays hold. A process that does not listen asks on sockets of its own."""

        async def visit(url: str) -> Event | None:
            async with connect(self._http, url, self._signer) as relay:
                return await relay.newest(kind, author)

        asked = [relay.newest(kind, author) for relay in self._up.values()] or [*map(visit, self._urls)]
        answers = await asyncio.gather(*asked, return_exceptions=True)
        passing = [each for each in answers if isinstance(each, BaseException) and not isinstance(each, Rejected)]
        if len(passing) == len(answers):
            raise passing[0]
        return max((each for each in answers if isinstance(each, Event)), key=lambda e: e.created_at, default=None)

    async def listen(self, inbox: Inbox) -> None:
        if not self._state:
            self._state = {"first": str(self._started)} | await inbox.state()
        await inbox.accept(state={"first": self._state["first"]})
        self._down.clear()
        async with task_group() as tasks:
            for url in self._urls:
                tasks.create_task(self._keep(url, inbox))

    async def _keep(self, url: str, inbox: Inbox) -> None:
        while True:
            try:
                await self._hold(url, inbox)
            except ChannelError as error:
                known, self._down[url] = url in self._down, error
                if len(self._down) == len(self._urls):
                    raise summary(list(self._down.values())) from None
                if not known:
                    log.warning("One relay is down: %s", error)
                await asyncio.sleep(max(REJOIN_SECONDS, error.seconds if isinstance(error, RetryLater) else 0))

    async def _hold(self, url: str, inbox: Inbox) -> None:
        about = await describe(self._http, url)
        async with connect(self._http, url, self._signer) as relay:
            relay.about = about
            if about.has_rooms:
                await self._introduce(relay)
            watch = Watch(relay, self._signer, self._reader, inbox, self._state)
            listing = asyncio.create_task(self._list_inboxes(relay))
            try:
                self._up[url] = relay
                self._changed.set()
                await watch.catch_up()
                self._down.pop(url, None)
                inbox.connected()
                await watch.run()
            finally:
                del self._up[url]
                listing.cancel()

    async def _introduce(self, relay: Relay) -> None:
        """Learn the name that mentions use, or publish one."""
        with suppress(Rejected):
            if not (profile := await relay.newest(PROFILE, self._signer.pubkey)):
                content = orjson.dumps({"name": DEFAULT_NAME, "bot": True}).decode()
                await relay.offer(self._signer.sign(PROFILE, [], content))
            elif name := display_name(profile):
                self._reader.names.add(name)

    async def _list_inboxes(self, relay: Relay) -> None:
        """Clients write only to the relays that a key lists. A workspace's address is kept off a public list."""
        abouts = await asyncio.gather(*(describe(self._http, url) for url in self._urls), return_exceptions=True)
        answers = zip(self._urls, abouts, strict=True)
        inboxes = {url for url, about in answers if not isinstance(about, BaseException) and not about.has_rooms}
        try:
            current = await relay.newest(INBOX_RELAYS, self._signer.pubkey)
            listed = {*current.values("relay")} if current else set()
            if (wanted := (inboxes | listed.intersection(self._urls)) or {relay.url}) != listed:
                await relay.publish(self._signer.sign(INBOX_RELAYS, [["relay", url] for url in sorted(wanted)]))
        except ChannelError as error:
            log.info("The list of relays for private messages was not published: %s", error)
