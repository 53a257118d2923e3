"""One Nostr relay in two roles.

Channels follow Buzz's rules. Gift wraps follow an ordinary inbox relay's: unlike Buzz, it takes
backdated wraps and does not count them against the rate limits. The simulator also plays the
people's clients, so a bubble appears only if a client would show it, and a Blossom file server.
"""

import asyncio
import base64
import hashlib
import json
import secrets
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import nostr_sdk as sdk
from aiohttp import WSMsgType, web
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.simulators.base import Bubble, Platform, serve

Json = dict[str, Any]
Tags = list[list[str]]
CHAT, EDIT, DELETE, WRAP = (9, 40002, 45001, 45003), 40003, (5, 9005), 1059
CHANNEL_KINDS = {*CHAT, EDIT, 9005, 9021, 9022, 20002}
OTHER_KINDS = {0, 1, 5, 7, WRAP, 10002, 10050, 10100, 20001}
RECIPIENT_ONLY = {WRAP, 44100, 44101}
MAX_FRAME, MAX_WRAP = 512 << 10, 64 << 10


class Refused(Exception):
    """args: the relay's reason."""


@dataclass
class Link:
    ws: web.WebSocketResponse
    transport: asyncio.Transport
    challenge: str = field(default_factory=lambda: secrets.token_hex(32))
    pubkey: str | None = None
    subs: dict[str, list[Json]] = field(default_factory=dict)

    async def send(self, *frame: object) -> None:
        with suppress(ConnectionError):
            await self.ws.send_json(frame)


@dataclass
class Shown:
    chat: str
    bubble: Bubble
    edited_at: int = 0


