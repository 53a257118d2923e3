"""One Slack workspace on loopback: the Web API under /api/ and Socket Mode at /link.

Chat "42" is channel D42 (direct) or C42 (group), and user "7" is U7. Every thread of a channel
folds into that one chat; `thread_of` tells them apart. Beside `violations` it keeps `throttled`
(429s), `pings` (broadcasts), `unfurls`, `reactions`, `statuses`, `calls` and `acked`.

Guesses where Slack publishes nothing: burst sizes, the stream's lifetime and total size, and
that a broadcast token pings from Markdown as it does from mrkdwn.
"""

import asyncio
import contextlib
import json
import math
import random
import re
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Coroutine, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from aiohttp import WSMsgType, encode_basic_auth, web

from tests.simulators.base import Bubble, Platform

Json = dict[str, Any]

TEAM, APP, BOT, BOT_USER = "T0SIM00001", "A0SIM00001", "B0SIM00001", "U0SIMBOT01"
BOT_TOKEN, APP_TOKEN = "xoxb-simulated", "xapp-simulated"
CLIENT_ID, CLIENT_SECRET = "1.2", "simulated-client-secret"
ACK_SECONDS = 3.0
MARKDOWN_LIMIT = 12_000
PER_MINUTE = {"chat.startStream": 20, "chat.stopStream": 20, "chat.appendStream": 100, "reactions.remove": 20}
PER_MINUTE |= dict.fromkeys(("chat.update", "chat.delete", "reactions.add"), 50)
PER_MINUTE |= dict.fromkeys(("conversations.history", "conversations.replies"), 50)
# Refused, but the state is what the bot asked for, or the bot had no way of knowing.
HARMLESS = {"already_reacted", "no_reaction", "message_not_in_streaming_state", "not_in_channel"}
RESERVED = re.compile(
    r"/(status|me|join|away|dnd|shrug|remind|msg|feed|who|collapse|expand|leave|open|search|topic|mute|pro|shortcuts)"
)
BLOCK_TYPES = re.compile(
    r"section|markdown|header|divider|context|context_actions|actions|image|input|rich_text|table|file|video"
    r"|plan|task_card|card|carousel|container"
)
TEXT_LIMITS = {"section": 3000, "header": 150, "button": 75}


class Refused(Exception):
    """Raised with Slack's error code, then optionally a detail for `violations`."""


def need(ok: object, error: str, detail: str = "") -> None:
    if not ok:
        raise Refused(error, detail)


def structured(value: Any, error: str) -> Any:
    """Lists and objects arrive as JSON text in form posts."""
    try:
        return json.loads(value) if isinstance(value, str) and value else value
    except ValueError:
        raise Refused(error, "not JSON") from None


def flag(value: object) -> bool:
    return str(value).lower() in ("1", "true")


