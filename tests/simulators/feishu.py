"""Feishu/Lark on loopback: the long connection (protobuf over WebSocket) and the IM and CardKit APIs.

Chat "7" is `oc_7` on the wire and user "9" is `ou_9`. Only waiting is shortened: the real retry
ladder is REAL_RETRIES and the real reconnect hints are tens of seconds. Refusals that a scenario
provokes (`expire_tokens`, `fail_next`) are not violations.
"""

import asyncio
import copy
import html
import itertools
import json
import random
import re
import secrets
import time
from base64 import b64decode
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar
from urllib.parse import quote

from aiohttp import BodyPartReader, WSMsgType, web
from aiohttp.typedefs import Handler

from tests.simulators.base import Bubble, Platform, serve

Json = dict[str, Any]
APP_ID, APP_SECRET, BOT, TENANT, SERVICE = "cli_a0000000000000a1", "sim-feishu-secret", "ou_bot", "tenant1", 33554678
REAL_RETRIES = (15.0, 300.0, 3600.0, 21600.0)
KB, MB = 1024, 1024 * 1024
CODE = re.compile(r"(```.*?(?:```|\Z)|`[^`\n]+`)", re.DOTALL)
AT = re.compile(r"""<at\s+(?:user_id|open_id|ids?|email)\s*=\s*["']?([^"'\s>]*)["']?\s*>(.*?)</at>""", re.DOTALL)
TABLE_RULE = re.compile(r"^(?=.*\|) *\|? *:?-+:? *(?:\| *:?-+:? *)*\|? *$", re.MULTILINE)


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def _blob(number: int, data: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    at = 0

    def varint() -> int:
        nonlocal at
        value = 0
        for shift in range(0, 70, 7):
            value |= (data[at] & 127) << shift
            at += 1
            if data[at - 1] < 128:
                return value
        raise ValueError("endless varint")

    while at < len(data):
        key, value = varint(), varint()
        if key & 7 == 0:
            yield key >> 3, value
        elif key & 7 == 2 and at + value <= len(data):
            at += value
            yield key >> 3, data[at - value : at]
        else:
            raise ValueError("bad wire type or length")


def encode(method: int, headers: dict[str, str], payload: bytes, seq: int = 0) -> bytes:
    head = b"".join(_varint(n << 3) + _varint(v) for n, v in enumerate((seq, seq, SERVICE, method), 1))
    pairs = b"".join(_blob(5, _blob(1, k.encode()) + _blob(2, v.encode())) for k, v in headers.items())
    return head + pairs + _blob(8, payload)


def decode(data: bytes) -> tuple[int, dict[str, str], bytes]:
    fields = list(_fields(data))
    flat = dict(fields)
    if not {1, 2, 3, 4} <= flat.keys():
        raise ValueError("SeqID, LogID, service and method are required even when zero")
    pairs = [dict(_fields(value)) for number, value in fields if number == 5]
    return flat[4], {p[1].decode(): p[2].decode() for p in pairs}, flat.get(8, b"")


def _nodes(tree: Any) -> Iterator[Json]:
    """Every tagged object in a card, in reading order."""
    if isinstance(tree, dict):
        if "tag" in tree:
            yield tree
        tree = [value for key, value in tree.items() if key not in ("value", "behaviors", "config")]
    if isinstance(tree, list):
        for child in tree:
            yield from _nodes(child)


def _place(tree: Any, element_id: str) -> tuple[list[Json], int] | None:
    """The list that holds an element, and its index there."""
    for index, child in enumerate(tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()):
        if isinstance(tree, list) and isinstance(child, dict) and child.get("element_id") == element_id:
            return tree, index
        if found := _place(child, element_id):
            return found
    return None


def _millis() -> str:
    return str(int(time.time() * 1000))


class Refusal(Exception):
    def __init__(self, code: int, msg: str, status: int = 400, *, provoked: bool = False) -> None:
        self.code, self.msg, self.status, self.provoked = code, msg, status, provoked


def _bad_card(sub: int, why: str) -> Refusal:
    return Refusal(230099, f"Failed to create card content, ext=ErrCode: {sub}; ErrMsg: {why}")


def _invalid(what: str) -> Refusal:
    return Refusal(230001, f"Your request contains an invalid request parameter, ext={what}")


@dataclass
class Message:
    id: str
    chat: str
    kind: str
    content: str
    sender: str = APP_ID
    links: dict[str, str] = field(default_factory=dict)  # root_id, parent_id, thread_id
    mentions: list[Json] = field(default_factory=list)
    created: str = field(default_factory=_millis)
    bubble: Bubble | None = None
    card: Json | None = None
    edits: int = 0
    recalled: bool = False


@dataclass
class Entity:
    card: Json
    message: Message | None = None
    sequence: int = 0
    uuids: set[str] = field(default_factory=set)
    streaming_since: float = field(default_factory=time.monotonic)


class Feishu(Platform):
    name = "feishu"
    bot_in_history: ClassVar[Json] = {"id": BOT, "id_type": "open_id"}
    ack_window = 3.0
    retries: tuple[float, ...] = (2.0, 5.0, 15.0, 30.0)
    stream_lifetime = 600.0
    fragment_bytes = 32 * KB  # the real threshold is unpublished
    rate_limits = True
    hears_whole_group = True  # as with the im:message.group_msg scope
    reconnect_nonce = reconnect_interval = 1

    def __init__(self) -> None:
        super().__init__()
        self.tenants: dict[str, str] = {}  # of users from other organisations
        self.acked: dict[str, float] = {}  # event id -> perf_counter of its first timely ack
        self.deliveries: Counter[str] = Counter()
        self.lost: list[str] = []  # events whose retries ran out
        self.pings: list[tuple[str, str]] = []  # (chat, open_id or "all")
        self.api_calls = 0  # what the monthly quota would count
        self.messages: dict[str, Message] = {}
        self.bundles: dict[str, list[Message]] = {}  # by the content of a merge_forward message
        self._ids = itertools.count(1)
        self._events: dict[str, Json] = {}
        self._groups: dict[str, bool] = {}
        self._people: dict[str, str | None] = {}  # open_id -> their direct chat
        self._files: dict[str, tuple[str, bytes, str]] = {}  # key -> name, data, upload type or "inbound"
        self._entities: dict[str, Entity] = {}
        self.lost_answers = 0  # so many sends land, and then their connection is cut
        self._uuids: dict[str, Message] = {}
        self._tokens: dict[str, bool] = {}
        self._tickets: set[str] = set()
        self._faults: deque[Refusal] = deque()
        self._recent: dict[str, deque[float]] = defaultdict(deque)
        self._sockets: dict[web.WebSocketResponse, asyncio.Transport | None] = {}
        self._waiting: dict[str, asyncio.Future[Json]] = {}

    async def start(self) -> None:
        app = web.Application(client_max_size=64 * MB, middlewares=[self._gate])
        im, one, kit = "/open-apis/im/v1", "/open-apis/im/v1/messages/{id}", "/open-apis/cardkit/v1/cards"
        app.add_routes([
            web.post("/callback/ws/endpoint", self._endpoint), web.get("/ws/v2", self._socket),
            web.post("/open-apis/auth/v3/{kind:tenant|app}_access_token/internal{slash:/?}", self._token),
            web.get("/open-apis/bot/v3/info{slash:/?}", self._bot),
            web.get("/open-apis/contact/v3/users/{id}", self._user), web.get(im + "/chats/{id}", self._chat),
            web.post(im + "/messages", self._send), web.post(one + "/reply", self._send),
            web.get(im + "/messages", self._history), web.get(one, self._history),
            web.put(one, self._edit), web.patch(one, self._edit), web.delete(one, self._recall),
            web.post(one + "/reactions", self._react), web.delete(one + "/reactions/{reaction}", self._react),
            web.get(one + "/resources/{key}", self._download), web.post(im + "/{what:file|image}s", self._upload),
            web.post(kit, self._create_card), web.put(kit + "/{id}", self._change_card),
            web.post(kit + "/id_convert", self._convert_id),
            web.patch(kit + "/{id}/{op:settings}", self._change_card),
            web.post(kit + "/{id}/{op:elements|batch_update}", self._change_card),
            web.put(kit + "/{id}/elements/{element}/{op:content}", self._change_card),
            *(web.route(m, kit + "/{id}/elements/{element}", self._change_card) for m in ("PUT", "PATCH", "DELETE")),
        ])  # fmt: skip
        self._runner, url = await serve(app)
        self._host = url.removeprefix("http://")

    def settings(self) -> dict:
        return {"enabled": True, "app_id": APP_ID, "app_secret": APP_SECRET, "domain": f"http://{self._host}"}

    # What people and the network do

    def meet(self, chat: str, user: str, *, group: bool = False) -> None:
        """Make a chat reachable without anyone writing in it."""
        self._groups[chat] = group
        self._people[f"ou_{user}"] = self._people.get(f"ou_{user}") if group else chat

    async def say(self, chat: str, user: str, text: str, *, group: bool = False, mention: bool = True) -> str:
        text = f"@_user_1 {text}" if group and mention else text
        return await self.post(chat, user, "text", {"text": text}, group=group, mention=mention)

    async def send_file(self, chat: str, user: str, name: str, data: bytes, *, kind: str = "file") -> str:
        """A person sends a "file", an "image" or an "audio" clip in a direct chat."""
        key = f"{'img' if kind == 'image' else 'file'}_v3_{next(self._ids)}"
        shapes: dict[str, Json] = {"image": {"image_key": key}, "audio": {"file_key": key, "duration": 2000}}
        self._files[key] = name, data, "inbound"
        return await self.post(chat, user, kind, shapes.get(kind, {"file_key": key, "file_name": name}))

    async def post(
        self, chat: str, user: str, kind: str, content: Json, *,
        group: bool = False, mention: bool = True, parent: str = "", thread: bool = False,
    ) -> str:  # fmt: skip
        """Any inbound message; `parent` is the message id that it quotes, or answers in a thread."""
        self.meet(chat, user, group=group)
        message = Message(
            f"om_{secrets.token_hex(16)}", chat, kind, json.dumps(content, ensure_ascii=False), f"ou_{user}"
        )
        message.links = self._links(self.messages[parent], thread) if parent else {}
        self.messages[message.id] = message
        body: Json = {
            "message_id": message.id, "create_time": message.created, "update_time": message.created,
            "chat_id": f"oc_{chat}", "chat_type": "group" if group else "p2p",
            "message_type": kind, "content": message.content, **message.links,
        }  # fmt: skip
        if group and mention:
            ids = {"open_id": BOT, "union_id": "on_bot", "user_id": ""}
            message.mentions = body["mentions"] = [{"key": "@_user_1", "id": ids, "name": "Bot", "tenant_key": TENANT}]
        sender = {"open_id": f"ou_{user}", "union_id": f"on_{user}", "user_id": None}
        event = {"sender": {"sender_id": sender, "sender_type": "user"}, "message": body}
        event["sender"]["tenant_key"] = self.tenants.get(user, TENANT)
        event_id = self._event("im.message.receive_v1", event)
        if not group or mention or self.hears_whole_group:
            await self._offer(event_id)
        return event_id

    async def click(self, chat: str, user: str, label: str) -> Json | None:
        """Press the newest button with this label; returns the bot's answer. Clicks are never retried."""
        message, button = next(
            (m, n) for m in reversed(self.messages.values()) if m.chat == chat
            for n in _nodes(m.card) if n["tag"] == "button" and n["text"]["content"] == label
        )  # fmt: skip
        value = next((b["value"] for b in button.get("behaviors", ()) if b["type"] == "callback"), button.get("value"))
        event_id = self._event("card.action.trigger", {
            "operator": {"tenant_key": TENANT, "open_id": f"ou_{user}", "union_id": f"on_{user}"},
            "token": f"c-{secrets.token_hex(8)}", "action": {"tag": "button", "value": value}, "host": "im_message",
            "context": {"open_message_id": message.id, "open_chat_id": f"oc_{chat}"},
        })  # fmt: skip
        ack = await self._await_ack(event_id, await self._push(event_id))
        if ack is None:
            self.violations.append(f"click on {label!r}: no answer within {self.ack_window} s")
            return None
        answer: Json = json.loads(b64decode(ack["data"])) if ack.get("data") else {}
        if (answer.get("card") or {}).get("type") == "raw":
            try:
                self._repaint(message, answer["card"]["data"])
            except Refusal as refusal:
                self.violations.append(f"click on {label!r}: {refusal.code} {refusal.msg}")
        return answer

    async def redeliver(self, event_id: str, *, new_event_id: bool = False) -> None:
        """The platform warns that a duplicate may carry another event id; message_id never changes."""
        if new_event_id:
            event_id = self._event("im.message.receive_v1", self._events[event_id]["event"])
        await self._offer(event_id)

    async def drop_connection(self) -> None:
        for transport in self._sockets.values():
            if transport:
                transport.abort()
        self._sockets.clear()
        self.connected.clear()

    def go_deaf(self) -> None:
        """The open sockets stay open, but answer no more pings."""
        for transport in self._sockets.values():
            transport.pause_reading()

    async def send_raw(self, data: bytes) -> None:
        for socket in self._sockets:
            await socket.send_bytes(data)

    def expire_tokens(self) -> None:
        self._tokens = dict.fromkeys(self._tokens, False)

    def fail_next(self, code: int = 99991400, msg: str = "request trigger frequency limit", status: int = 429) -> None:
        """Refuse the next send or reply."""
        self._faults.append(Refusal(code, msg, status, provoked=True))

    # The long connection

    def _event(self, kind: str, event: Json) -> str:
        event_id = secrets.token_hex(16)
        header = {"event_id": event_id, "token": "", "create_time": _millis(), "event_type": kind}
        self._events[event_id] = {
            "schema": "2.0",
            "header": header | {"tenant_key": TENANT, "app_id": APP_ID},
            "event": event,
        }
        return event_id

    async def _offer(self, event_id: str) -> None:
        async def insist(frame: str | None) -> None:
            for delay in self.retries:
                if await self._await_ack(event_id, frame):
                    return
                await asyncio.sleep(delay)
                frame = await self._push(event_id)
            if not await self._await_ack(event_id, frame):
                self.lost.append(event_id)

        self._spawn(insist(await self._push(event_id)))

    async def _push(self, event_id: str) -> str | None:
        if not self._sockets:
            return None
        socket, frame = random.choice(list(self._sockets)), secrets.token_hex(12)
        payload = json.dumps(self._events[event_id], ensure_ascii=False).encode()
        parts = [payload[at : at + self.fragment_bytes] for at in range(0, len(payload), self.fragment_bytes)]
        self._waiting[frame] = asyncio.get_running_loop().create_future()
        self.deliveries[event_id] += 1
        with suppress(ConnectionError):
            for seq, part in enumerate(parts):
                headers = {
                    "type": "event",
                    "message_id": frame,
                    "trace_id": frame,
                    "sum": str(len(parts)),
                    "seq": str(seq),
                }
                await socket.send_bytes(encode(1, headers, part, next(self._ids)))
        return frame

    async def _await_ack(self, event_id: str, frame: str | None) -> Json | None:
        if frame is None:
            return None
        try:
            ack = await asyncio.wait_for(self._waiting[frame], self.ack_window)
        except TimeoutError:
            return None
        finally:
            del self._waiting[frame]
        if ack["code"] != 200:
            return None
        self.acked.setdefault(event_id, time.perf_counter())
        return ack

    def _hints(self) -> Json:
        reconnect = {"ReconnectInterval": self.reconnect_interval, "ReconnectNonce": self.reconnect_nonce}
        return {"ReconnectCount": -1, "PingInterval": 120, **reconnect}

    async def _endpoint(self, request: web.Request) -> web.Response:
        body = await request.json()
        if (body.get("AppID"), body.get("AppSecret")) != (APP_ID, APP_SECRET):
            raise Refusal(1000040345, "app_id or app_secret is invalid", 200)
        self._tickets.add(ticket := secrets.token_hex(16))
        url = f"ws://{self._host}/ws/v2?device_id={next(self._ids)}&access_key=k{ticket}&service_id={SERVICE}&ticket={ticket}"
        return self._ok({"URL": url, "ClientConfig": self._hints()})

    async def _socket(self, request: web.Request) -> web.StreamResponse:
        known = request.query.get("ticket") in self._tickets
        self._tickets.discard(request.query.get("ticket", ""))
        if not known or len(self._sockets) >= 50:
            why, code = ("too many connections", "1000040350") if known else ("unknown or spent ticket", "1000040348")
            self.violations.append(f"handshake: {why}")
            return web.Response(
                status=400, headers={"handshake-status": "514", "handshake-msg": why, "handshake-autherrcode": code}
            )
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self._sockets[socket] = request.transport
        self.connected.set()
        try:
            async for item in socket:
                if item.type is WSMsgType.ERROR:
                    break
                try:
                    if item.type is not WSMsgType.BINARY:
                        raise ValueError("frames must be binary")
                    method, headers, payload = decode(item.data)
                    if method == 0 and headers["type"] == "ping":
                        await socket.send_bytes(encode(0, {"type": "pong"}, json.dumps(self._hints()).encode()))
                    elif method == 1:
                        ack = json.loads(payload)
                        if not isinstance(ack["code"], int):
                            raise ValueError("the ack's code must be a number")
                        if (waiter := self._waiting.get(headers["message_id"])) and not waiter.done():
                            waiter.set_result(ack)
                except (ValueError, LookupError, TypeError, AttributeError) as error:
                    self.violations.append(f"bad frame: {error!r}")
                except ConnectionError:
                    break
        finally:
            self._sockets.pop(socket, None)
            if not self._sockets:
                self.connected.clear()
        return socket

    # The HTTP API

    @web.middleware
    async def _gate(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.match_info.http_exception:
                self.violations.append(f"{request.method} {request.path}: no such endpoint, or not simulated")
                return web.Response(status=404, text="404 page not found")
            if request.path.startswith("/open-apis/") and not request.path.startswith("/open-apis/auth/"):
                scheme, _, token = request.headers.get("Authorization", "").partition(" ")
                if scheme != "Bearer" or not token:
                    raise Refusal(99991661, "Missing access token for authorization.")
                if not self._tokens.get(token):
                    raise Refusal(99991663, "Invalid access token for authorization.", provoked=token in self._tokens)
                self.api_calls += 1
                for limit, seconds in ((50, 1), (1000, 60)):
                    busy = Refusal(99991400, "request trigger frequency limit", 429)
                    self._pace(f"{request.match_info.route!r} {seconds}", limit, busy, seconds)
            return await handler(request)
        except Refusal as error:
            refusal = error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            refusal = _invalid(repr(error))
        if not refusal.provoked:
            self.violations.append(f"{request.method} {request.path}: {refusal.code} {refusal.msg}")
        headers = {"x-ogw-ratelimit-limit": "50", "x-ogw-ratelimit-reset": "1"} if refusal.code == 99991400 else {}
        return web.json_response({"code": refusal.code, "msg": refusal.msg}, status=refusal.status, headers=headers)

    def _pace(self, key: str, limit: int, refusal: Refusal | None = None, seconds: float = 1) -> None:
        now, recent = time.monotonic(), self._recent[key]
        while recent and now - recent[0] > seconds - 0.1:  # the slack forgives jitter in a bot that paces exactly
            recent.popleft()
        if self.rate_limits and len(recent) >= limit:
            raise refusal or Refusal(230020, "This operation triggers the frequency limit.")
        recent.append(now)

    @staticmethod
    def _ok(data: Json | None = None) -> web.Response:
        return web.json_response({"code": 0, "msg": "success", "data": data or {}})

    async def _token(self, request: web.Request) -> web.Response:
        body = await request.json()
        if (body.get("app_id"), body.get("app_secret")) != (APP_ID, APP_SECRET):
            raise Refusal(10014, "app secret invalid", 200)
        token = next((t for t, live in self._tokens.items() if live), f"t-{secrets.token_hex(20)}")
        self._tokens[token] = True
        keys = {"tenant_access_token", f"{request.match_info['kind']}_access_token"}
        return web.json_response({"code": 0, "msg": "ok", "expire": 7200, **dict.fromkeys(keys, token)})

    async def _bot(self, request: web.Request) -> web.Response:
        return web.json_response(
            {"code": 0, "msg": "ok", "bot": {"activate_status": 2, "app_name": "Bot", "open_id": BOT}}
        )

    async def _user(self, request: web.Request) -> web.Response:
        return self._ok({"user": {"open_id": request.match_info["id"], "name": f"User {request.match_info['id'][3:]}"}})

    async def _chat(self, request: web.Request) -> web.Response:
        chat = self._resolve("chat_id", request.match_info["id"])
        return self._ok({"name": f"Chat {chat}", "chat_mode": "group" if self._groups[chat] else "p2p"})

    def _resolve(self, kind: str, target: str) -> str:
        prefix = {"chat_id": "oc_", "open_id": "ou_", "union_id": "on_"}.get(kind)
        if not prefix or not target.startswith(prefix):
            raise _invalid("invalid receive_id.")
        if kind == "chat_id":
            if target[3:] not in self._groups:
                raise Refusal(230002, "The bot can not be outside the group.")
            return target[3:]
        if (person := f"ou_{target[3:]}") not in self._people:
            raise Refusal(230013, "Bot has NO availability to this user.")
        chat = self._people[person] = self._people[person] or target[3:]  # a first DM is keyed by the user's digits
        self._groups.setdefault(chat, False)
        return chat

    def _message(self, request: web.Request, *, own: bool = False) -> Message:
        if not (message := self.messages.get(request.match_info["id"])):
            raise _invalid("invalid message_id")
        if message.recalled:
            raise Refusal(230011, "The message was withdrawn.")
        if own and not message.bubble:
            raise Refusal(230071, "The operator is not the sender of the message.")
        return message

    @staticmethod
    def _links(parent: Message, thread: bool) -> dict[str, str]:
        root = parent.links.get("root_id", parent.id)
        if thread or "thread_id" in parent.links:
            return {
                "root_id": root,
                "parent_id": root,
                "thread_id": parent.links.setdefault("thread_id", f"omt_{root[3:19]}"),
            }
        return {"root_id": root, "parent_id": parent.id}

    def _view(self, m: Message) -> Json:
        who = ("app_id", "app") if m.sender == APP_ID else ("open_id", "user")
        return {
            "message_id": m.id, "chat_id": f"oc_{m.chat}", "msg_type": m.kind, "body": {"content": m.content},
            "create_time": m.created, "update_time": m.created, "deleted": m.recalled, "updated": m.edits > 0,
            "sender": {"id": m.sender, "id_type": who[0], "sender_type": who[1], "tenant_key": TENANT},
            "mentions": [one | self.bot_in_history for one in m.mentions], **m.links,
        }  # fmt: skip

    @staticmethod
    def _content(kind: str, content: Any) -> Json:
        if not isinstance(content, str):
            raise _invalid("content is not a string in json format.")
        if len(content.encode()) > (150 if kind == "text" else 30) * KB:
            raise Refusal(230025, "The length of the message content reaches its limit.")
        return dict(json.loads(content))

    async def _send(self, request: web.Request) -> web.Response:
        body = await request.json()
        if self._faults:
            raise self._faults.popleft()
        parent = self._message(request) if "id" in request.match_info else None
        chat = parent.chat if parent else self._resolve(request.query["receive_id_type"], body["receive_id"])
        if len(uuid := body.get("uuid") or "") > 50:
            raise Refusal(99992402, "field validation failed: uuid is longer than 50")
        if uuid in self._uuids:
            return self._ok(self._view(self._uuids[uuid]))
        self._pace(f"chat {chat}", 5)
        kind, content = body["msg_type"], self._content(body["msg_type"], body["content"])
        message, entity, file = Message(f"om_{secrets.token_hex(16)}", chat, kind, body["content"]), None, None
        pings: list[str] = []
        if kind == "interactive":
            if content.get("type") == "template":
                raise _bad_card(200380, "template does not exist")
            if content.get("type") == "card":
                entity = self._entities.get(content["data"]["card_id"])
                if not entity or entity.message:
                    raise _bad_card(200780, "card entity is unknown or was already sent")
            message.card = entity.card if entity else content
            text = self._read_card(message.card, pings)
        elif kind in ("image", "file", "audio", "media"):
            name, data, uploaded_as = self._files.get(
                content["image_key" if kind == "image" else "file_key"], ("", b"", "inbound")
            )
            if uploaded_as == "inbound":
                raise Refusal(230017, "Bot is NOT the owner of the resource.")
            if kind != {"image": "image", "opus": "audio", "mp4": "media"}.get(uploaded_as, "file"):
                raise Refusal(230055, "The type of file upload does not match the type of message being sent.")
            text, file = "", (name, data)
        else:
            text, file = self._read_text(kind, content, pings)
        if parent:
            message.links = self._links(parent, bool(body.get("reply_in_thread")))
        if entity:
            entity.message = message
        if uuid:
            self._uuids[uuid] = message
        self.messages[message.id] = message
        self.pings += [(chat, who) for who in pings]
        message.bubble = self.show(chat, text, file)
        if self.lost_answers and request.transport:
            self.lost_answers -= 1
            request.transport.abort()
        return self._ok(self._view(message))

    async def _edit(self, request: web.Request) -> web.Response:
        body, message = await request.json(), self._message(request, own=True)
        self._pace(f"edit {message.id}", 5)
        if request.method == "PATCH":
            if message.card is None:
                raise _invalid("This message is NOT a card.")
            card = self._content("interactive", body["content"])
            if not all(c.get("config", {}).get("update_multi", c.get("schema") == "2.0") for c in (card, message.card)):
                raise _invalid("only a shared card (update_multi: true) can be updated")
            self._repaint(message, card)
        else:
            if message.kind not in ("text", "post"):
                raise Refusal(230054, "This operation is not supported for this message type.")
            if message.edits >= 20:
                raise Refusal(230072, "The message has reached the number of times it can be edited.")
            pings: list[str] = []
            text, _ = self._read_text(body["msg_type"], self._content(body["msg_type"], body["content"]), pings)
            message.kind = body["msg_type"]
            self._rewrite(message, text, pings)
        message.content, message.edits = body["content"], message.edits + 1
        return self._ok(self._view(message) if request.method == "PUT" else None)

    async def _recall(self, request: web.Request) -> web.Response:
        message = self._message(request, own=True)
        message.recalled = True
        self._rewrite(message, "", [])
        return self._ok()

    async def _react(self, request: web.Request) -> web.Response:
        self._message(request)
        emoji = (await request.json())["reaction_type"]["emoji_type"] if request.method == "POST" else ""
        return self._ok({"reaction_id": f"r{next(self._ids)}", "reaction_type": {"emoji_type": emoji}})

    async def _history(self, request: web.Request) -> web.Response:
        if "id" in request.match_info:
            message = self._message(request)
            items = [self._view(each) for each in (message, *self.bundles.get(message.content, ()))]
            if message.card and request.query.get("card_msg_content_type") == "user_card_content":
                items[0]["body"]["content"] = json.dumps(message.card)
            return self._ok({"items": items})
        query = request.query
        if query["container_id_type"] == "thread":
            found = [m for m in self.messages.values() if m.links.get("thread_id") == query["container_id"]]
        else:
            chat = self._resolve("chat_id", query["container_id"])
            first, last = int(query.get("start_time", 0)), int(query.get("end_time", 2**40))
            found = [m for m in self.messages.values() if m.chat == chat and first <= int(m.created) // 1000 <= last]
        if query.get("sort_type") == "ByCreateTimeDesc":
            found.reverse()
        if not 1 <= (size := int(query.get("page_size", 20))) <= 50:
            raise Refusal(99992402, "field validation failed: page_size")
        end = int(query.get("page_token") or 0) + size
        return self._ok(
            {
                "items": [self._view(m) for m in found[end - size : end]],
                "has_more": end < len(found),
                "page_token": str(end),
            }
        )

    async def _download(self, request: web.Request) -> web.Response:
        key = request.match_info["key"]
        if key not in self._files or f'"{key}"' not in self._message(request).content:
            raise Refusal(234003, "File not in message.")
        if request.query.get("type") != ("image" if key.startswith("img") else "file"):
            raise Refusal(234001, "Invalid request param.")
        name, data, _ = self._files[key]
        return web.Response(body=data, headers={"Content-Disposition": f'attachment; filename="{quote(name)}"'})

    async def _upload(self, request: web.Request) -> web.Response:
        what, name, form = request.match_info["what"], "image", {}
        if request.content_type != "multipart/form-data":
            raise Refusal(234001, "Invalid request param.")
        async for part in await request.multipart():  # the official SDK's file part has no filename
            assert isinstance(part, BodyPartReader)
            form[part.name], name = bytes(await part.read()), part.filename or name
        data, kind = form.get(what), form.get(f"{what}_type", b"").decode()
        kinds = ("message", "avatar") if what == "image" else ("opus", "mp4", "pdf", "doc", "xls", "ppt", "stream")
        if data is None or kind not in kinds or (what == "file" and not form.get("file_name")):
            raise Refusal(234001, "Invalid request param.")
        if not data:
            raise Refusal(234010, "File's size can't be 0.")
        if len(data) > (10 if what == "image" else 30) * MB:
            raise Refusal(234006, "The file size exceed the max value.")
        key = f"{'img' if what == 'image' else 'file'}_v3_{next(self._ids)}"
        self._files[key] = form.get("file_name", b"").decode() or name, data, "image" if what == "image" else kind
        return self._ok({f"{what}_key": key})

    # CardKit entities

    async def _create_card(self, request: web.Request) -> web.Response:
        body = await request.json()
        if body["type"] != "card_json":
            raise Refusal(200380, "template does not exist")
        self._check_entity(card := json.loads(body["data"]))
        self._entities[card_id := str(7 * 10**18 + next(self._ids))] = Entity(card)
        return self._ok({"card_id": card_id})

    async def _convert_id(self, request: web.Request) -> web.Response:
        message = self.messages[(await request.json())["message_id"]]
        return self._ok({"card_id": next(key for key, entity in self._entities.items() if entity.message is message)})

    def _check_entity(self, card: Json) -> None:
        if card.get("schema") != "2.0":
            raise Refusal(300303, "Only schema 2.0 is supported")
        if card.get("config", {}).get("update_multi") is False:
            raise Refusal(300302, "update_multi property is false")
        if len(json.dumps(card, ensure_ascii=False, separators=(",", ":")).encode()) > 30 * KB:
            raise Refusal(200860, "Card content exceeds limit.")
        self._read_card(card, [])

    async def _change_card(self, request: web.Request) -> web.Response:
        body, card_id = await request.json(), request.match_info["id"]
        if not (entity := self._entities.get(card_id)):
            raise Refusal(200740, "The card entity does not exist")
        self._pace(f"card {card_id}", 10)
        if (
            not isinstance(body["sequence"], int)
            or not 0 < body["sequence"] < 2**31
            or len(body.get("uuid") or "") > 64
        ):
            raise Refusal(99992402, "field validation failed: sequence or uuid")
        if body.get("uuid") in entity.uuids:
            raise Refusal(200770, "UUID conflict")
        if body["sequence"] <= entity.sequence:
            raise Refusal(300317, "The sequence number for operating on the card did not increment consecutively")
        card, op, element = copy.deepcopy(entity.card), request.match_info.get("op"), request.match_info.get("element")
        streaming = bool(card.get("config", {}).get("streaming_mode"))
        if streaming and time.monotonic() - entity.streaming_since > self.stream_lifetime:
            streaming = entity.card["config"]["streaming_mode"] = card["config"]["streaming_mode"] = False
            if op == "content":
                raise Refusal(200850, "Card streaming timeout", provoked=True)
        if op == "content":
            node = next((n for n in _nodes(card) if n.get("element_id") == element), None)
            if not streaming:
                raise Refusal(300309, "Card streaming closed")
            if not node:
                raise Refusal(300313, "Failed to update element properties")
            if node["tag"] not in ("markdown", "plain_text"):
                raise Refusal(300310, "Only update text")
            if not isinstance(body["content"], str) or not 1 <= len(body["content"]) <= 100_000:
                raise Refusal(99992402, "field validation failed: content")
            node["content"] = body["content"]
        elif op == "batch_update":
            for step in json.loads(body["actions"]):
                self._apply(card, step["action"], step["params"])
        elif op == "settings":
            self._apply(card, "partial_update_setting", {"settings": json.loads(body["settings"])})
        elif op == "elements":
            self._apply(card, "add_elements", body | {"elements": json.loads(body["elements"])})
        elif element is None:
            card = json.loads(body["card"]["data"])
        elif request.method == "DELETE":
            self._apply(card, "delete_elements", {"element_ids": [element]})
        else:
            action, key = (
                ("update_element", "element")
                if request.method == "PUT"
                else ("partial_update_element", "partial_element")
            )
            self._apply(card, action, {"element_id": element, key: json.loads(body[key])})
        self._check_entity(card)
        if not streaming:
            entity.streaming_since = time.monotonic()
        entity.card, entity.sequence = card, body["sequence"]
        if body.get("uuid"):
            entity.uuids.add(body["uuid"])
        if entity.message and not entity.message.recalled:
            self._repaint(entity.message, card)
        return self._ok()

    @staticmethod
    def _apply(card: Json, action: str, params: Json) -> None:
        def find(element_id: str, code: int) -> tuple[list[Json], int]:
            if not (found := _place(card, element_id)):
                raise Refusal(code, f"no element {element_id}")
            return found

        if action == "partial_update_setting":
            card.setdefault("config", {}).update(params["settings"].get("config", {}))
        elif action == "delete_elements":
            for element_id in params["element_ids"]:
                siblings, at = find(element_id, 300314)
                del siblings[at]
        elif action == "update_element":
            siblings, at = find(params["element_id"], 300121)
            siblings[at] = params["element"]
        elif action == "partial_update_element":
            siblings, at = find(params["element_id"], 300313)
            siblings[at].update(params["partial_element"])
        elif action != "add_elements":
            raise Refusal(10002, f"unknown action {action}")
        elif not params.get("target_element_id") and params["type"] == "append":
            card["body"]["elements"] += params["elements"]
        else:
            siblings, at = find(params["target_element_id"], 300315)
            if params["type"] == "append":
                siblings[at]["elements"] += params["elements"]
            else:
                at += {"insert_before": 0, "insert_after": 1}[params["type"]]
                siblings[at:at] = params["elements"]

    # What a person reads

    def _rewrite(self, message: Message, text: str, pings: list[str]) -> None:
        assert message.bubble
        self.pings += [(message.chat, who) for who in pings if (message.chat, who) not in self.pings]
        if text != message.bubble.text:
            self.edit(message.chat, message.bubble, text)

    def _repaint(self, message: Message, card: Json) -> None:
        pings: list[str] = []
        text = self._read_card(card, pings)
        message.card = card
        self._rewrite(message, text, pings)

    @staticmethod
    def _mentions(text: str, pings: list[str]) -> str:
        pings += [who for found in AT.finditer(text) for who in found[1].split(",")]
        return AT.sub(lambda found: f"@{found[2] or found[1]}", text)

    def _markdown(self, text: str, pings: list[str]) -> str:
        parts = CODE.split(text)  # tags and entities are literal inside code
        parts[::2] = [html.unescape(self._mentions(prose, pings)) for prose in parts[::2]]
        return "".join(parts)

    def _read_text(self, kind: str, content: Json, pings: list[str]) -> tuple[str, tuple[str, bytes] | None]:
        if kind == "text":
            if not content["text"]:
                raise _invalid("text is empty")
            return self._mentions(content["text"], pings), None
        if kind != "post":
            raise _invalid(f"invalid msg_type {kind}")
        locales = content.get("post", content)
        post = next((v for k, v in locales.items() if re.fullmatch("[a-z]{2}_[a-z]{2}", k)), None)
        if not post:
            raise _invalid("a post needs a locale key such as zh_cn")
        lines, image = [post["title"]] if post.get("title") else [], None
        for row in post["content"]:
            line = ""
            for node in row:
                if node["tag"] == "md":
                    line += self._markdown(node["text"], pings)
                elif node["tag"] in ("text", "a", "code_block"):
                    line += node["text"]
                elif node["tag"] == "at":
                    pings.append(node["user_id"])
                    line += f"@{node['user_id']}"
                elif node["tag"] == "img":
                    image = self._files[node["image_key"]][:2]
                elif node["tag"] not in ("hr", "emotion", "media"):
                    raise _invalid(f"wrong tag {node['tag']}")
            lines.append(line)
        return "\n".join(lines), image

    def _read_card(self, card: Json, pings: list[str]) -> str:
        v2, nodes = card.get("schema") == "2.0", list(_nodes(card))
        if ("elements" in card) if v2 else ("body" in card or not nodes):
            raise _bad_card(200621, "parse card json err: elements go under body in schema 2.0, and only there")
        if v2 and len(nodes) > 200:
            raise _bad_card(11310, "element exceeds the limit")
        ids = [node["element_id"] for node in nodes if "element_id" in node]
        if len(set(ids)) < len(ids) or not all(re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,19}", one) for one in ids):
            raise _bad_card(300301, "duplicate or malformed element_id")
        lines, tables = [], 0
        labels = {id(node.get("text")) for node in nodes if node["tag"] == "button"}
        for node in nodes:
            tag, images = node["tag"], [node["img_key"]] if node["tag"] == "img" else []
            if v2 and tag in ("action", "note"):
                raise _bad_card(200861, f"cards of schema V2 no longer support this capability; unsupported tag {tag}")
            if tag in ("markdown", "lark_md"):
                prose = CODE.sub("", node["content"])
                images = re.findall(r"!\[[^\]]*\]\(([^)\s]+)[^)]*\)", prose)
                if (here := len(TABLE_RULE.findall(prose)) if v2 else 0) > 4:
                    raise _bad_card(11310, "card table number over limit")
                tables += here
                lines.append(self._markdown(node["content"], pings))
            elif tag == "plain_text":
                lines.append(f"[{node['content']}]" if id(node) in labels else node["content"])
            elif tag == "table":
                tables += 1
                lines.append(" | ".join(column.get("display_name", "") for column in node["columns"]))
                lines += [" | ".join(str(row.get(c["name"], "")) for c in node["columns"]) for row in node["rows"]]
            if any(key not in self._files for key in images):
                raise _bad_card(200570, "card contains invalid image keys")
        if tables > 5:
            raise _bad_card(11310, "card table number over limit")
        if any(who not in ("all", BOT) and who not in self._people for who in pings):
            raise _bad_card(100290, "There is an invalid user resource(at/person) in your card")
        return "\n".join(line for line in lines if line)