class Nostr(Platform):
    name = "nostr"
    events_per_minute = 60
    frames_per_5_seconds = 50
    history_limit = 1000

    gives_reasons = True

    def __init__(self) -> None:
        super().__init__()
        self.ignored_edits = 0  # accepted by the relay, but no newer than the edit already shown
        self.throttle_next = False  # the next message is refused as too fast
        self.lose_next_ok = False  # the next message lands, but the socket is cut before its OK
        self.blobs: dict[str, bytes] = {}
        self._bot, self._relay = sdk.Keys.generate(), _keys("relay")
        self.bot_pubkey = _hex(self._bot)
        self._links: list[Link] = []
        self._store: dict[str, Json] = {}
        self._channels: dict[str, str] = {}  # uuid -> chat
        self._directs: dict[str, tuple[sdk.Keys, str]] = {}  # pubkey -> keys, latest chat
        self._rumors: dict[str, tuple[str, sdk.Keys, sdk.UnsignedEvent, Json]] = {}
        self._shown: dict[str, Shown] = {}
        self._windows: dict[int, tuple[float, int]] = {}

    async def start(self) -> None:
        app = web.Application(client_max_size=1 << 30)
        app.router.add_put("/{media:(media/)?}upload", self._upload)
        app.router.add_get("/media/{sha256}", self._download)
        app.router.add_get("/", self._serve)
        self._runner, self.web = await serve(app)
        self.url = self.web.replace("http", "ws")

    def settings(self) -> Json:
        return {
            "enabled": True,
            "private_key": self._bot.secret_key().to_hex(),
            "relays": [self.url],
            "blossom_server": self.web,
        }

    def user_id(self, user: str) -> str:
        """The public key under which the bot knows `user`."""
        return _hex(_keys(user))

    async def add_channel(self, chat: str, kind: str = "stream", people: tuple[str, ...] = ()) -> str:
        """Put the bot in the channel and give it a moment to subscribe; returns the channel's UUID."""
        channel = str(uuid.uuid5(uuid.NAMESPACE_OID, chat))
        if channel not in self._channels:
            self._channels[channel] = chat
            about = [["d", channel], ["name", f"room-{chat}"], ["private"], ["closed"], ["t", kind]]
            member = ["p", self.bot_pubkey]
            members = [["d", channel], member, *(["p", self.user_id(person)] for person in people)]
            for number, tags in (39000, about), (39002, members), (44100, [member, ["h", channel]]):
                await self._publish(_sign(self._relay, number, tags, ""))
            for _ in range(400):
                if not self._links or any(_scope(f) == channel for link in self._links for f in link.subs.values()):
                    break
                await asyncio.sleep(0.005)
        return channel

    async def set_members(self, chat: str, *people: str) -> None:
        """Only whoever is added gets a notice, so the bot gets none."""
        members = [["d", await self.add_channel(chat)], ["p", self.bot_pubkey]]
        members += [["p", self.user_id(person)] for person in people]
        await self._publish(_sign(self._relay, 39002, members, "", time.time() + 1))

    async def say(
        self,
        chat: str,
        user: str,
        text: str,
        *,
        group: bool = False,
        mention: bool = True,
        tags: Sequence[list[str]] = (),
        kind: int = 0,
        at: float = 0,
        file: tuple[str, bytes] | None = None,
    ) -> str:
        keys, to_bot = _keys(user), ["p", self.bot_pubkey]
        nonce = ["nonce", secrets.token_hex(4), "0"]  # equal texts within one second stay distinct events
        if group:
            if file:
                url = self._keep(file[1])
                tags = [*tags, ["imeta", f"url {url}", f"x {url[-64:]}", f"filename {file[0]}"]]
            tags = [["h", await self.add_channel(chat)], *([to_bot] if mention else []), nonce, *tags]
            event = _sign(keys, kind or 9, tags, f"@Hubbub {text}" if mention else text, at)
            await self._publish(event)
            return str(event["id"])
        known, self._directs[_hex(keys)] = _hex(keys) in self._directs, (keys, chat)
        if not known:
            await self._publish(_sign(keys, 10050, [["relay", self.url]], ""))
        if file:
            key, iv = secrets.token_bytes(32), secrets.token_bytes(16)
            kind, text = 15, self._keep(AESGCM(key).encrypt(iv, file[1], None))
            tags = [*tags, ["filename", file[0]], ["x", text[-64:]], ["encryption-algorithm", "aes-gcm"]]
            tags += [["decryption-key", key.hex()], ["decryption-nonce", iv.hex()]]
        rumor = _build(kind or 14, [to_bot, nonce, *tags], text, at).finalize_unsigned(keys.public_key())
        rumor_id, wrap = _id(json.loads(rumor.as_json())), self._wrap(keys, rumor)
        self._rumors[rumor_id] = chat, keys, rumor, wrap
        await self._publish(wrap)
        return rumor_id

    async def redeliver(self, event_id: str) -> None:
        if event_id in self._rumors:  # once as the relay repeats it, once as the sender retries it
            _, keys, rumor, wrap = self._rumors[event_id]
            await self._publish(wrap)
            await self._publish(self._wrap(keys, rumor))
        else:
            await self._publish(self._store[event_id])

    async def drop_connection(self) -> None:
        self.connected.clear()
        links, self._links = self._links, []
        for link in links:
            link.transport.abort()

    async def inject(self, *frames: object) -> None:
        """Send frames as they are, as a broken or lying relay would."""
        for link in self._links:
            for frame in frames:
                await link.ws.send_str(frame if isinstance(frame, str) else json.dumps(frame))

    def subscriptions(self) -> dict[str, list[Json]]:
        return {name: filters for link in self._links for name, filters in link.subs.items()}

    def events(self, kind: int) -> list[Json]:
        """Those that the bot signed."""
        return [e for e in self._store.values() if (e["kind"], e["pubkey"]) == (kind, self.bot_pubkey)]

    def _keep(self, data: bytes) -> str:
        self.blobs[sha256 := hashlib.sha256(data).hexdigest()] = data
        return f"{self.web}/media/{sha256}"

    def _permit(self, request: web.Request, verb: str, sha256: str) -> None:
        proof = json.loads(base64.b64decode(request.headers["Authorization"].removeprefix("Nostr ")))
        claims = proof["kind"], proof["pubkey"], _values(proof, "t"), _values(proof, "x")
        fresh = int(_values(proof, "expiration")[0]) > time.time()
        if claims != (24242, self.bot_pubkey, [verb], [sha256]) or not fresh or not _verified(proof):
            raise web.HTTPUnauthorized

    async def _upload(self, request: web.Request) -> web.Response:
        self._permit(request, "upload", hashlib.sha256(data := await request.read()).hexdigest())
        return web.json_response({"url": self._keep(data)})

    async def _download(self, request: web.Request) -> web.Response:
        self._permit(request, "get", sha256 := request.match_info["sha256"])
        return web.Response(body=self.blobs[sha256])

    def _file(self, event: Json) -> tuple[str, bytes] | None:
        if event["kind"] == 15:
            key, nonce = (bytes.fromhex(_values(event, f"decryption-{part}")[0]) for part in ("key", "nonce"))
            return _values(event, "filename")[0], AESGCM(key).decrypt(nonce, self.blobs[event["content"][-64:]], None)
        about = dict(item.split(" ", 1) for tag in event["tags"] if tag[0] == "imeta" for item in tag[1:])
        return (about["filename"], self.blobs[about["x"]]) if about else None

    def _wrap(self, keys: sdk.Keys, rumor: sdk.UnsignedEvent) -> Json:
        return dict(json.loads(sdk.nip59_make_gift_wrap(keys, self._bot.public_key(), rumor).as_json()))

    async def _publish(self, event: Json) -> None:
        if not 20000 <= event["kind"] < 30000:
            self._store[event["id"]] = event
        for link in list(self._links):
            for sub, filters in list(link.subs.items()):
                if _scope(filters) == _channel(event) and any(_matches(f, event) for f in filters):
                    await link.send("EVENT", sub, event)

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        ws = web.WebSocketResponse(heartbeat=30, max_msg_size=4 * MAX_FRAME)
        if not ws.can_prepare(request):
            limits = {"max_message_length": MAX_FRAME, "max_subscriptions": 1024, "max_filters": 10}
            limits |= {"max_limit": self.history_limit, "max_subid_length": 256, "auth_required": True}
            about = {"name": "Buzz Relay", "software": "https://github.com/block/buzz", "self": _hex(self._relay)}
            about_json = {**about, "supported_nips": [1, 10, 11, 17, 25, 29, 42], "limitation": limits}
            return web.json_response(about_json, content_type="application/nostr+json")
        await ws.prepare(request)
        assert request.transport
        link = Link(ws, request.transport)
        self._links.append(link)
        deadline = asyncio.get_running_loop().call_later(5, self._expel, link)
        try:
            await link.send("AUTH", link.challenge)
            async for message in ws:
                if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    await self._handle(link, message.data.encode() if message.type is WSMsgType.TEXT else message.data)
        finally:
            deadline.cancel()
            self._links = [other for other in self._links if other is not link]
            if not any(other.pubkey for other in self._links):
                self.connected.clear()
        return ws

    def _expel(self, link: Link) -> None:
        if link.pubkey is None:
            self.violations.append("no valid AUTH within 5 seconds")
            link.transport.abort()

    async def _handle(self, link: Link, raw: bytes) -> None:
        if len(raw) > MAX_FRAME:
            self.violations.append(reason := f"error: frame too large ({len(raw)} bytes, limit {MAX_FRAME})")
            await link.send("NOTICE", reason)
            link.transport.close()
            return
        try:
            match json.loads(raw):
                case ["AUTH" | "EVENT" as verb, {"id": str(event_id)} as event]:
                    refusal: tuple[object, ...] = ("OK", event_id, False)
                    await (self._auth if verb == "AUTH" else self._event)(link, event)
                case ["REQ", str(sub), *filters] if 0 < len(sub) <= 256 and 0 < len(filters) <= 10:
                    refusal = ("CLOSED", sub)
                    await self._request(link, sub, filters)
                case ["CLOSE", str(sub)]:
                    link.subs.pop(sub, None)
                    await link.send("CLOSED", sub, "")
                case _:
                    raise ValueError(raw[:60])
        except Refused as error:
            reason = error.args[0]
            if reason.startswith("rate-limited") and refusal[0] == "OK":
                refusal = ("NOTICE",)  # Buzz sends no OK for a throttled event
            if reason not in ("auth-required: not authenticated", "auth-required: already authenticated"):
                self.violations.append(reason)  # those two belong to an ordinary NIP-42 handshake
            await link.send(*refusal, reason)
        except (AttributeError, IndexError, KeyError, TypeError, ValueError, sdk.NostrSdkError) as error:
            self.violations.append(reason := f"invalid message: {error!r}")
            await link.send("NOTICE", reason)

    async def _auth(self, link: Link, event: Json) -> None:
        if link.pubkey:
            raise Refused("auth-required: already authenticated")
        claims = event["kind"], _values(event, "challenge"), [url.rstrip("/") for url in _values(event, "relay")]
        if claims != (22242, [link.challenge], [self.url]) or _age(event) > 60 or not _verified(event):
            raise Refused("auth-required: verification failed")
        if event["pubkey"] != self.bot_pubkey:
            raise Refused("restricted: not a relay member")
        link.pubkey = event["pubkey"]
        await link.send("OK", event["id"], True, "")

    def _spend(self, seconds: int, limit: int) -> None:
        now = time.monotonic()
        ends, used = self._windows.get(seconds, (0.0, 0))
        self._windows[seconds] = ends, used = (ends, used + 1) if now < ends else (now + seconds, 1)
        if used > limit:
            raise Refused(f"rate-limited: quota exceeded; retry in {int(ends - now) + 1}s")

    async def _request(self, link: Link, sub: str, filters: list[Json]) -> None:
        for wanted in filters:
            sdk.Filter.from_json(json.dumps(wanted))
        if not link.pubkey:
            raise Refused("auth-required: not authenticated")
        if any(f.get("kinds") not in ([WRAP], [10050]) for f in filters):
            self._spend(5, self.frames_per_5_seconds)
        if (channel := _scope(filters)) and channel not in self._channels:
            raise Refused("restricted: not a channel member")
        gated = [f for f in filters if not channel and not f.get("ids") and RECIPIENT_ONLY & {*f.get("kinds", [WRAP])}]
        if any(f.get("#p") != [link.pubkey] for f in gated):
            raise Refused("restricted: p-gated events require #p matching your pubkey")
        if sub not in link.subs and len(link.subs) >= 1024:
            raise Refused("error: too many subscriptions")
        link.subs[sub] = filters
        found: dict[str, Json] = {}
        for wanted in filters:
            hits = sorted(
                (e for e in self._store.values() if _matches(wanted, e)), key=lambda e: (-e["created_at"], e["id"])
            )
            found |= {e["id"]: e for e in hits[: min(wanted.get("limit", self.history_limit), self.history_limit)]}
        for event in found.values():
            await link.send("EVENT", sub, event)
        await link.send("EOSE", sub)
        if not link.transport.is_closing():
            self.connected.set()

    async def _event(self, link: Link, event: Json) -> None:
        kind = event["kind"]
        if not link.pubkey:
            raise Refused("auth-required: not authenticated")
        if kind != WRAP:
            self._spend(5, self.frames_per_5_seconds)
            self._spend(60, self.events_per_minute)
            if event["pubkey"] != link.pubkey:
                raise Refused("invalid: event pubkey does not match authenticated identity")
            if _age(event) > 900:
                raise Refused("invalid: event timestamp too far from server time")
        if not _verified(event):
            raise Refused("invalid: bad event id or signature")
        if kind not in CHANNEL_KINDS | OTHER_KINDS:
            raise Refused("restricted: unknown event kind")
        if event["id"] in self._store:
            await link.send("OK", event["id"], True, "duplicate:")
            return
        is_message = kind in (*CHAT, WRAP)
        if is_message and self.throttle_next:
            self.throttle_next = False
            await link.send("NOTICE", "rate-limited: quota exceeded; retry in 1s")
            return
        if kind == WRAP:
            self._open(event)
        else:
            self._post(event)
        await self._publish(event)
        if is_message and self.lose_next_ok:
            self.lose_next_ok = False
            await self.drop_connection()
        await link.send("OK", event["id"], True, *[""] * self.gives_reasons)

    def _post(self, event: Json) -> None:
        kind, channel, text = event["kind"], _channel(event), event["content"]
        if kind in CHANNEL_KINDS and not channel:
            raise Refused("invalid: channel-scoped events must include an h tag")
        if channel and channel not in self._channels:
            raise Refused("restricted: not a channel member")
        if len(text.encode()) > 64 << 10:
            raise Refused("invalid: content exceeds maximum size")
        if kind in CHAT and channel:
            root, parent_id = _thread(event)
            if parent_id:
                if (parent := self._store.get(parent_id)) is None:
                    raise Refused("invalid: reply parent not found")
                if _channel(parent) != channel:
                    raise Refused("invalid: parent event belongs to a different channel")
                if root != (_thread(parent)[0] or parent_id):
                    raise Refused("invalid: root tag does not match thread ancestry")
            self._shown[event["id"]] = Shown(chat := self._channels[channel], self.show(chat, text, self._file(event)))
        elif kind in (7, EDIT, *DELETE):
            what = {7: "reaction", EDIT: "edit"}.get(kind, "delete")
            if (target := self._store.get(next(iter(_values(event, "e")), ""))) is None:
                raise Refused(f"invalid: {what} target event not found")
            if kind != 7 and target["pubkey"] != event["pubkey"]:
                raise Refused(f"invalid: must be event author to {what}")
            if kind == EDIT and _channel(target) != channel:
                raise Refused("invalid: target event belongs to a different channel")
            if kind != 7 and (shown := self._shown.get(target["id"])):
                if kind == EDIT and event["created_at"] <= shown.edited_at:
                    self.ignored_edits += 1
                else:
                    shown.edited_at = event["created_at"] if kind == EDIT else 1 << 62
                    self.edit(shown.chat, shown.bubble, text if kind == EDIT else "")

    def _open(self, wrap: Json) -> None:
        """Read a wrap as its recipient would. The relay cannot see inside, so bad contents still get an OK."""
        if (size := len(json.dumps(wrap, separators=(",", ":")))) > MAX_WRAP:
            raise Refused(f"blocked: event size ({size} bytes) exceeds maximum allowed size ({MAX_WRAP} bytes)")
        if (recipient := next(iter(_values(wrap, "p")), "")) == self.bot_pubkey:
            return  # the sender's own copy
        try:
            keys, chat = self._directs[recipient]
            gift = sdk.UnwrappedGift.from_gift_wrap(keys, sdk.Event.from_json(json.dumps(wrap)))
            rumor = json.loads(gift.rumor().as_json())
            if rumor["pubkey"] != self.bot_pubkey or (rumor["kind"] in (14, 15) and _values(rumor, "p") != [recipient]):
                raise ValueError("its author or p tags put it in another room")
        except (KeyError, ValueError, sdk.NostrSdkError) as error:
            self.violations.append(f"gift wrap that nobody will see: {error!r}")
            return
        cited = _values(rumor, "e")
        if rumor["kind"] in (14, 15) and _id(rumor) not in self._shown:
            chat = next((self._rumors[parent][0] for parent in cited if parent in self._rumors), chat)
            self._shown[_id(rumor)] = Shown(chat, self.show(chat, rumor["content"], self._file(rumor)))
        elif rumor["kind"] == 5:
            for shown in filter(None, map(self._shown.get, cited)):
                self.edit(shown.chat, shown.bubble, "")