def nodes(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from nodes(child)


def block_text(blocks: list[Json]) -> str:
    def piece(node: Json) -> str:
        if node.get("type") == "broadcast":
            return f"<!{node.get('range')}>"
        if node.get("type") == "mrkdwn" and not node.get("verbatim"):
            return linked(node.get("text", ""))
        return node["text"] if isinstance(node.get("text"), str) else ""

    lines = (("" if b["type"] == "rich_text" else " ").join(filter(None, map(piece, nodes(b)))) for b in blocks)
    return "\n".join(filter(None, lines))


def linked(text: str) -> str:
    return re.sub(r"(?<!\w)@(channel|here|everyone)\b", r"<!\1>", text)


def typed(text: str, mention: bool) -> str:
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return f"<@{BOT_USER}> {text}" if mention else text


def checked_blocks(value: Any) -> list[Json]:
    blocks = structured(value, "invalid_blocks_format") or []
    need(isinstance(blocks, list) and all(isinstance(b, dict) for b in blocks), "invalid_blocks_format")
    need(len(blocks) <= 50, "invalid_blocks", "more than 50 blocks")
    for block in blocks:
        kind = str(block.get("type"))
        need(BLOCK_TYPES.fullmatch(kind), "invalid_blocks", f"type {kind}")
        need(kind != "markdown" or (isinstance(block.get("text"), str) and block["text"]), "invalid_blocks", "no text")
        need(kind != "section" or block.get("text") or block.get("fields"), "invalid_blocks", "empty section")
        need(kind != "actions" or 0 < len(block.get("elements", ())) <= 25, "invalid_blocks", "1-25 elements")
        ids = [n["action_id"] for n in nodes(block) if "action_id" in n]
        need(len(ids) == len(set(ids)), "invalid_blocks", "repeated action_id")
    for node in nodes(blocks):
        if (limit := TEXT_LIMITS.get(node.get("type", ""))) and (text := node.get("text")) is not None:
            size = len(text.get("text", "")) if isinstance(text, dict) else 0
            need(0 < size <= limit, "invalid_blocks", f"{node['type']} text of {size} characters")
        if node.get("type") == "button":
            need(len(node.get("value", "")) <= 2000 and len(node.get("action_id", "")) <= 255, "invalid_blocks")
    need(sum(len(b["text"]) for b in blocks if b["type"] == "markdown") <= MARKDOWN_LIMIT, "msg_too_long")
    return list(blocks)


@dataclass
class Message:
    wire: Json
    bubble: Bubble | None = None  # set on the bot's own messages
    stream_mode: str | None = None
    stream_ends: float = 0.0
    pinged: bool = False


@dataclass
class Channel:
    id: str
    chat: str
    user: str
    messages: dict[str, Message] = field(default_factory=dict)
    members: set[str] = field(default_factory=lambda: {BOT_USER})
    name: str = ""
    private: bool = False

    @property
    def direct(self) -> bool:
        return self.id.startswith("D")

    @property
    def kind(self) -> str:
        return "im" if self.direct else "private_channel" if self.private else "public_channel"


class Slack(Platform):
    name = "slack"

    def __init__(
        self,
        *,
        retry_delays: Sequence[float] = (0, 60, 300),
        rate_limits: bool = True,
        stream_seconds: float = 300,
        name: str = "slack",
        team: str = TEAM,
        bot_token: str = BOT_TOKEN,
        app_token: str = APP_TOKEN,
        same_app_as: Slack | None = None,
    ) -> None:
        """A second workspace needs its own `name`, which is its key in config.yaml, and its own `team`.

        With `same_app_as` it has installed that one's app, and shares its server and its sockets.
        """
        super().__init__()
        self.name, self.team, self.bot_token, self.app_token = name, team, bot_token, app_token
        self.deaf = False  # sockets stay open, but answer no pings and carry no envelopes
        self.frozen_sockets = 0  # of other processes: `hello` counts them, and `deaf` gives them the envelopes
        self.refuse_connections = 0  # this many further sockets get a 503
        self.fail: dict[str, list[int | str]] = defaultdict(list)  # by method: the next HTTP statuses or error codes
        self.not_member: set[str] = set()  # chats that the bot was never invited to
        self.scopes: list[str] | None = None  # what the token is said to have
        self.unfurls: list[str] = []  # links that Slack was left free to fetch
        self.retry_delays, self.rate_limits, self.stream_seconds = retry_delays, rate_limits, stream_seconds
        self.throttled: list[str] = []
        self.zones: dict[str, str] = {}  # by user
        self.pings: list[str] = []
        self.calls: Counter[str] = Counter()
        self.reactions: dict[str, set[str]] = defaultdict(set)  # by message ts
        self.statuses: dict[str, list[str]] = defaultdict(list)  # by chat
        self.acked: dict[str, float] = {}  # event id -> perf_counter
        self.lose_response: set[str] = set()  # the next call of each method here lands, but gets no answer
        self.gateway_gives_up = False  # it gets a 504 in place of a cut
        self.people: dict[str, Json] = defaultdict(dict)  # by user: fields such as is_restricted or team_id
        self.base = ""
        self._channels: dict[str, Channel] = {}
        self._users = {BOT_USER}
        self._said: dict[str, list[Json]] = {}
        self._sockets: dict[web.WebSocketResponse, web.Request] = {}
        self._tickets: set[str] = set()
        self._envelopes: dict[str, asyncio.Future[Json]] = {}
        self._hooks: dict[str, tuple[Channel, Message | None, list[float]]] = {}
        self._files: dict[str, Json] = {}
        self._bytes: dict[str, bytes] = {}
        self._buckets: dict[str, tuple[float, float]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._micros = 0
        self.revoked = False
        self.homes: dict[str, str] = {}  # by user: the text of their App Home tab
        self.whispers: list[tuple[str, str]] = []  # who alone was shown what
        self._host, self._installed, self._grants = same_app_as, {bot_token: self}, {}
        if same_app_as:
            same_app_as._installed[bot_token] = self
            self._sockets, self._envelopes = same_app_as._sockets, same_app_as._envelopes
            self._grants = same_app_as._grants

    # The scenario's side

    async def start(self) -> None:
        app = web.Application(client_max_size=1 << 30)
        app.router.add_route("*", "/api/{method}", self._api)
        app.router.add_get("/link", self._link)
        app.router.add_post("/hooks/{id}", self._hook)
        app.router.add_route("*", "/upload/{id}", self._upload)
        app.router.add_get("/files-pri/{id}", self._download)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.base = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def stop(self) -> None:
        await self.drop_connection()
        await self._runner.cleanup()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def settings(self) -> Json:
        block = {"enabled": True, "bot_token": self.bot_token, "app_token": self.app_token, "api_base": self.base}
        block |= {"api_base": self._host.base} if self._host else {}
        return block if self.name == "slack" else block | {"platform": "slack"}

    @property
    def sockets(self) -> int:
        return len(self._sockets)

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
        bot: bool = False,
        fields: Json | None = None,
    ) -> str:
        """`thread` is the id an earlier `say` returned, or any message's ts. `bot` makes the user another
        app's bot, and `fields` go on the wire as they are.

        As in Slack's client, a line that starts with a slash becomes a slash command, and a
        mention in a group arrives twice: as `message` and as `app_mention`.
        """
        mention = mention and group
        if text.startswith("/") and not mention:
            if thread:
                raise ValueError("Slack does not send slash commands typed in a thread")
            command, _, rest = text.partition(" ")
            return await self.slash(chat, user, command, rest, group=group)
        channel = self._open(chat, user, group)
        wire: Json = {"user": f"U{user}", "text": typed(text, mention), "client_msg_id": str(uuid.uuid4())}
        if bot:
            wire |= {"bot_id": f"B{user}", "bot_profile": {"id": f"B{user}", "name": f"bot{user}"}}
        wire |= fields or {}
        if file:
            info = self._new_file(file[0], len(file[1]))
            self._bytes[info["id"]] = file[1]
            wire |= {"subtype": "file_share", "files": [info]}
        self._store(channel, wire, self.ts_of(thread) if thread in self._said else thread)
        payloads = [self._emit(channel, wire)]
        if mention:
            payloads.append(self._emit(channel, {k: v for k, v in wire.items() if k != "subtype"}, "app_mention"))
        self._said[payloads[0]["event_id"]] = payloads
        await asyncio.sleep(0)
        return str(payloads[0]["event_id"])

    def room(self, chat: str, name: str, members: Sequence[str], *, private: bool = False) -> None:
        """Make or change a channel. Whoever writes in one also joins it."""
        channel = self._open(chat, members[0], True)
        channel.name, channel.private = name, private
        channel.members = {BOT_USER, *(f"U{user}" for user in members)}
        self._users |= channel.members

    async def announce(self, event: Json) -> str:
        """An event that belongs to no message, such as user_change."""
        payload = {"type": "event_callback", "team_id": self.team, "api_app_id": APP, "event_id": uuid.uuid4().hex}
        self._spawn(self._deliver(payload | {"event": event | {"event_ts": self._ts()}}))
        await asyncio.sleep(0)
        return payload["event_id"]

    async def change_user(self, user: str, **fields: object) -> str:
        self.people[user] |= fields
        return await self.announce({"type": "user_change", "user": self._user(f"U{user}")})

    async def open_home(self, user: str) -> str:
        chat = self._open(user, user, False).id
        return await self.announce({"type": "app_home_opened", "tab": "home", "user": f"U{user}", "channel": chat})

    def agree_to_install(self, user: str) -> str:
        """The code with which Slack sends that person back to the app."""
        self._users.add(f"U{user}")
        self._grants[code := uuid.uuid4().hex] = (self, f"U{user}")
        return code

    async def preview_link(self, event_id: str) -> str:
        """Slack reports an earlier post again, because its link preview has loaded."""
        return await self._revise(event_id, {"attachments": [{"from_url": "https://example.com", "text": "A page"}]})

    async def correct(self, event_id: str, text: str) -> str:
        """The author edits an earlier post, keeping its mention."""
        before = self._said[event_id][0]["event"]
        edited = {"user": before["user"], "ts": self._ts()}
        return await self._revise(event_id, {"text": typed(text, BOT_USER in before["text"]), "edited": edited})

    async def offer(self, envelope: Json) -> bool:
        """Send any envelope once; returns whether it was acknowledged in time."""
        return await self._offer(envelope) is not None

    async def slash(self, chat: str, user: str, command: str, text: str = "", *, group: bool | None = None) -> str:
        """Any name but Slack's own counts as registered. Never retried, so lost if the bot is away."""
        command = "/" + command.removeprefix("/")
        if RESERVED.fullmatch(command):
            raise ValueError(f"{command} is built into Slack and reaches no app")
        channel = self._open(chat, user, f"C{chat}" in self._channels if group is None else group)
        payload = {
            "command": command,
            "text": text,
            "team_id": self.team,
            "team_domain": "sim",
            "channel_id": channel.id,
        }
        payload |= {"channel_name": "directmessage" if channel.direct else f"room-{chat}"}
        payload |= {"user_id": f"U{user}", "user_name": f"user{user}", "is_enterprise_install": "false"}
        return await self._interact("slash_commands", payload, channel, None)

    async def press(self, chat: str, user: str, label: str) -> str:
        """Click the newest button whose label contains `label`."""
        for channel in (c for c in self._channels.values() if c.chat == chat):
            for message in reversed(channel.messages.values()):
                for block in message.wire.get("blocks", ()):
                    for node in nodes(block):
                        if node.get("type") != "button" or label not in node["text"]["text"]:
                            continue
                        where = {"type": "message", "message_ts": message.wire["ts"], "channel_id": channel.id}
                        where |= {k: v for k, v in message.wire.items() if k == "thread_ts"}
                        action = {"action_id": "auto", "block_id": block.get("block_id", "auto")} | node
                        payload: Json = {"type": "block_actions", "container": where, "message": message.wire}
                        payload |= {"user": {"id": f"U{user}", "team_id": self.team}, "team": {"id": self.team}}
                        payload |= {"channel": {"id": channel.id}, "actions": [action | {"action_ts": self._ts()}]}
                        return await self._interact("interactive", payload, channel, message)
        raise LookupError(f"no button {label!r} in chat {chat}")

    async def redeliver(self, event_id: str) -> None:
        for payload in self._said[event_id]:
            self._spawn(self._deliver(payload, first_attempt=1))
        await asyncio.sleep(0)

    async def drop_connection(self) -> None:
        self.connected.clear()
        while self._sockets:
            if transport := self._sockets.popitem()[1].transport:
                transport.abort()

    async def refresh_connection(self) -> None:
        """The routine request to move to a new socket."""
        self.connected.clear()
        for socket in list(self._sockets):
            await socket.send_json({"type": "disconnect", "reason": "refresh_requested"})

    def ts_of(self, event_id: str) -> str:
        return str(self._said[event_id][0]["event"]["ts"])

    def thread_of(self, bubble: Bubble) -> str | None:
        """The ts of the thread's root, or None for a top-level or ephemeral message."""
        found = (m for c in self._channels.values() for m in c.messages.values() if m.bubble is bubble)
        return next((m.wire.get("thread_ts") for m in found), None)

    def posts(self, chat: str) -> list[Json]:
        """The bot's messages as Slack stores them."""
        return [m.wire for c in self._channels.values() if c.chat == chat for m in c.messages.values() if m.bubble]

    def open_streams(self) -> int:
        """Streams that the bot never stopped."""
        return sum(m.stream_mode is not None for c in self._channels.values() for m in c.messages.values())

    # Socket Mode

    async def _link(self, request: web.Request) -> web.StreamResponse:
        if (ticket := request.query.get("ticket", "")) not in self._tickets:
            self.violations.append("socket: unknown or spent ticket")
            return web.Response(status=401)
        self._tickets.remove(ticket)
        if self.refuse_connections:
            self.refuse_connections -= 1
            return web.Response(status=503)
        socket = web.WebSocketResponse(autoping=False)
        await socket.prepare(request)
        if len(self._sockets) >= 10:
            self.violations.append("socket: too_many_websockets")
            await socket.send_json({"type": "disconnect", "reason": "too_many_websockets"})
            return socket
        count = len(self._sockets) + self.frozen_sockets + 1
        hello = {"type": "hello", "num_connections": count, "connection_info": {"app_id": APP}}
        await socket.send_json(hello)
        self._sockets[socket] = request
        self.connected.set()
        try:
            async for frame in socket:
                if frame.type is WSMsgType.PING and not self.deaf:
                    await socket.pong(frame.data)
                if frame.type is not WSMsgType.TEXT:
                    continue
                try:
                    ack = frame.json()
                    waiter = self._envelopes[ack["envelope_id"]]
                except ValueError, KeyError, TypeError:
                    self.violations.append(f"socket: not an acknowledgement: {frame.data[:80]}")
                else:
                    if not waiter.done():
                        waiter.set_result(ack)
        finally:
            if self._sockets.pop(socket, None) is not None and not self._sockets:
                self.connected.clear()
        return socket

    async def _offer(self, envelope: Json) -> Json | None:
        """One attempt on any one socket; returns the acknowledgement if it came in time."""
        envelope_id = str(uuid.uuid4())
        waiter = self._envelopes[envelope_id] = asyncio.get_running_loop().create_future()
        if self._sockets and not self.deaf:
            with contextlib.suppress(ConnectionError):
                await random.choice(list(self._sockets)).send_json({"envelope_id": envelope_id} | envelope)
        await asyncio.wait([waiter], timeout=ACK_SECONDS)
        return waiter.result() if waiter.done() else None

    async def _deliver(self, payload: Json, first_attempt: int = 0) -> None:
        for attempt, delay in list(enumerate((0, *self.retry_delays)))[first_attempt:]:
            if delay:
                await asyncio.sleep(delay)
            envelope = {"type": "events_api", "payload": payload, "accepts_response_payload": False}
            if await self._offer(envelope | {"retry_attempt": attempt, "retry_reason": "timeout" if attempt else ""}):
                self.acked.setdefault(payload["event_id"], time.perf_counter())
                return

    def _emit(self, channel: Channel, wire: Json, kind: str = "message") -> Json:
        event = json.loads(json.dumps(wire)) | {"type": kind, "channel": channel.id, "event_ts": wire["ts"]}
        if kind == "message":
            event["channel_type"] = "im" if channel.direct else "channel"
        payload = {"type": "event_callback", "team_id": self.team, "api_app_id": APP, "event": event}
        payload |= {"event_id": f"Ev{uuid.uuid4().hex[:12].upper()}", "event_time": int(time.time())}
        payload["authorizations"] = [{"team_id": self.team, "user_id": BOT_USER, "is_bot": True, "enterprise_id": None}]
        self._spawn(self._deliver(payload))
        return payload

    async def _interact(self, kind: str, payload: Json, channel: Channel, source: Message | None) -> str:
        trigger = uuid.uuid4().hex
        self._hooks[trigger] = (channel, source, [time.monotonic()])
        payload |= {"api_app_id": APP, "trigger_id": trigger, "response_url": f"{self.base}/hooks/{trigger}"}

        async def deliver() -> None:
            listening = set(self._sockets)
            ack = await self._offer({"type": kind, "payload": payload, "accepts_response_payload": source is None})
            if ack is None:
                if listening & set(self._sockets):
                    self.violations.append(f"{kind}: operation_timeout")
                return
            self.acked[trigger] = time.perf_counter()
            if source is None and any((ack.get("payload") or {}).get(key) for key in ("text", "blocks")):
                self._respond(channel, None, ack["payload"])

        self._spawn(deliver())
        await asyncio.sleep(0)
        return trigger

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    # Messages

    def _ts(self) -> str:
        self._micros = max(self._micros + 1, time.time_ns() // 1000)
        return f"{self._micros // 10**6}.{self._micros % 10**6:06d}"

    def _open(self, chat: str, user: str, group: bool) -> Channel:
        self._users.add(f"U{user}")
        key = ("C" if group else "D") + chat
        channel = self._channels.setdefault(key, Channel(key, chat, f"U{user}"))
        channel.members.add(f"U{user}")
        return channel

    def _channel(self, key: object, *, or_user: bool = False) -> Channel:
        found = self._channels.get(str(key))
        if not found and or_user and key in self._users:
            ours = (c for c in self._channels.values() if c.chat not in self.not_member)
            found = next((c for c in ours if c.direct and c.user == key), None)
            found = found or self._open(str(key)[1:], str(key)[1:], False)
        if not found:
            raise Refused("channel_not_found", repr(key))
        need(found.chat not in self.not_member, "not_in_channel")
        return found

    def _root(self, channel: Channel, ts: object, error: str = "invalid_thread_ts") -> Message:
        need(isinstance(ts, str) and ts in channel.messages, error, repr(ts))
        message = channel.messages[str(ts)]
        return channel.messages.get(message.wire.get("thread_ts", ""), message)

    def _own(self, args: Json, not_ours: str) -> tuple[Channel, Message]:
        channel = self._channel(args.get("channel"))
        need(args.get("ts") in channel.messages, "message_not_found", repr(args.get("ts")))
        need(channel.messages[args["ts"]].bubble, not_ours)
        return channel, channel.messages[args["ts"]]

    def _store(self, channel: Channel, wire: Json, thread_ts: object) -> Message:
        wire |= {"type": "message", "ts": self._ts(), "team": self.team}
        if thread_ts:
            root = self._root(channel, thread_ts).wire
            root |= {"thread_ts": root["ts"], "reply_count": root.get("reply_count", 0) + 1, "latest_reply": wire["ts"]}
            wire |= {"thread_ts": root["ts"], "parent_user_id": root["user"]}
        message = channel.messages[wire["ts"]] = Message(wire)
        return message

    def _content(self, args: Json, *, update: bool = False) -> Json:
        text, blocks = str(args.get("text") or ""), checked_blocks(args.get("blocks"))
        if markdown := args.get("markdown_text"):
            need(not text and not blocks, "markdown_text_conflict")
            text, blocks = markdown, checked_blocks([{"type": "markdown", "text": markdown}])
        else:
            need(not update or len(text) <= 4000, "msg_too_long", f"{len(text)} characters")
        attachments = structured(args.get("attachments"), "invalid_attachments") or []
        need(text or blocks or attachments, "no_text")
        if len(text) > 40_000:
            self.violations.append(f"message_truncated: {len(text)} characters")
        if flag(args.get("link_names")) or args.get("parse") == "full":
            text = linked(text)
        content = {"text": text[:40_000], "blocks": blocks, "attachments": attachments}
        if metadata := structured(args.get("metadata"), "invalid_metadata_format"):
            need({"event_type", "event_payload"} <= set(metadata) or "entities" in metadata, "invalid_metadata_format")
            content["metadata"] = metadata
        return content

    def _paint(self, channel: Channel, message: Message, file: tuple[str, bytes] | None = None) -> None:
        """Show the blocks if there are any, else the text, as Slack's client does."""
        wire = message.wire
        parts = [block_text(wire["blocks"]) if wire.get("blocks") else wire["text"]]
        parts += [n["text"] for n in nodes(wire.get("attachments")) if isinstance(n.get("text"), str)]
        raw = "\n".join(filter(None, parts))
        code = re.compile(r"```.*?(?:```|$)|`[^`\n]*`", re.DOTALL)
        prose = code.sub("", raw) + code.sub("", wire["text"]) if wire.get("blocks") else raw
        if not message.pinged and (hit := re.search(r"<!(channel|here|everyone|group|subteam\^\w+)[|>]", prose)):
            message.pinged = True
            self.pings.append(f"{channel.chat}: @{hit[1]}")
        text = raw.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
        if message.bubble is None:
            message.bubble = self.show(channel.chat, text, file)
        elif text != message.bubble.text:
            self.edit(channel.chat, message.bubble, text)

    def _post(
        self, channel: Channel, content: Json, thread_ts: object = None, file: tuple[str, bytes] | None = None
    ) -> Message:
        message = self._store(channel, content | {"user": BOT_USER, "bot_id": BOT, "app_id": APP}, thread_ts)
        self._paint(channel, message, file)
        self._emit(channel, message.wire)
        return message

    def _change(self, channel: Channel, message: Message, content: Json) -> Json:
        self._replace(channel, message, content)
        self._paint(channel, message)
        return self._receipt(channel, message) | {"text": message.wire["text"]}

    async def _revise(self, event_id: str, content: Json) -> str:
        channel = self._channels[self._said[event_id][0]["event"]["channel"]]
        payload = self._replace(channel, channel.messages[self.ts_of(event_id)], content)
        self._said[payload["event_id"]] = [payload]
        await asyncio.sleep(0)
        return str(payload["event_id"])

    def _replace(self, channel: Channel, message: Message, content: Json) -> Json:
        previous, message.wire = message.wire, message.wire | content
        event = {"subtype": "message_changed", "hidden": True, "ts": self._ts()}
        return self._emit(channel, event | {"message": message.wire, "previous_message": previous})

    def _remove(self, channel: Channel, message: Message) -> None:
        channel.messages.pop(message.wire["ts"], None)
        self.bubbles[channel.chat][:] = [b for b in self.bubbles[channel.chat] if b is not message.bubble]
        event = {"subtype": "message_deleted", "hidden": True, "ts": self._ts(), "deleted_ts": message.wire["ts"]}
        self._emit(channel, event | {"previous_message": message.wire})

    def _receipt(self, channel: Channel, message: Message) -> Json:
        return {"channel": channel.id, "ts": message.wire["ts"], "message": message.wire}

    def _respond(self, channel: Channel, source: Message | None, body: Json) -> bool:
        """A reply carried by an acknowledgement or a response_url."""
        try:
            if source and flag(body.get("delete_original")):
                self._remove(channel, source)
            elif source and flag(body.get("replace_original", True)):
                self._change(channel, source, self._content(body))
            elif body.get("response_type") == "in_channel":
                self._post(channel, self._content(body), body.get("thread_ts"))
            else:
                self._paint(channel, Message(self._content(body)))
        except Refused as refusal:
            self.violations.append(f"response: {refusal.args[0]}")
            return False
        return True

    def _new_file(self, name: str, size: int) -> Json:
        key = f"F{uuid.uuid4().hex[:10].upper()}"
        url = f"{self.base}/files-pri/{key}"
        kind = {"png": "image/png", "jpg": "image/jpeg", "txt": "text/plain", "pdf": "application/pdf"}
        self._files[key] = {"id": key, "name": name, "title": name, "size": size, "mode": "hosted"}
        self._files[key] |= {"mimetype": kind.get(name.rpartition(".")[2], "application/octet-stream")}
        self._files[key] |= {"url_private": url, "url_private_download": url}
        return self._files[key]

    # HTTP

    async def _hook(self, request: web.Request) -> web.Response:
        if hook := self._hooks.get(request.match_info["id"]):
            hook[2].append(time.monotonic())
        if not hook or len(hook[2]) > 6 or hook[2][-1] - hook[2][0] > 1800:
            self.violations.append("response_url: unknown, expired or used five times")
            return web.Response(status=404, text="used_url")
        ok = self._respond(hook[0], hook[1], await request.json())
        return web.Response(status=200 if ok else 400, text="ok" if ok else "invalid_payload")

    async def _upload(self, request: web.Request) -> web.Response:
        if (key := request.match_info["id"]) not in self._files:
            self.violations.append("upload: unknown ticket")
            return web.Response(status=404)
        if request.content_type == "multipart/form-data":
            parts = (await request.post()).values()
            self._bytes[key] = b"".join(p.file.read() for p in parts if isinstance(p, web.FileField))
        else:
            self._bytes[key] = await request.read()
        return web.Response(text=f"OK - {len(self._bytes[key])}")

    async def _download(self, request: web.Request) -> web.Response:
        if request.headers.get("Authorization") != f"Bearer {self.bot_token}":
            self.violations.append("download: no bot token")
            return web.Response(text="<!DOCTYPE html><title>Sign in | Slack</title>", content_type="text/html")
        if (key := request.match_info["id"]) not in self._bytes:
            return web.Response(status=404)
        return web.Response(body=self._bytes[key], content_type=self._files[key]["mimetype"])

    def _wait(self, method: str, args: Json) -> int:
        """Seconds until this call fits its token bucket; 0 takes a token."""
        key, burst = method, PER_MINUTE.get(method, 0)
        rate = burst / 60
        if method == "chat.postMessage":
            key, burst, rate = f"{method} {args.get('channel')}", 10, 1.0
        if not (self.rate_limits and burst):
            return 0
        now = time.monotonic()
        tokens, then = self._buckets.get(key, (burst, now))
        tokens = min(burst, tokens + (now - then) * rate)
        self._buckets[key] = (tokens - (tokens >= 1), now)
        return 0 if tokens >= 1 else math.ceil((1 - tokens) / rate)

    async def _api(self, request: web.Request) -> web.Response:
        method = request.match_info["method"]
        if (team := self._installed.get(request.headers.get("Authorization", "")[7:], self)) is not self:
            return await team._api(request)
        if method == "oauth.v2.access":
            return web.json_response(self._grant(request.headers["Authorization"], await request.post(), request.query))
        self.calls[method] += 1
        try:
            form = await request.post()
            body = structured(await request.text(), "invalid_json") if "json" in request.content_type else form
            args: Json = {**request.query, **(body or {})}
            token = request.headers.get("Authorization", "").removeprefix("Bearer ") or form.get("token")
            need(token, "not_authed")
            if self.revoked and token == self.bot_token:
                return web.json_response({"ok": False, "error": "account_inactive"})
            need(token in (self.bot_token, self.app_token), "invalid_auth")
            need((token == self.app_token) == (method == "apps.connections.open"), "not_allowed_token_type")
            failure = self.fail[method].pop(0) if self.fail[method] else None
            if isinstance(failure, str):
                return web.json_response({"ok": False, "error": failure})
            if failure not in (None, 429):
                return web.Response(status=failure, text="upstream error")
            if wait := 1 if failure else self._wait(method, args):
                self.throttled.append(method)
                limited = {"ok": False, "error": "ratelimited"}
                return web.json_response(limited, status=429, headers={"Retry-After": str(wait)})
            result = {"ok": True} | self._call(method, args)
        except (Refused, ValueError, TypeError, KeyError, AttributeError) as error:
            code, *detail = error.args if isinstance(error, Refused) else ("invalid_arguments", repr(error))
            if code not in HARMLESS:
                self.violations.append(" ".join([f"{method}: {code}", *detail]).strip())
            result = {"ok": False, "error": code}
        if method in self.lose_response and request.transport:
            self.lose_response.remove(method)
            if self.gateway_gives_up:
                return web.Response(status=504, text="Gateway Timeout")
            request.transport.abort()
        scopes = {} if self.scopes is None else {"X-OAuth-Scopes": ",".join(self.scopes)}
        return web.json_response(result, headers=scopes)

    def _grant(self, authorization: str, form: Any, query: Any) -> Json:
        if authorization != encode_basic_auth(CLIENT_ID, CLIENT_SECRET):
            return {"ok": False, "error": "bad_client_secret"}
        if not (grant := self._grants.pop({**query, **form}.get("code"), None)):
            return {"ok": False, "error": "invalid_code"}
        team, user = grant
        who = {"team": {"id": team.team}, "authed_user": {"id": user}, "bot_user_id": BOT_USER}
        return {"ok": True, "app_id": APP, "access_token": team.bot_token, "token_type": "bot"} | who

    def _call(self, method: str, args: Json) -> Json:
        match method:
            case "auth.test":
                who = {"user": "hubbub", "user_id": BOT_USER, "bot_id": BOT, "is_enterprise_install": False}
                return {"url": f"{self.base}/", "team": "Sim", "team_id": self.team} | who
            case "apps.connections.open":
                self._tickets.add(ticket := uuid.uuid4().hex)
                return {"url": f"ws{self.base[4:]}/link?ticket={ticket}&app_id={APP}"}
            case "chat.postMessage":
                channel = self._channel(args.get("channel"), or_user=True)
                if flag(args.get("unfurl_links", True)) or flag(args.get("unfurl_media", True)):
                    self.unfurls += re.findall(r"https?://[\w./-]+", json.dumps(args))
                return self._receipt(channel, self._post(channel, self._content(args), args.get("thread_ts")))
            case "chat.postEphemeral":
                need(args.get("user") in self._users, "user_not_in_channel")
                self._paint(self._channel(args.get("channel")), message := Message(self._content(args)))
                self.whispers.append((args["user"], message.bubble.text))
                return {"message_ts": self._ts()}
            case "views.publish":
                blocks = checked_blocks(args["view"]["blocks"])
                need(
                    args["view"]["type"] == "home" and all(b["type"] != "markdown" for b in blocks), "invalid_arguments"
                )
                self.homes[args["user_id"][1:]] = block_text(blocks)
                return {}
            case "chat.update":
                channel, message = self._own(args, "cant_update_message")
                need(not message.stream_mode or time.monotonic() > message.stream_ends, "streaming_state_conflict")
                content = self._content(args, update=True)
                message.stream_mode = None
                return self._change(channel, message, content)
            case "chat.delete":
                self._remove(*self._own(args, "cant_delete_message"))
                return {"channel": args["channel"], "ts": args["ts"]}
            case "chat.startStream" | "chat.appendStream" | "chat.stopStream":
                return self._stream(method, args)
            case "reactions.add" | "reactions.remove":
                need(args.get("timestamp") in self._channel(args.get("channel")).messages, "message_not_found")
                need(re.fullmatch(r"[a-z0-9_+'-]+(::skin-tone-\d)?", args.get("name", "")), "invalid_name")
                names, add = self.reactions[args["timestamp"]], method == "reactions.add"
                need((args["name"] in names) != add, "already_reacted" if add else "no_reaction")
                names.symmetric_difference_update({args["name"]})
                return {}
            case "assistant.threads.setStatus" | "agents.sessions.setStatus":
                channel = self._channel(args.get("channel_id"))
                if method.startswith("agents"):
                    need(args.get("thread_ts"), "thread_ts_required")
                    need(args["status"] in ("active", "processing", "suspended", "closed"), "invalid_status")
                self._root(channel, args.get("thread_ts"))
                self.statuses[channel.chat].append(args["status"])
                return {}
            case "assistant.threads.setTitle" | "assistant.threads.setSuggestedPrompts" | "agents.sessions.rename":
                self._channel(args.get("channel_id"))
                return {}
            case "files.upload":
                raise Refused("method_deprecated")
            case "files.getUploadURLExternal":
                need(args.get("filename") and int(args.get("length", 0)) > 0, "missing_argument")
                key = self._new_file(args["filename"], int(args["length"]))["id"]
                return {"file_id": key, "upload_url": f"{self.base}/upload/{key}"}
            case "files.completeUploadExternal":
                return self._share(args)
            case "files.info":
                need(args.get("file") in self._bytes, "file_not_found")
                return {"file": self._files[args["file"]]}
            case "conversations.history" | "conversations.replies":
                return self._history(method, args)
            case "conversations.info":
                return {"channel": self._describe(self._channel(args.get("channel")))}
            case "conversations.open":
                return {"channel": self._describe(self._channel(args.get("users") or args["channel"], or_user=True))}
            case "conversations.list" | "users.conversations":
                types = args.get("types", "public_channel").split(",")
                found = [c for c in self._channels.values() if c.kind in types]
                found = [c for c in found if c.chat not in self.not_member]
                return {"channels": [self._describe(c) for c in found], "response_metadata": {"next_cursor": ""}}
            case "users.info":
                need(args.get("user") in self._users, "user_not_found")
                locale = {"locale": "en-US"} if flag(args.get("include_locale")) else {}
                locale["tz"] = self.zones.get(args["user"])
                return {"user": self._user(args["user"]) | locale}
            case "users.list":
                return {
                    "members": [self._user(user) for user in self._users if self._user(user)["team_id"] == self.team]
                }
            case "conversations.members":
                return {"members": sorted(self._channel(args.get("channel")).members)}
            case "bots.info":
                return {"bot": {"id": BOT, "app_id": APP, "user_id": BOT_USER, "name": "hubbub"}}
        raise Refused("unknown_method", "(or one that is not simulated)")

    def _stream(self, method: str, args: Json) -> Json:
        chunks, text = structured(args.get("chunks"), "invalid_chunks"), args.get("markdown_text") or ""
        need(not (chunks and text), "cannot_provide_both_markdown_text_and_chunks")
        mode = "chunks" if chunks else "text" if text else "any"
        extra: list[Json] = []
        for chunk in chunks or ():
            need(chunk.get("type") in ("markdown_text", "task_update", "plan_update", "blocks"), "invalid_chunks")
            text += chunk["text"] if chunk["type"] == "markdown_text" else ""
            extra += checked_blocks(chunk.get("blocks"))
        if method == "chat.startStream":
            channel = self._channel(args.get("channel"))
            self._root(channel, args.get("thread_ts"))
            need(channel.direct or args.get("recipient_team_id"), "missing_recipient_team_id")
            need(channel.direct or args.get("recipient_user_id"), "missing_recipient_user_id")
            need(channel.direct or args["recipient_user_id"] in self._users, "user_not_found")
            need(len(text) <= MARKDOWN_LIMIT, "msg_too_long", f"{len(text)} characters")
            content = {"text": text, "blocks": [{"type": "markdown", "text": text}, *extra]}
            message = self._post(channel, content, args["thread_ts"])
            message.stream_mode, message.stream_ends = mode, time.monotonic() + self.stream_seconds
            return {"channel": channel.id, "ts": message.wire["ts"]}
        channel, message = self._own(args, "message_not_owned_by_app")
        need(message.stream_mode and time.monotonic() <= message.stream_ends, "message_not_in_streaming_state")
        need(mode == message.stream_mode or "any" in (mode, message.stream_mode), "streaming_mode_mismatch")
        text = message.wire["text"] + text
        need(len(text) <= MARKDOWN_LIMIT, "msg_too_long", f"{len(text)} characters in all")
        blocks = [{"type": "markdown", "text": text}, *message.wire["blocks"][1:], *extra]
        if method == "chat.appendStream":
            need(mode != "any", "no_text")
            message.stream_mode = mode
            message.wire |= {"text": text, "blocks": blocks}
            self._paint(channel, message)
            return {"channel": channel.id, "ts": args["ts"]}
        final = self._content({"text": " ", "blocks": args.get("blocks"), "metadata": args.get("metadata")})
        message.stream_mode = None
        return self._change(channel, message, final | {"text": text, "blocks": blocks + final["blocks"]})

    def _share(self, args: Json) -> Json:
        keys = [item["id"] for item in structured(args["files"], "invalid_arguments")]
        need(keys and all(k in self._bytes and not self._files[k].get("created") for k in keys), "file_not_found")
        target = args.get("channel_id") or args.get("channels")
        channel = self._channel(target, or_user="channel_id" not in args) if target else None
        comment = args.get("initial_comment") or ""
        blocks = [] if comment else checked_blocks(args.get("blocks"))
        for key in keys:
            if channel:
                content = {"subtype": "file_share", "text": comment, "blocks": blocks, "files": [self._files[key]]}
                self._post(channel, content, args.get("thread_ts"), (self._files[key]["name"], self._bytes[key]))
                comment, blocks = "", []
            self._files[key]["created"] = int(time.time())
        return {"files": [self._files[key] for key in keys]}

    def _history(self, method: str, args: Json) -> Json:
        channel = self._channel(args.get("channel"))
        wires, head = [m.wire for m in channel.messages.values()], []
        if method == "conversations.history":  # newest first, and no thread replies
            wires = [w for w in reversed(wires) if w.get("thread_ts", w["ts"]) == w["ts"]]
        else:  # the root always leads, whatever the range
            head = [root := self._root(channel, args.get("ts"), "thread_not_found").wire]
            wires = [w for w in wires if w.get("thread_ts") == root["ts"] and w is not root]
        low, high = float(args.get("oldest") or 0), float(args.get("latest") or math.inf)
        edges = (low, high) if flag(args.get("inclusive")) else ()
        wires = [w for w in wires if low < float(w["ts"]) < high or float(w["ts"]) in edges]
        start = int(args.get("cursor") or 0)
        end = start + min(int(args.get("limit") or 100), 999)
        page = head + wires[start:end]
        if not flag(args.get("include_all_metadata")):
            page = [
                w | {"metadata": {"event_type": w["metadata"].get("event_type")}} if "metadata" in w else w
                for w in page
            ]
        more = end < len(wires)
        return {"messages": page, "has_more": more, "response_metadata": {"next_cursor": str(end) if more else ""}}

    def _describe(self, channel: Channel) -> Json:
        if channel.direct:
            return {"id": channel.id, "is_im": True, "user": channel.user}
        named = {"id": channel.id, "name": channel.name or f"room-{channel.chat}", "is_private": channel.private}
        return named | {"is_channel": True, "is_im": False, "is_member": True}

    def _user(self, user: str) -> Json:
        name = f"user{user[1:]}"
        plain = {"id": user, "team_id": self.team, "name": name, "real_name": name, "deleted": False}
        return plain | {"is_bot": user == BOT_USER, "profile": {"display_name": name}} | self.people[user[1:]]
