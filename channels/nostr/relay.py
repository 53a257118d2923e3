"""One socket to one relay. Not the SDK's client, which hides refusals and drops events when its reader lags."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import aiohttp
import orjson
from yarl import URL

from channels.errors import BadCredentials, ChannelError, Rejected, RetryLater, UnknownOutcome
from channels.nostr.events import AUTH, Event, Json, Signer, verified
from channels.transport import network, open_socket, why_lost

log = logging.getLogger(__name__)

PING_SECONDS = 20.0  # of silence before a ping; the pong is due in half as long again
ANSWER_SECONDS = 10.0


class About(NamedTuple):
    """What a relay says of itself (NIP-11)."""

    has_rooms: bool = False
    shows_edits: bool = False
    key: str = ""
    full_page: int = 100  # an answer of this many events may have been cut


class LoginFirst(Rejected):
    """The relay serves this request only after a NIP-42 login."""


class ShutOut(Rejected):
    """The bot's key may not read or write this."""


Listener = Callable[[Event | ChannelError], None]  # gets a subscription's live events, then why it ended


@dataclass
class _Request:
    listener: Listener | None = None
    stored: list[Event] = field(default_factory=list)
    error: ChannelError | None = None
    answered: asyncio.Event = field(default_factory=asyncio.Event)

    def end(self, error: ChannelError | None) -> None:
        if not self.answered.is_set():
            self.error = error
            self.answered.set()
        elif error and self.listener and not self.error:
            self.listener(error)


def web_address(url: str) -> URL:
    """With at least "/" for a path, or the request that a proxy passes on would have none."""
    return URL("http" + url.removeprefix("ws") + "/" * (url.count("/") == 2))


async def describe(http: aiohttp.ClientSession, url: str) -> About:
    headers, timeout = {"Accept": "application/nostr+json"}, aiohttp.ClientTimeout(total=ANSWER_SECONDS)
    # Some relays hang up on anything but a WebSocket.
    with network(url), suppress(aiohttp.ServerDisconnectedError, ValueError, TypeError, AttributeError):
        async with http.get(web_address(url), headers=headers, timeout=timeout) as response:
            if response.status == 429 or response.status >= 500:
                raise RetryLater(f"{url} answered HTTP {response.status}")
            info = orjson.loads(await response.read())
        page = min(100, (info.get("limitation") or {}).get("max_limit") or 100)
        return About(29 in info.get("supported_nips", ()), "buzz" in info.get("software", ""), info.get("self"), page)
    return About()


@asynccontextmanager
async def connect(http: aiohttp.ClientSession, url: str, signer: Signer) -> AsyncIterator[Relay]:
    socket = await open_socket(http, url, web_address(url), heartbeat=PING_SECONDS)
    relay = Relay(url, socket, signer)
    reading = asyncio.create_task(relay.read())
    try:
        yield relay
    finally:
        reading.cancel()
        await asyncio.wait([reading])
        await socket.close()


