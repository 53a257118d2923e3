"""Discord on loopback: REST under /api/v10, and the Gateway at the URL that GET /gateway names.

Chat "42" is channel 42 and user "7" is user 7; group chats share one guild, and their threads
fold into the chat. The Gateway has no acknowledgements: a resumed session is replayed from the
sequence number the bot names, and a new session gets nothing but what it reads from history.
Beside `violations` it keeps `throttled` (429s), `pings` (broadcasts), `reactions` and `calls`.

Guesses where Discord publishes nothing: five sends and five edits per five seconds per channel,
and two minutes both for a session to stay resumable and for a nonce to be remembered.
"""

import asyncio
import contextlib
import json
import mimetypes
import re
import time
import uuid
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from aiohttp import WSMsgType, web

from tests.simulators.base import Bubble, Platform, serve

Json = dict[str, Any]
Files = list[tuple[str, bytes]]

BOT_ID, GUILD, TOKEN = "1100000000000000001", "1100000000000000002", "simulated.discord.token"
BOT_ROLE = "1100000000000000003"
GUILDS, GUILD_MESSAGES, DIRECT_MESSAGES, MESSAGE_CONTENT = 1, 1 << 9, 1 << 12, 1 << 15
COMPONENTS_V2, LOADING = 1 << 15, 1 << 7
FILE_LIMIT = 10 << 20
MEMBER: Json = {"roles": [], "joined_at": "2024-01-01T00:00:00+00:00", "deaf": False, "mute": False, "flags": 0}


class Refused(Exception):
    """Raised with the HTTP status, Discord's error code and its message."""


def need(ok: object, status: int, code: int, message: str) -> None:
    if not ok:
        raise Refused(status, code, message)


def valid(ok: object, detail: str) -> None:
    need(ok, 400, 50035, f"Invalid Form Body: {detail}")


def person(key: str) -> Json:
    name = "hubbub" if key == BOT_ID else f"user{key}"
    user = {"id": key, "username": name, "global_name": name, "discriminator": "0", "avatar": None}
    return user | {"bot": key == BOT_ID}


def now() -> str:
    return datetime.now(UTC).isoformat()


