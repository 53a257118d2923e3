"""The Nostr adapter."""

import asyncio
import hmac
import math
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from typing import Any

import aiohttp
import orjson
from cachetools import TTLCache
from yarl import URL

from channels.contract import Advice, Capabilities, Channel, Identity, Inbox, Operator, Rate, Streaming
from channels.errors import BadCredentials, ChannelError, PreviewGone, Rejected, recast
from channels.markdown import Document, to_markdown, to_text
from channels.messages import Address, Attachment, Part, Preview, Sender, Upload
from channels.nostr import events
from channels.nostr.events import KEY_TAG, Event, Signer, Tags
from channels.nostr.files import Blossom
from channels.nostr.inbound import IN_FORUM, IN_PRIVATE, Room, room_of
from channels.nostr.pool import Pool, first_success
from channels.nostr.relay import Relay, connect, describe, web_address
from channels.nostr.settings import NostrSettings

STALE_SECONDS = 600  # Buzz refuses an event that is 900 seconds old
MOST_INBOXES = 3


class Nostr(Channel[NostrSettings]):
    title = "Nostr"
    settings_model = NostrSettings
    setup_steps = (
        "1. The bot needs a key of its own, which can be made here.\n"
        "2. For Buzz, have an admin add the bot's public key to the workspace and its channels.\n"
        "3. List the relays, separated by commas: your Buzz relay, and an ordinary one for private messages."
    )
    capabilities = Capabilities(
        max_text=24_000,  # wrapped, that stays under the 64 KiB that relays commonly take
        max_upload=50 << 20,
        idempotent_seconds=math.inf,
        reads_back=True,
        account_rate=Rate(30, 60),  # a burst and a minute's refill make Buzz's 60
        preview_rate=Rate(15, 60),
        preview_seconds=3,
    )

    def __init__(self, settings: NostrSettings, http: aiohttp.ClientSession) -> None:
        super().__init__(settings, http)
        self._inboxes: TTLCache[str, list[str]] = TTLCache(10_000, 600)
        self._edited_at: TTLCache[str, int] = TTLCache(10_000, 600)

    @classmethod
    async def sign_in(cls, given: Mapping[str, Any], http: aiohttp.ClientSession, operator: Operator) -> dict[str, Any]:
        if given.get("private_key") or operator.ask("Make a new key for the bot? (Y/n)").lower().startswith("n"):
            return {}
        key = events.new_private_key()
        operator.tell(f"The bot's public key is {events.npub(Signer(key).pubkey)}")
        operator.ask("If the relay is for members only, add that key to it now. Press Enter to go on")
        return {"private_key": key}

    async def identify(self) -> Identity:
        self._signer = Signer(self.settings.private_key.get_secret_value())
        relays, blossom = self.settings.relays, self.settings.blossom_server
        self._pool = Pool(self.http, relays, self._signer)
        self._files = Blossom(
            self.http, self._signer, [*map(web_address, relays), *([URL(blossom)] if blossom else [])]
        )
        await first_success(map(self._pool.probe, relays))
        return Identity(self._signer.pubkey, events.npub(self._signer.pubkey))

    async def listen(self, inbox: Inbox) -> None:
        await self._pool.listen(inbox)

    def measure(self, document: Document) -> int:
        """In bytes of JSON, which is what gets wrapped. Channels get Markdown, and private chats bare text."""
        return max(len(orjson.dumps(render(document))) for render in (to_markdown, to_text))

    async def send(self, to: Address, part: Part) -> str:
        later = min(part.index, STALE_SECONDS)  # clients order by whole seconds
        if not (room := room_of(to.chat)):
            return await self._whisper(
                to, part.key, part.created_at + later, events.PRIVATE_TEXT, to_text(part.document)
            )
        if part.replaces:
            return await self._edit(room, part.replaces, part.document)
        return await self._post(to, room, part.key, part.created_at, to_markdown(part.document), later=later)

    def streaming(self, to: Address) -> Streaming:
        return Streaming.MESSAGE if room_of(to.chat) and _kind(to) == events.CHAT else Streaming.NONE

    async def preview(self, to: Address, preview: Preview) -> str:
        if not (room := room_of(to.chat)) or not (await self._host(room)).about.shows_edits:
            raise Rejected("only Buzz shows edits")
        if preview.handle:
            return await self._edit(room, preview.handle, preview.document)
        return await self._post(to, room, preview.key, time.time(), to_markdown(preview.document))

    async def send_file(self, to: Address, upload: Upload) -> str:
        if room := room_of(to.chat):
            url, mime, sha256 = await self._files.upload(web_address(room.relay).with_path("/media/upload"), upload)
            about = [
                "imeta",
                f"url {url}",
                f"m {mime}",
                f"x {sha256}",
                f"size {upload.size}",
                f"filename {upload.name}",
            ]
            return await self._post(to, room, upload.key, upload.created_at, url, [about])
        if not self.settings.blossom_server:
            raise Rejected("files in private messages need the setting blossom_server")
        # Derived, so that a second attempt makes the very same message.
        secret = hmac.digest(self.settings.private_key.get_secret_value().encode(), upload.key.encode(), "sha512")
        key, nonce = secret[:32], secret[32:48]
        url, mime, sha256 = await self._files.upload(URL(f"{self.settings.blossom_server}/upload"), upload, key, nonce)
        tags = [["file-type", mime], ["x", sha256], ["filename", upload.name], ["encryption-algorithm", "aes-gcm"]]
        tags += [["decryption-key", key.hex()], ["decryption-nonce", nonce.hex()]]
        return await self._whisper(to, upload.key, upload.created_at, events.PRIVATE_FILE, url, tags)

    def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        return self._files.download(attachment, self.guarded)

    async def find_sent(self, to: Address, key: str, since: float) -> str | None:
        if not (room := room_of(to.chat)):
            raise Rejected("a private message cannot be read back")
        me = self._signer.pubkey
        wanted = {"kinds": [_kind(to)], "authors": [me], "#h": [room.id], "since": int(since) - 60}
        found = await (await self._host(room)).query(wanted)
        return next((event.id for event in found if (event.pubkey, event.value(KEY_TAG)) == (me, key)), None)

    async def look_up(self, sender: Sender) -> Sender:
        profile = await self._pool.newest(events.PROFILE, sender.id)
        return replace(sender, name=(profile and events.display_name(profile)) or events.npub(sender.id)[:16])

    async def diagnose(self) -> list[Advice]:
        advice, ordinary = [], []

        async def check(url: str) -> None:
            try:
                await self._pool.probe(url)
                ordinary.append(not (await describe(self.http, url)).has_rooms)
            except ChannelError as error:
                advice.append(Advice(f"One relay cannot be used: {error}", "Correct it in relays, or remove it."))

        await asyncio.gather(*map(check, self.settings.relays))
        if not any(ordinary):
            advice.append(Advice("Buzz does not carry NIP-17 private messages.", "For those, add an ordinary relay."))
        elif not self.settings.blossom_server:
            advice.append(Advice("The bot cannot send files in private messages.", "Set blossom_server."))
        return advice

    async def _host(self, room: Room) -> Relay:
        if room.relay not in self.settings.relays:
            raise Rejected(f"{room.relay} is no longer among the relays")
        return (await self._pool.among([room.relay]))[0]

    async def _post(
        self, to: Address, room: Room, key: str, at: float, text: str, tags: Tags = (), later: int = 0
    ) -> str:
        """A repeat has the same id. There is no `p` tag, so nobody is notified."""
        if time.time() - at > STALE_SECONDS:
            if found := await self.find_sent(to, key, at):
                return found
            at = time.time()
        thread = [["e", to.topic.removeprefix(IN_PRIVATE), "", "reply"]] if to.topic else []
        event = self._signer.sign(_kind(to), [["h", room.id], *thread, [KEY_TAG, key], *tags], text, at + later)
        await (await self._host(room)).publish(event)
        return event.id

    async def _edit(self, room: Room, message_id: str, document: Document) -> str:
        # Buzz's client ignores an edit that is no newer than the last.
        self._edited_at[message_id] = at = max(int(time.time()), self._edited_at.get(message_id, 0)) + 1
        event = self._signer.sign(events.EDIT, [["h", room.id], ["e", message_id]], to_markdown(document), at)
        with recast(Rejected, into=PreviewGone):
            await (await self._host(room)).publish(event)
        return message_id

    async def _whisper(self, to: Address, key: str, at: float, kind: int, text: str, tags: Tags = ()) -> str:
        """Goes to the relays that the person lists, or to ours if they list none."""
        ours = self.settings.relays
        if (inboxes := self._inboxes.get(to.chat)) is None:
            listing = await self._pool.newest(events.INBOX_RELAYS, to.chat)
            inboxes = self._inboxes[to.chat] = [url.rstrip("/") for url in listing.values("relay")] if listing else []
        rumor = kind, [["p", to.chat], [KEY_TAG, key], *tags], text, at
        message_id, wrap = self._signer.wrap(to.chat, *rumor)
        if shared := [url for url in inboxes or ours if url in ours]:
            await first_success(relay.publish(wrap) for relay in await self._pool.among(shared))
        else:
            await first_success(self._visit(url, wrap) for url in inboxes[:MOST_INBOXES])
        _, copy = self._signer.wrap(self._signer.pubkey, *rumor)  # lets a reply quote it
        await min(await self._pool.among(ours), key=lambda relay: relay.about.has_rooms).offer(copy)
        return message_id

    async def _visit(self, url: str, wrap: Event) -> None:
        if not url.startswith("wss://"):
            raise Rejected("a relay on this person's list is not a public address with TLS")
        try:
            async with self.guarded() as http, connect(http, url, self._signer) as relay:
                await relay.publish(wrap)
        except (ValueError, BadCredentials) as error:  # a fault of their list, not of this account
            raise Rejected(f"a relay on this person's list cannot be used: {error}") from None


def _kind(to: Address) -> int:
    """A forum shows only its own kinds."""
    return events.FORUM_COMMENT if IN_FORUM in (to.route, to.latest_route) else events.CHAT