class Relay:
    about = About()

    def __init__(self, url: str, socket: aiohttp.ClientWebSocketResponse, signer: Signer) -> None:
        self.url, self._socket, self._signer = url, socket, signer
        self._subscriptions: dict[str, _Request] = {}
        self._publishing: dict[str, _Request] = {}
        self._login, self._login_id = _Request(), ""
        self._numbers = count()

    async def publish(self, event: Event) -> None:
        try:
            await self._ask(self._publishing, event.id, ["EVENT", event._asdict()])
        finally:
            self._publishing.pop(event.id, None)

    async def offer(self, event: Event) -> None:
        """Publish without waiting to hear whether it was taken."""
        with suppress(ChannelError):
            await self._send(["EVENT", event._asdict()])

    async def query(self, wanted: Json) -> list[Event]:
        name = f"query{next(self._numbers)}"
        try:
            return await self._ask(self._subscriptions, name, ["REQ", name, wanted])
        finally:
            await self.unsubscribe(name)

    async def newest(self, kind: int, author: str) -> Event | None:
        found = await self.query({"kinds": [kind], "authors": [author]})
        matching = (event for event in found if (event.kind, event.pubkey) == (kind, author))
        return max(matching, key=lambda event: event.created_at, default=None)

    async def subscribe(self, name: str, wanted: Json, listener: Listener) -> list[Event]:
        """Returns the first page of stored events."""
        return await self._ask(self._subscriptions, name, ["REQ", name, wanted], listener)

    async def unsubscribe(self, name: str) -> None:
        if self._subscriptions.pop(name, None):
            with suppress(ChannelError):
                await self._send(["CLOSE", name])

    async def _ask(
        self, table: dict[str, _Request], key: str, frame: list[object], listener: Listener | None = None
    ) -> list[Event]:
        async def attempt() -> list[Event]:
            request = table[key] = _Request(listener)
            await self._send(frame)
            await self._outcome(request)
            stored, request.stored = request.stored, []
            return stored

        try:
            return await attempt()
        except LoginFirst:
            await self._outcome(self._login)
            return await attempt()

    async def _outcome(self, request: _Request) -> None:
        with network(self.url):
            async with asyncio.timeout(ANSWER_SECONDS):
                await request.answered.wait()
        if request.error:
            raise request.error

    async def _send(self, frame: list[object]) -> None:
        with network(self.url):
            await self._socket.send_frame(orjson.dumps(frame), aiohttp.WSMsgType.TEXT)

    async def read(self) -> None:
        """Never waits for the database, as a relay drops a client that stops reading."""
        try:
            with suppress(ChannelError):
                async for frame in self._socket:
                    if frame.type is aiohttp.WSMsgType.TEXT:
                        await self._on_frame(frame.data)
        finally:
            lost = UnknownOutcome(why_lost(self.url, self._socket))
            for request in (*self._subscriptions.values(), *self._publishing.values()):
                request.end(self._login.error or lost)
            self._login.end(lost)

    async def _on_frame(self, text: str) -> None:
        try:
            frame = orjson.loads(text)
        except ValueError:
            frame = None
        match frame:
            case ["EVENT", str(name), raw]:
                self._on_event(name, raw)
            case ["EOSE", str(name), *_]:
                if request := self._subscriptions.get(name):
                    request.end(None)
            case ["CLOSED", str(name), str(reason)]:
                if request := self._subscriptions.pop(name, None):
                    request.end(self._refusal(reason))
            case ["OK", str(event_id), False, str(reason)]:
                self._on_verdict(event_id, None if reason.startswith("duplicate:") else self._refusal(reason))
            case ["OK", str(event_id), True, *_]:  # some relays give no reason
                self._on_verdict(event_id, None)
            case ["AUTH", str(challenge)]:
                if not self._login_id:  # a socket gets one attempt
                    proof = self._signer.sign(AUTH, [["relay", self.url], ["challenge", challenge]])
                    self._login_id = proof.id
                    await self._send(["AUTH", proof._asdict()])
            case ["NOTICE", str(reason)]:
                log.info("%s says: %.200s", self.url, reason)
                # Buzz throttles an event with a notice that does not say which one it means.
                if reason.startswith("rate-limited:") and len(self._publishing) == 1:
                    next(iter(self._publishing.values())).end(self._refusal(reason))
            case _:
                log.warning("Skipped a frame from %s that could not be parsed", self.url)

    def _on_event(self, name: str, raw: object) -> None:
        if not (request := self._subscriptions.get(name)):
            return
        if not (event := verified(raw)):
            log.warning("Skipped a forged or malformed event from %s", self.url)
        elif not request.answered.is_set():
            request.stored.append(event)
        elif request.listener:
            request.listener(event)

    def _on_verdict(self, event_id: str, error: ChannelError | None) -> None:
        if event_id == self._login_id:
            advice = "have its admin add the key, and check private_key and this machine's clock"
            self._login.end(BadCredentials(f"{error}: {advice}") if isinstance(error, Rejected) else error)
        elif request := self._publishing.get(event_id):
            request.end(error)

    def _refusal(self, reason: str) -> ChannelError:
        text, prefix = f"{self.url} says {reason[:200]!r}", reason.partition(":")[0]
        if prefix in ("rate-limited", "error", ""):
            wait = re.search(r"retry in (\d{1,4})s", reason)
            return RetryLater(text, int(wait[1]) if wait else 0)
        return {"auth-required": LoginFirst, "restricted": ShutOut}.get(prefix, Rejected)(text)