def _keys(name: str) -> sdk.Keys:
    return sdk.Keys.parse(hashlib.sha256(f"simulated:{name}".encode()).hexdigest())


def _hex(keys: sdk.Keys) -> str:
    return str(keys.public_key().to_hex())


def _build(kind: int, tags: Tags, content: str, at: float = 0) -> sdk.EventBuilder:
    builder = sdk.EventBuilder(sdk.Kind(kind), content).tags([sdk.Tag.parse(tag) for tag in tags])
    return builder.custom_created_at(sdk.Timestamp.from_secs(int(at or time.time())))


def _sign(keys: sdk.Keys, kind: int, tags: Tags, content: str, at: float = 0) -> Json:
    return dict(json.loads(_build(kind, tags, content, at).finalize(keys).as_json()))


def _id(event: Json) -> str:
    fields = [0, *(event[name] for name in ("pubkey", "created_at", "kind", "tags", "content"))]
    return hashlib.sha256(json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()).hexdigest()


def _verified(event: Json) -> bool:
    return bool(sdk.Event.from_json(json.dumps(event)).verify())


def _age(event: Json) -> float:
    return abs(time.time() - int(event["created_at"]))


def _values(event: Json, name: str) -> list[str]:
    return [tag[1] for tag in event["tags"] if len(tag) > 1 and tag[0] == name]