def nodes(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from nodes(child)


def strings(value: Any, *keys: str) -> list[str]:
    return [node[key] for node in nodes(value) for key in keys if isinstance(node.get(key), str)]


def embed_text(wire: Json) -> list[str]:
    return strings(wire["embeds"], "title", "description", "name", "value", "text")


def check(wire: Json, files: Files) -> None:
    valid(len(wire["content"]) <= 2000, "content: Must be 2000 or fewer in length.")
    valid(len(wire["embeds"]) <= 10 and sum(map(len, embed_text(wire))) <= 6000, "embeds: too large")
    valid(all(len(text) <= 4096 for text in strings(wire["embeds"], "description")), "embeds: description")
    ids = strings(wire["components"], "custom_id")
    valid(len(ids) == len(set(ids)) and all(0 < len(key) <= 100 for key in ids), "components: custom_id")
    for node in nodes(wire["components"]):
        valid(node.get("type") != 1 or 0 < len(node["components"]) <= 5, "components: 1-5 in a row")
        valid(node.get("type") != 2 or len(node.get("label") or "") <= 80, "components: label")
    if wire["flags"] & COMPONENTS_V2:
        valid(not wire["content"] and not wire["embeds"], "content and embeds cannot be used with IS_COMPONENTS_V2")
        valid(sum(map(len, strings(wire["components"], "content"))) <= 4000, "components: text over 4000")
    else:
        valid(len(wire["components"]) <= 5 and all(c["type"] == 1 for c in wire["components"]), "components: rows")
    valid(len(files) <= 10, "attachments: more than 10")
    need(all(len(data) <= FILE_LIMIT for _, data in files), 413, 40005, "Request entity too large")
    filled = wire["content"].strip() or wire["embeds"] or wire["components"] or wire["attachments"] or files
    need(filled or wire["flags"] & LOADING, 400, 50006, "Cannot send an empty message")


def reply(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    # discord.py parses JSON only for this exact content type, and heeds a 429 only with a Via header.
    headers = {"Via": "1.1 google"} | (headers or {})
    if body is None:
        return web.Response(status=204, headers=headers)
    return web.Response(body=json.dumps(body).encode(), status=status, headers=headers, content_type="application/json")


@dataclass
class Message:
    wire: Json
    bubble: Bubble | None = None
    pinged: bool = False


@dataclass
class Channel:
    wire: Json
    chat: str
    messages: dict[str, Message] = field(default_factory=dict)

    @property
    def direct(self) -> bool:
        return bool(self.wire["type"] == 1)


@dataclass
class Session:
    intents: int
    log: list[str] = field(default_factory=list)  # dispatch n is log[n - 1]
    outbox: asyncio.Queue[str] | None = None
    left_at: float = 0.0

    def dispatch(self, name: str, data: Json) -> None:
        self.log.append(json.dumps({"op": 0, "t": name, "s": len(self.log) + 1, "d": data}))
        if self.outbox:
            self.outbox.put_nowait(self.log[-1])


@dataclass
class Interaction:
    id: str
    channel: Channel
    original: Message | None
    at: float = field(default_factory=time.monotonic)
    answered: bool = False


class Discord(Platform):
    name = "discord"

    may_read_history = True

    def __init__(self, *, rate_limits: bool = True, resume_seconds: float = 120) -> None:
        super().__init__()
        self.rate_limits, self.resume_seconds = rate_limits, resume_seconds
        self.throttled: list[str] = []
        self.pings: list[str] = []
        self.calls: Counter[str] = Counter()  # by route, such as "POST channels/*/messages"
        self.reactions: dict[str, set[str]] = defaultdict(set)  # by message id
        self.commands: dict[str, Json] = {}
        self.lose_response: set[str] = set()  # the next call of each route here lands, but gets no answer
        self.refusals: dict[str, tuple[int, Json]] = {}  # the next call of each route here gets this answer
        self.app_flags, self.logins_left, self.logins = 1 << 19, 999, 0
        self.deaf = False  # the Gateway stays open but says nothing
        self.base = ""
        self._channels: dict[str, Channel] = {}
        self._said: dict[str, tuple[Channel, Json]] = {}
        self._sessions: dict[str, Session] = {}
        self._sockets: dict[asyncio.Queue[str], web.Request] = {}
        self._interactions: dict[str, Interaction] = {}
        self._nonces: dict[str, tuple[float, Message]] = {}
        self._windows: dict[str, tuple[float, int]] = {}
        self._bytes: dict[str, bytes] = {}
        self._last_id = 0

    # The scenario's side

    async def start(self) -> None:
        app = web.Application(client_max_size=1 << 30)
        app.router.add_route("*", "/api/v10/{path:.*}", self._rest)
        app.router.add_get("/attachments/{id}/{name}", self._download)
        app.router.add_get("/{gateway:(gateway/?)?}", self._gateway)
        self._runner, self.base = await serve(app)

    def settings(self) -> Json:
        return {"enabled": True, "bot_token": TOKEN, "api_base": self.base}

    async def say(
        self,
        chat: str,
        user: str,
        text: str,
        *,
        group: bool = False,
        mention: bool = True,
        thread: str | None = None,
        file: tuple[str, bytes] | None = None,
        **fields: Any,
    ) -> str:
        """Returns the message's id. `thread` is an earlier id: write in the thread started from it."""
        channel = self._open(chat, user, group)
        if thread:
            channel = self._channels.get(thread) or self._thread(channel, thread, {"name": "thread"}, user)
        wire = self._blank(channel, user)
        wire.update(content=text, attachments=self._attach([file] if file else []))
        if group and mention:
            wire |= {"content": f"<@{BOT_ID}> {text}", "mentions": [person(BOT_ID) | {"member": MEMBER}]}
        self._store(channel, Message(wire := wire | fields))
        self._said[wire["id"]] = (channel, wire)
        await asyncio.sleep(0)
        return str(wire["id"])

    async def slash(self, chat: str, user: str, command: str, text: str = "") -> str:
        """Run a command that the bot registered; `text` picks a subcommand, then fills the first option."""
        spec = self.commands[command.removeprefix("/")]

        def fill(options: list[Json], rest: str) -> list[Json]:
            word, _, tail = rest.partition(" ")
            if sub := next((o for o in options if o["type"] <= 2 and o["name"] == word), None):
                return [{"name": word, "type": sub["type"], "options": fill(sub.get("options", []), tail)}]
            return [{"name": o["name"], "type": o["type"], "value": rest} for o in options[:1] if rest]

        data = {"id": spec["id"], "name": spec["name"], "type": 1, "options": fill(spec.get("options", []), text)}
        return self._interact(self._channels.get(chat) or self._open(chat, user, False), user, data, None)

    async def press(self, chat: str, user: str, label: str) -> str:
        """Click the newest button whose label contains `label`."""
        mine = [(c, m) for c in self._channels.values() if c.chat == chat for m in c.messages.values()]
        for channel, message in sorted(mine, key=lambda pair: -int(pair[1].wire["id"])):
            for node in nodes(message.wire["components"]):
                if "custom_id" in node and label in node.get("label", "") and not node.get("disabled"):
                    return self._interact(channel, user, {"custom_id": node["custom_id"], "component_type": 2}, message)
        raise LookupError(f"no button {label!r} in chat {chat}")

    async def redeliver(self, event_id: str) -> None:
        self._broadcast("MESSAGE_CREATE", *self._said[event_id])
        await asyncio.sleep(0)

    async def drop_connection(self) -> None:
        self.connected.clear()
        for outbox, request in self._sockets.items():
            self._detach(outbox)
            if request.transport:
                request.transport.abort()

    def expire_sessions(self) -> None:
        """After `drop_connection`: the next resume fails, so what was said meanwhile is not replayed."""
        self._sessions = {key: session for key, session in self._sessions.items() if session.outbox}

    def messages(self, channel: str) -> list[Json]:
        return [message.wire for message in self._channels[channel].messages.values()]

    def update(self, event_id: str, **fields: Any) -> None:
        channel, wire = self._said[event_id]
        self._broadcast("MESSAGE_UPDATE", channel, wire | fields)

    def inject(self, *frames: str) -> None:
        for outbox in self._sockets:
            for frame in frames:
                outbox.put_nowait(frame)

    def thread_of(self, bubble: Bubble) -> str | None:
        threads = (c for c in self._channels.values() if "thread_metadata" in c.wire)
        return next((c.wire["id"] for c in threads for m in c.messages.values() if m.bubble is bubble), None)

    # Gateway

    async def _gateway(self, request: web.Request) -> web.StreamResponse:
        socket, outbox = web.WebSocketResponse(compress=False), asyncio.Queue[str]()
        await socket.prepare(request)
        outbox.put_nowait(json.dumps({"op": 10, "d": {"heartbeat_interval": 41250}, "s": None, "t": None}))
        writer = asyncio.create_task(self._write(socket, outbox, request.query.get("compress")))
        self._sockets[outbox] = request
        try:
            while (frame := await socket.receive()).type is WSMsgType.TEXT:
                try:
                    need(len(frame.data.encode()) <= 4096, 0, 4002, "Error while decoding payload.")
                    self._command(outbox, frame.json())
                except (Refused, ValueError, KeyError, TypeError) as error:
                    _, code, text = error.args if isinstance(error, Refused) else (0, 4002, "Decode error.")
                    self.violations.append(f"gateway: {code} {text}")
                    await socket.close(code=code, message=text.encode())
            if frame.type is WSMsgType.CLOSE and frame.data in (1000, 1001):
                self._sessions = {key: s for key, s in self._sessions.items() if s.outbox is not outbox}
        finally:
            writer.cancel()
            del self._sockets[outbox]
            self._detach(outbox)
        return socket

    async def _write(self, socket: web.WebSocketResponse, outbox: asyncio.Queue[str], compress: str | None) -> None:
        deflate, header = zlib.compressobj(), b"\x28\xb5\x2f\xfd\x00\x50"
        with contextlib.suppress(ConnectionError):
            while text := await outbox.get():
                if self.deaf:
                    continue
                data = text.encode()
                if compress == "zlib-stream":
                    await socket.send_bytes(deflate.compress(data) + deflate.flush(zlib.Z_SYNC_FLUSH))
                elif compress == "zstd-stream":  # one endless frame of raw blocks, which needs no compressor
                    blocks = (data[at : at + 65536] for at in range(0, len(data), 65536))
                    await socket.send_bytes(header + b"".join((len(b) << 3).to_bytes(3, "little") + b for b in blocks))
                    header = b""
                else:
                    await socket.send_str(text)

    def _detach(self, outbox: asyncio.Queue[str]) -> None:
        for session in self._sessions.values():
            if session.outbox is outbox:
                session.outbox, session.left_at = None, time.monotonic()
        if not any(session.outbox for session in self._sessions.values()):
            self.connected.clear()

    def _command(self, outbox: asyncio.Queue[str], frame: Json) -> None:
        op, data = frame["op"], frame["d"]
        session = next((s for s in self._sessions.values() if s.outbox is outbox), None)
        need(op in (1, 2, 3, 4, 6, 8), 0, 4001, "Unknown opcode.")
        if op == 1:
            return outbox.put_nowait(json.dumps({"op": 11, "d": None, "s": None, "t": None}))
        if op not in (2, 6):
            need(session, 0, 4003, "Not authenticated.")
            if op == 8 and session:
                chunk = {"guild_id": GUILD, "members": [], "chunk_index": 0, "chunk_count": 1}
                session.dispatch("GUILD_MEMBERS_CHUNK", chunk | {"nonce": data.get("nonce")})
            return None
        need(not session, 0, 4005, "Already authenticated.")
        need(data["token"].removeprefix("Bot ") == TOKEN, 0, 4004, "Authentication failed.")
        if op == 2:
            need(isinstance(data.get("intents"), int), 0, 4013, "Invalid intent(s).")
            need(self.app_flags or not data["intents"] & MESSAGE_CONTENT, 0, 4014, "Disallowed intent(s).")
            self.logins += 1
            session = self._sessions[key := uuid.uuid4().hex] = Session(data["intents"], outbox=outbox)
            ready: Json = {"v": 10, "user": person(BOT_ID), "session_id": key, "shard": data.get("shard", [0, 1])}
            ready |= {"resume_gateway_url": self._url(), "application": {"id": BOT_ID, "flags": 1 << 19}}
            session.dispatch("READY", ready | {"guilds": [{"id": GUILD, "unavailable": True}], "private_channels": []})
            if session.intents & GUILDS:
                session.dispatch("GUILD_CREATE", self._guild())
        else:
            session = self._sessions.get(data["session_id"])
            if not session or (not session.outbox and time.monotonic() - session.left_at > self.resume_seconds):
                return outbox.put_nowait(json.dumps({"op": 9, "d": False, "s": None, "t": None}))
            need((data["seq"] or 0) <= len(session.log), 0, 4007, "Invalid seq.")
            session.outbox = outbox
            for missed in session.log[data["seq"] or 0 :]:
                outbox.put_nowait(missed)
            session.dispatch("RESUMED", {})
        return self.connected.set()

    def _broadcast(self, name: str, channel: Channel, wire: Json) -> None:
        about_message = name.startswith("MESSAGE")
        intent = GUILDS if not about_message else DIRECT_MESSAGES if channel.direct else GUILD_MESSAGES
        for session in self._sessions.values():
            data = wire if channel.direct else wire | {"guild_id": GUILD}
            if "author" in wire and not channel.direct:
                data |= {"member": MEMBER}
                if not (session.intents & MESSAGE_CONTENT or wire["mentions"] or wire["author"]["bot"]):
                    data |= {"content": "", "attachments": []}
            if session.intents & intent:
                session.dispatch(name, data)

    def _interact(self, channel: Channel, user: str, data: Json, source: Message | None) -> str:
        key, token = self._id(), uuid.uuid4().hex
        self._interactions[token] = Interaction(key, channel, source)
        wire: Json = {"id": key, "token": token, "application_id": BOT_ID, "version": 1, "data": data}
        wire |= {"type": 3, "message": source.wire} if source else {"type": 2}
        wire |= {"channel": channel.wire, "channel_id": channel.wire["id"], "attachment_size_limit": FILE_LIMIT}
        member = MEMBER | {"user": person(user), "permissions": "0"}
        wire |= {"user": person(user), "context": 1} if channel.direct else {"guild_id": GUILD, "member": member}
        live = [session for session in self._sessions.values() if session.outbox]
        for session in live:
            session.dispatch("INTERACTION_CREATE", wire)

        def overdue() -> None:
            if not self._interactions[token].answered and any(session.outbox for session in live):
                self.violations.append("interaction: no response within 3 seconds")

        asyncio.get_running_loop().call_later(3, overdue)
        return key

    # Channels and messages

    def _id(self) -> str:
        self._last_id = max(self._last_id + 1, (time.time_ns() // 10**6 - 1420070400000) << 22)
        return str(self._last_id)

    def _url(self) -> str:
        return f"ws{self.base[4:]}/gateway"

    def _guild(self) -> Json:
        everyone = {"id": GUILD, "name": "@everyone", "permissions": "309237763136", "position": 0, "color": 0}
        wires = [channel.wire for channel in self._channels.values()]
        guild: Json = {"id": GUILD, "name": "Sim", "owner_id": "1", "unavailable": False, "roles": [everyone]}
        guild["roles"].append(everyone | {"id": BOT_ROLE, "name": "hubbub", "tags": {"bot_id": BOT_ID}})
        guild |= {"members": [MEMBER | {"user": person(BOT_ID)}], "member_count": 1, "features": [], "emojis": []}
        guild |= {"channels": [w for w in wires if w["type"] == 0], "threads": [w for w in wires if w["type"] > 1]}
        return guild

    def _open(self, chat: str, user: str, group: bool) -> Channel:
        if chat not in self._channels:
            room = {"type": 0, "guild_id": GUILD, "name": f"room-{chat}", "position": 0, "permission_overwrites": []}
            wire = {"id": chat, "last_message_id": None} | (
                room if group else {"type": 1, "recipients": [person(user)]}
            )
            self._channels[chat] = Channel(wire, chat)
            if group:
                self._broadcast("CHANNEL_CREATE", self._channels[chat], wire)
        if self._channels[chat].direct == group:
            raise ValueError(f"chat {chat} cannot be both direct and a group")
        return self._channels[chat]

    def _thread(self, parent: Channel, key: str, body: Json, owner: str) -> Channel:
        need(parent.wire["type"] == 0, 400, 50024, "Cannot execute action on this channel type")
        need(key not in self._channels, 400, 160004, "A thread has already been created for this message")
        valid(0 < len(body.get("name", "").strip()) <= 100, "name: Must be between 1 and 100 in length.")
        state = {"archived": False, "locked": False, "auto_archive_duration": 1440, "archive_timestamp": now()}
        wire = {"id": key, "type": 11, "guild_id": GUILD, "parent_id": parent.wire["id"], "owner_id": owner}
        wire |= {"name": body["name"], "message_count": 0, "member_count": 1, "thread_metadata": state}
        thread = self._channels[key] = Channel(wire, parent.chat)
        if key in parent.messages:
            parent.messages[key].wire = parent.messages[key].wire | {"thread": wire}
        self._broadcast("THREAD_CREATE", thread, wire | {"newly_created": True})
        return thread

    def _blank(self, channel: Channel, author: str) -> Json:
        wire: Json = {"id": self._id(), "channel_id": channel.wire["id"], "author": person(author), "type": 0}
        wire |= {"content": "", "timestamp": now(), "edited_timestamp": None, "flags": 0}
        wire |= {"tts": False, "pinned": False, "mention_everyone": False}
        return wire | {key: [] for key in ("mentions", "mention_roles", "attachments", "embeds", "components")}

    def _attach(self, files: Files) -> list[Json]:
        attachments = []
        for name, data in files:
            self._bytes[key := self._id()] = data
            url = f"{self.base}/attachments/{key}/file?ex=0&is=0&hm=0"
            about = {"id": key, "filename": name, "size": len(data), "content_type": mimetypes.guess_type(name)[0]}
            attachments.append(about | {"url": url, "proxy_url": url})
        return attachments

    def _store(self, channel: Channel, message: Message) -> None:
        channel.messages[message.wire["id"]] = message
        channel.wire["last_message_id"] = message.wire["id"]
        self._broadcast("MESSAGE_CREATE", channel, message.wire)

    def _apply(self, channel: Channel, message: Message, body: Json, files: Files) -> None:
        """Check a send or an edit, then show it."""
        wire = message.wire | {"flags": (body.get("flags") or message.wire["flags"]) & ~LOADING}
        wire |= {key: body[key] or type(wire[key])() for key in ("content", "embeds", "components") if key in body}
        allowed = body.get("allowed_mentions")
        parse = ["everyone", "roles"] if allowed is None else allowed.get("parse", [])
        valid(not any(kind in parse and (allowed or {}).get(kind) for kind in ("users", "roles")), "allowed_mentions")
        check(wire, files)
        message.wire = wire | {"attachments": wire["attachments"] + self._attach(files)}
        prose = "\n".join([wire["content"], *strings(wire["components"], "content")])
        prose = re.sub(r"```.*?```|`[^`]*`", "", prose, flags=re.DOTALL)
        for kind, pattern in (("everyone", r"@(everyone|here)"), ("roles", r"<@&\d+>")):
            if kind in parse and not channel.direct and not message.pinged and (hit := re.search(pattern, prose)):
                message.pinged = True
                self.pings.append(f"{channel.chat}: {hit[0]}")
        parts = [wire["content"].strip(), *embed_text(wire), *strings(wire["components"], "content", "label")]
        text = "\n".join(filter(None, parts))
        if message.bubble is None:
            message.bubble = self.show(channel.chat, text, files[0] if files else None)
            files = files[1:]
        elif text != message.bubble.text:
            self.edit(channel.chat, message.bubble, text)
        for file in files:
            self.show(channel.chat, "", file)

    def _send(self, channel: Channel, body: Json, files: Files) -> Message:
        nonce = str(body.get("nonce") or "")
        valid(len(nonce) <= 25, "nonce: Must be 25 or fewer in length.")
        if body.get("enforce_nonce") and (sent := self._nonces.get(nonce)) and time.monotonic() - sent[0] < 120:
            return sent[1]
        message = Message(self._blank(channel, BOT_ID) | ({"nonce": body["nonce"]} if nonce else {}))
        if reference := body.get("message_reference"):
            need(self.may_read_history, 403, 160002, "Cannot reply without permission to read message history")
            target = channel.messages.get(str(reference["message_id"]))
            valid(target or reference.get("fail_if_not_exists") is False, "message_reference: Unknown message")
            if target:
                link = {"message_id": target.wire["id"], "channel_id": channel.wire["id"]}
                message.wire |= {"type": 19, "message_reference": link, "referenced_message": target.wire}
        self._apply(channel, message, body, files)
        self._store(channel, message)
        if nonce:
            self._nonces[nonce] = (time.monotonic(), message)
        message.wire = {key: value for key, value in message.wire.items() if key != "nonce"}  # history has none
        return message

    def _message(self, verb: str, channel: Channel, key: str, body: Json, files: Files) -> Json | None:
        need(key in channel.messages, 404, 10008, "Unknown Message")
        message = channel.messages[key]
        if verb == "PATCH":
            need(message.wire["author"]["bot"], 403, 50005, "Cannot edit a message authored by another user")
            self._apply(channel, message, body, files)
            message.wire["edited_timestamp"] = now()
            self._broadcast("MESSAGE_UPDATE", channel, message.wire)
        elif verb == "DELETE":
            need(message.wire["author"]["bot"], 403, 50013, "Missing Permissions")
            del channel.messages[key]
            self.bubbles[channel.chat][:] = [b for b in self.bubbles[channel.chat] if b is not message.bubble]
            self._broadcast("MESSAGE_DELETE", channel, {"id": key, "channel_id": channel.wire["id"]})
            return None
        return message.wire

    # REST

    async def _download(self, request: web.Request) -> web.Response:
        data = self._bytes.get(request.match_info["id"])
        return web.Response(status=404 if data is None else 200, body=data)

    async def _rest(self, request: web.Request) -> web.Response:
        path = request.match_info["path"].split("/")
        route = f"{request.method} " + "/".join(part if re.fullmatch(r"@?[a-z]+2?", part) else "*" for part in path)
        self.calls[route] += 1
        if refusal := self.refusals.pop(route, None):
            return reply(refusal[1], refusal[0])
        headers: dict[str, str] = {}
        try:
            public = path[0] in ("interactions", "webhooks") or path == ["gateway"]
            need(public or request.headers.get("Authorization") == f"Bot {TOKEN}", 401, 0, "401: Unauthorized")
            files: Files = []
            if request.content_type == "multipart/form-data":
                form = await request.post()
                files = [(f.filename, f.file.read()) for f in form.values() if isinstance(f, web.FileField)]
                fields = {key: value for key, value in form.items() if isinstance(value, str)}
                body = json.loads(fields["payload_json"]) if "payload_json" in fields else fields
            else:
                body = json.loads(await request.read() or "{}")
            if self.rate_limits and route in ("POST channels/*/messages", "PATCH channels/*/messages/*"):
                ends, used = self._windows.get(key := f"{route} {path[1]}", (0.0, 0))
                ends, used = self._windows[key] = (ends, used + 1) if time.time() < ends else (time.time() + 5, 1)
                wait = round(ends - time.time() + 0.001, 3)
                limits = {"Limit": 5, "Remaining": max(0, 5 - used), "Reset": ends, "Reset-After": wait}
                headers = {f"X-RateLimit-{k}": str(v) for k, v in (limits | {"Bucket": request.method}).items()}
                if used > 5:
                    self.throttled.append(route)
                    headers |= {"Retry-After": str(int(wait) + 1), "X-RateLimit-Scope": "user"}
                    limited = {"message": "You are being rate limited.", "retry_after": wait, "global": False}
                    return reply(limited, 429, headers)
            response = reply(self._call(request.method, path, dict(request.query), body, files), headers=headers)
        except (Refused, ValueError, KeyError, TypeError, AttributeError) as error:
            status, code, text = (
                error.args if isinstance(error, Refused) else (400, 50035, f"Invalid Form Body: {error!r}")
            )
            if code != 160002 and (request.method != "GET" or not code):  # a bot cannot know these beforehand
                self.violations.append(f"{route}: {code or status} {text}")
            response = reply({"code": code, "message": text}, status, headers)
        if route in self.lose_response and request.transport:
            self.lose_response.remove(route)
            request.transport.abort()
        return response

    def _call(self, verb: str, path: list[str], query: dict[str, str], body: Any, files: Files) -> Any:
        match verb, path:
            case "GET", ["users", "@me", "guilds"]:
                return [self._guild()]
            case "GET", ["users", key]:
                return person(BOT_ID if key == "@me" else key)
            case "POST", ["users", "@me", "channels"]:
                user = str(body["recipient_id"])
                known = (c for c in self._channels.values() if c.direct and c.wire["recipients"][0]["id"] == user)
                return (next(known, None) or self._open(user, user, False)).wire
            case "GET", ["oauth2", "applications", "@me"] | ["applications", "@me"]:
                about = {"id": BOT_ID, "name": "hubbub", "description": "", "icon": None, "verify_key": "0" * 64}
                rights = {"bot_public": False, "bot_require_code_grant": False, "flags": self.app_flags}
                return about | rights | {"owner": person("1")}
            case "GET", ["gateway"] | ["gateway", "bot"]:
                limit = {"total": 1000, "remaining": self.logins_left, "reset_after": 86_400_000, "max_concurrency": 1}
                return {"url": self._url(), "shards": 1, "session_start_limit": limit}
            case "GET", ["guilds", key, *rest] if rest in ([], ["channels"], ["threads", "active"]):
                need(key == GUILD, 404, 10004, "Unknown Guild")
                return self._guild()["channels"] if rest == ["channels"] else self._guild()
            case "GET" | "PUT" | "POST", ["applications", key, *scope, "commands"] if scope in ([], ["guilds", GUILD]):
                need(key == BOT_ID, 404, 10002, "Unknown Application")
                return self._register(verb, body)
            case "POST", ["interactions", key, token, "callback"]:
                result = self._answer(key, token, body, files)
                return result if query.get("with_response", "").lower() in ("1", "true") else None
            case _, ["webhooks", _, token, *rest]:
                return self._follow_up(verb, token, rest, body, files)
            case _, ["channels", key, *rest]:
                need(key in self._channels, 404, 10003, "Unknown Channel")
                return self._in_channel(verb, self._channels[key], rest, query, body, files)
        raise Refused(404, 0, "404: Not Found (or not simulated)")

    def _in_channel(
        self, verb: str, channel: Channel, path: list[str], query: dict[str, str], body: Json, files: Files
    ) -> Any:
        match verb, path:
            case "GET" | "PATCH", []:
                return channel.wire
            case ("POST", ["typing"]) | ("PUT", ["thread-members", _]):
                return None
            case "POST", ["messages"]:
                return self._send(channel, body, files).wire | {k: v for k, v in body.items() if k == "nonce"}
            case "GET", ["messages"]:
                valid(0 < (limit := int(query.get("limit", 50))) <= 100, "limit: 1-100")
                low, high = int(query.get("after", 0)), int(query.get("before", 1 << 64))
                wires = [m.wire for key, m in channel.messages.items() if low < int(key) < high]
                return (wires[:limit] if "after" in query else wires[-limit:])[::-1]
            case "GET" | "PATCH" | "DELETE", ["messages", key]:
                return self._message(verb, channel, key, body, files)
            case "PUT" | "DELETE", ["messages", key, "reactions", emoji, "@me"]:
                need(key in channel.messages, 404, 10008, "Unknown Message")
                need(not emoji.isascii() or re.fullmatch(r"(a:)?\w+:\d+", emoji), 400, 10014, "Unknown Emoji")
                return (self.reactions[key].add if verb == "PUT" else self.reactions[key].discard)(emoji)
            case "POST", ["messages", key, "threads"]:
                need(key in channel.messages, 404, 10008, "Unknown Message")
                return self._thread(channel, key, body, BOT_ID).wire
            case "POST", ["threads"]:
                return self._thread(channel, self._id(), body, BOT_ID).wire
        raise Refused(404, 0, "404: Not Found (or not simulated)")

    def _register(self, verb: str, body: Any) -> Any:
        specs = {}
        for spec in {"GET": [], "POST": [body], "PUT": body}[verb]:
            for node in nodes(spec) if spec.get("type", 1) == 1 else ():
                if node is spec or "description" in node:
                    valid(re.fullmatch(r"[-\w]{1,32}", node["name"]) and node["name"] == node["name"].lower(), "name")
                    valid(0 < len(node["description"]) <= 100, "description: Must be between 1 and 100 in length.")
            ids = {"id": self._id(), "application_id": BOT_ID, "version": "1"}
            specs[spec["name"]] = {"type": 1, "description": ""} | spec | ids
        self.commands = specs if verb == "PUT" else self.commands | specs
        return specs[body["name"]] if verb == "POST" else list(self.commands.values())

    def _answer(self, key: str, token: str, body: Json, files: Files) -> Json:
        need(token in self._interactions and self._interactions[token].id == key, 404, 10062, "Unknown interaction")
        interaction, kind, data = self._interactions[token], body["type"], body.get("data") or {}
        need(not interaction.answered, 400, 40060, "Interaction has already been acknowledged.")
        need(time.monotonic() - interaction.at <= 3, 404, 10062, "Unknown interaction")
        valid(kind in (4, 5, 9) or (kind in (6, 7) and interaction.original), "type")
        channel = interaction.channel
        if kind == 4:
            interaction.original = self._send(channel, data, files)
        elif kind == 5:
            interaction.original = Message(self._blank(channel, BOT_ID) | {"flags": LOADING | data.get("flags", 0)})
            self._store(channel, interaction.original)
        elif kind == 7 and interaction.original:
            self._message("PATCH", channel, interaction.original.wire["id"], data, files)
        interaction.answered = True
        shown = {"message": interaction.original.wire} if interaction.original and kind in (4, 7) else {}
        return {"interaction": {"id": key, "response_message_loading": kind == 5}, "resource": {"type": kind} | shown}

    def _follow_up(self, verb: str, token: str, path: list[str], body: Json, files: Files) -> Json | None:
        need(token in self._interactions and self._interactions[token].answered, 404, 10015, "Unknown Webhook")
        interaction = self._interactions[token]
        need(time.monotonic() - interaction.at <= 900, 401, 50027, "Invalid Webhook Token")
        original: Json = interaction.original.wire if interaction.original else {"id": "", "flags": 0}
        match verb, path:
            case "POST", [] if original["flags"] & LOADING:  # the first follow-up fills the "thinking" message
                return self._message("PATCH", interaction.channel, original["id"], body, files)
            case "POST", []:
                return self._send(interaction.channel, body, files).wire
            case "GET" | "PATCH" | "DELETE", ["messages", key]:
                key = original["id"] if key == "@original" else key
                return self._message(verb, interaction.channel, key, body, files)
        raise Refused(404, 0, "404: Not Found (or not simulated)")