def _thread(event: Json) -> tuple[str | None, str | None]:
    """Root and parent. Only marked e tags count, and a root without a reply is no thread."""
    marked = {tag[3]: tag[1] for tag in event["tags"] if len(tag) > 3 and tag[0] == "e"}
    parent = marked.get("reply")
    return (marked.get("root", parent) if parent else None), parent


def _channel(event: Json) -> str | None:
    if event["kind"] in RECIPIENT_ONLY:
        return None
    return next(iter(_values(event, "d" if 39000 <= event["kind"] <= 39003 else "h")), None)


def _scope(filters: list[Json]) -> str | None:
    """The one channel a subscription hears live; None makes it global, deaf to every channel."""
    named = {channel for wanted in filters for channel in wanted.get("#h") or [None]}
    return named.pop() if len(named) == 1 else None


def _matches(wanted: Json, event: Json) -> bool:
    plain = ("ids", "id"), ("authors", "pubkey"), ("kinds", "kind")
    tags = (key for key in wanted if len(key) == 2 and key[0] == "#")
    return (
        all(event[name] in wanted[key] for key, name in plain if key in wanted)
        and wanted.get("since", 0) <= event["created_at"] <= wanted.get("until", 1 << 62)
        and all({*_values(event, key[1]), _channel(event) if key == "#h" else None} & {*wanted[key]} for key in tags)
    )
