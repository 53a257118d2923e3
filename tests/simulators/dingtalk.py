"""DingTalk on loopback: Stream mode, session webhooks, the robot API, cards and media.

One server stands in for api.dingtalk.com and oapi.dingtalk.com. Chat "7" is `cid7/sim+A==` on the
wire and a user's digits are their staff id. As on the real platform, a message written while no
socket is open is lost, and a group message without a mention is never delivered. The vendor's own
sources disagree on whether an unacknowledged push comes again; here it comes once more, and
`resend_after = None` gives the other reading. Refusals that a scenario provokes are not violations.
"""

import asyncio
import json
import random
import secrets
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from aiohttp import WSMsgType, web
from aiohttp.typedefs import Handler

from tests.simulators.base import Bubble, Platform, serve

Json = dict[str, Any]
CLIENT_ID, CLIENT_SECRET, CORP, BOT = "dingsimclient0001", "sim-dingtalk-secret", "dingcorp1", "$:LWCP_v1:$bot"
MESSAGES, CLICKS = "/v1.0/im/bot/messages/get", "/v1.0/card/instances/callback"
MB = 1024 * 1024
PUBLIC_TEMPLATES = {  # the ones that the vendor's own clients use without any setup
    "589420e2-c1e2-46ef-a5ed-b8728e654da9.schema",
    "1366a1eb-bc54-4859-ac88-517c56a9acb1.schema",
    "382e4302-551d-4880-bf29-a30acfab2e71.schema",
    "02fcf2f4-5e02-4a85-b672-46d1f715543e.schema",
}
NOT_TEXT = {"flowStatus", "sys_full_json_obj", "config", "logo"}
SHAPES = {  # msgKey or webhook msgtype -> required fields, the readable or media one first
    "sampleText": ("content",),
    "sampleMarkdown": ("text", "title"),
    "sampleLink": ("text", "title", "messageUrl"),
    "sampleActionCard": ("text", "title", "singleTitle", "singleURL"),
    **{f"sampleActionCard{n}": ("text", "title", f"actionTitle{n}", f"actionURL{n}") for n in range(2, 6)},
    "sampleActionCard6": ("text", "title", "buttonTitle2", "buttonUrl2"),
    "sampleImageMsg": ("photoURL",),
    "sampleFile": ("mediaId", "fileName", "fileType"),
    "sampleAudio": ("mediaId", "duration"),
    "sampleVideo": ("videoMediaId", "videoType", "picMediaId", "duration"),
    "text": ("content",),
    "markdown": ("text", "title"),
    "link": ("text", "title", "messageUrl"),
    "actionCard": ("text", "title"),
}


def _millis() -> int:
    return int(time.time() * 1000)


def _cid(chat: str) -> str:
    return f"cid{chat}/sim+A=="


def _texts(tree: Any) -> Iterator[str]:
    """The readable strings of a StandardCard."""
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        if key == "text" and isinstance(child, str):
            yield child
        else:
            yield from _texts(child)


class Refusal(Exception):
    """A string code is the v1.0 API's kind of error; a number is the old host's, sent with HTTP 200."""

    def __init__(self, code: str | int, message: str = "", status: int = 400, *, provoked: bool = False) -> None:
        self.code, self.message, self.status, self.provoked = code, message or str(code), status, provoked


@dataclass
class Link:
    topics: set[str]
    transport: asyncio.Transport | None


@dataclass
class Card:
    params: Json
    spaces: set[str] = field(default_factory=set)
    shown: dict[str, Bubble] = field(default_factory=dict)
    guids: set[str] = field(default_factory=set)

    def text(self) -> str:
        return "\n".join(str(value) for key, value in self.params.items() if value and key not in NOT_TEXT)


class DingTalk(Platform):
    name = "dingtalk"
    resend_after: float | None = 5.0  # really about 60 s, so a resend waits that long for a socket
    webhook_lifetime = 5400.0
    ping_every = 30.0
    rate_limits = True  # 20 calls a second to each API, as on the free edition
    webhook_per_minute: int | None = None  # 20 is documented for custom robots only

    def __init__(self) -> None:
        super().__init__()
        self.acked: dict[str, float] = {}  # msgId -> perf_counter of its first ack
        self.deliveries: Counter[str] = Counter()
        self.lost: list[str] = []  # messages that the platform gave up on
        self.pings: list[tuple[str, str]] = []  # (chat, staff id, mobile or "all")
        self.api_calls = 0  # what the monthly quota would count
        self.templates = set(PUBLIC_TEMPLATES)
        self.cards: dict[str, Card] = {}
        self.card_fails_after = ""  # nothing, creating or delivering: how far a card gets before HTTP 504
        self._events: dict[str, tuple[str, Json]] = {}
        self._groups: dict[str, str] = {}  # conversation id -> chat
        self._people: dict[str, str | None] = {}  # staff id -> their direct chat
        self._sessions: dict[str, tuple[str, int]] = {}  # webhook key -> chat, advertised expiry
        self._revoked: set[str] = set()
        self._media: dict[str, tuple[str, bytes]] = {}
        self._downloads: dict[str, bytes] = {}
        self._sent: dict[str, list[tuple[str, Bubble]]] = defaultdict(list)
        self._tokens: dict[str, bool] = {}
        self._tickets: dict[str, tuple[float, set[str]]] = {}
        self._faults: deque[tuple[str, int]] = deque()
        self._recent: dict[str, deque[float]] = defaultdict(deque)
        self._links: dict[web.WebSocketResponse, Link] = {}
        self._frames: dict[str, tuple[str, str]] = {}  # frame id -> topic, and the msgId or ping value

    async def start(self) -> None:
        app = web.Application(client_max_size=64 * MB, middlewares=[self._gate])
        app.add_routes([
            web.post("/v1.0/gateway/connections/open", self._open), web.get("/connect", self._socket),
            web.post("/v1.0/oauth2/accessToken", self._token), web.get("/gettoken", self._token),
            web.post("/robot/sendBySession", self._webhook), web.post("/media/upload", self._upload),
            web.post("/v1.0/robot/oToMessages/batchSend", self._send),
            web.post("/v1.0/robot/groupMessages/send", self._send),
            web.post("/v1.0/robot/otoMessages/batchRecall", self._recall),
            web.post("/v1.0/robot/groupMessages/recall", self._recall),
            web.post("/v1.0/robot/emotion/{op:reply|recall}", self._react),
            web.post("/v1.0/robot/messageFiles/download", self._download), web.get("/oss/{code}", self._blob),
            web.post("/v1.0/card/instances", self._card), web.put("/v1.0/card/instances", self._update),
            web.post("/v1.0/card/instances/{op:deliver|createAndDeliver}", self._card),
            web.put("/v1.0/card/streaming", self._stream),
            web.post("/v1.0/im/v1.0/robot/interactiveCards/send", self._standard_card),
            web.put("/v1.0/im/robots/interactiveCards", self._standard_card),
        ])  # fmt: skip
        self._runner, url = await serve(app)
        self._host = url.removeprefix("http://")
        self._spawn(self._heartbeat())

    def settings(self) -> dict:
        return {
            "enabled": True,
            "client_id": CLIENT_ID,
            "client_secret": CLIENT_SECRET,
            "api_base": f"http://{self._host}",
        }

    # What people and the network do

    def meet(self, chat: str, user: str, *, group: bool = False) -> None:
        """Make a chat reachable without anyone writing in it."""
        if group:
            self._groups[_cid(chat)] = chat
        self._people[user] = self._people.get(user) if group else chat

    async def say(self, chat: str, user: str, text: str, *, group: bool = False, mention: bool = True) -> str:
        body = {
            "msgtype": "text",
            "text": {"content": f" {text}" if group else text},
        }  # the @name is cut, its space stays
        return await self.post(chat, user, body, group=group, mention=mention)

    async def send_file(self, chat: str, user: str, name: str, data: bytes, *, kind: str = "file") -> str:
        """A person sends a "file", an "image" or an "audio" clip (recognised as `name`) in a direct chat."""
        self._downloads[code := secrets.token_hex(24)] = data
        extra: dict[str, Json] = {
            "file": {"fileName": name},
            "image": {},
            "audio": {"duration": 2000, "recognition": name},
        }
        body = {"msgtype": "picture" if kind == "image" else kind, "content": {"downloadCode": code, **extra[kind]}}
        return await self.post(chat, user, body)

    async def post(self, chat: str, user: str, body: Json, *, group: bool = False, mention: bool = True) -> str:
        """Any inbound message: `body` is laid over the common fields, and a None removes one."""
        self.meet(chat, user, group=group)
        msg_id, session = f"msg{secrets.token_urlsafe(16)}==", secrets.token_hex(16)
        self._sessions[session] = chat, _millis() + int(self.webhook_lifetime * 1000)
        data: Json = {
            "msgId": msg_id, "createAt": _millis(), "conversationId": _cid(chat),
            "conversationType": "2" if group else "1", "senderId": f"$:LWCP_v1:${user}", "senderStaffId": user,
            "senderNick": f"User {user}", "senderCorpId": CORP, "senderPlatform": "Mac", "isAdmin": False,
            "chatbotCorpId": CORP, "chatbotUserId": BOT, "robotCode": CLIENT_ID,
            "sessionWebhook": f"http://{self._host}/robot/sendBySession?session={session}",
            "sessionWebhookExpiredTime": self._sessions[session][1],
        }  # fmt: skip
        if group:
            data |= {"conversationTitle": f"Chat {chat}", "isInAtList": True, "atUsers": [{"dingtalkId": BOT}]}
        self._events[msg_id] = MESSAGES, {key: value for key, value in (data | body).items() if value is not None}
        if mention or not group:
            await self.redeliver(msg_id)
        return msg_id

    async def click(self, chat: str, user: str, action: str, params: Json) -> str:
        """Press a callback button on the newest card in this chat."""
        track = next(key for key, card in reversed(self.cards.items()) if chat in card.shown)
        content = json.dumps({"cardPrivateData": {"actionIds": [action], "params": params}})
        data = {"type": "actionCallback", "outTrackId": track, "userId": user, "corpId": CORP, "content": content}
        self._events[event_id := secrets.token_hex(8)] = CLICKS, data
        await self._push(event_id)
        return event_id

    async def redeliver(self, event_id: str) -> None:
        """The frame's messageId is new each time; only the msgId inside stays."""
        if not await self._push(event_id):
            if event_id not in self.acked:
                self.lost.append(event_id)
        elif self.resend_after is not None:
            self._spawn(self._resend(event_id, self.resend_after))

    async def drop_connection(self) -> None:
        for link in self._links.values():
            if link.transport:
                link.transport.abort()
        self._links.clear()
        self.connected.clear()

    async def retire_connection(self, grace: float = 10) -> None:
        """The routine rebalance: announce `disconnect`, route nothing more, and cut the socket later."""
        self.connected.clear()
        for socket, link in list(self._links.items()):
            link.topics = set()
            await self._frame(socket, "SYSTEM", "disconnect", {"reason": "connection is expired"}, "")
            if link.transport:
                asyncio.get_running_loop().call_later(grace, link.transport.abort)

    def go_deaf(self) -> None:
        """The open sockets stay open, but answer no more pings."""
        for link in self._links.values():
            link.topics = set()
            link.transport.pause_reading()

    async def send_raw(self, text: str) -> None:
        for socket in self._links:
            await socket.send_str(text)

    def expire_tokens(self) -> None:
        self._tokens = dict.fromkeys(self._tokens, False)

    def expire_webhooks(self) -> None:
        """Kill every session webhook handed out so far, ahead of its advertised time."""
        self._revoked |= self._sessions.keys()

    def fail_next(self, code: str | int = "send.too.fast", status: int = 400) -> None:
        """Refuse the next send; a webhook gets its own rate-limit error unless `code` is a number."""
        self._faults.append((code, status))

    # The stream

    async def _resend(self, event_id: str, delay: float) -> None:
        await asyncio.sleep(delay)
        if event_id in self.acked:
            return
        with suppress(TimeoutError):
            await asyncio.wait_for(self.connected.wait(), max(60 - delay, 0.01))
        if not await self._push(event_id):
            self.lost.append(event_id)

    async def _heartbeat(self) -> None:
        while True:
            await asyncio.sleep(self.ping_every)
            for socket in list(self._links):
                await self._frame(socket, "SYSTEM", "ping", {"opaque": (opaque := secrets.token_hex(8))}, opaque)

    async def _push(self, event_id: str) -> bool:
        topic, data = self._events[event_id]
        if sockets := [socket for socket, link in self._links.items() if topic in link.topics]:
            self.deliveries[event_id] += 1
            await self._frame(random.choice(sockets), "CALLBACK", topic, data, event_id)
        return bool(sockets)

    async def _frame(self, socket: web.WebSocketResponse, kind: str, topic: str, data: Json, about: str) -> None:
        self._frames[frame := secrets.token_hex(12)] = topic, about
        headers = {"contentType": "application/json", "messageId": frame, "time": str(_millis()), "topic": topic}
        with suppress(ConnectionError):
            await socket.send_json(
                {"specVersion": "1.0", "type": kind, "headers": headers, "data": json.dumps(data, ensure_ascii=False)}
            )

    def _hear(self, raw: str | bytes) -> None:
        ack = json.loads(raw)
        topic, about = self._frames[ack["headers"]["messageId"]]
        if ack["headers"]["contentType"] != "application/json" or not isinstance(ack["code"], int):
            raise ValueError("an ack needs a numeric code and a JSON contentType")
        data = json.loads(ack["data"])
        if topic == "ping" and data["opaque"] != about:
            raise ValueError("a ping's opaque must come back unchanged")
        if topic in (MESSAGES, CLICKS) and ack["code"] == 200:
            self.acked.setdefault(about, time.perf_counter())
            if topic == CLICKS and isinstance(answer := data.get("response"), dict) and "cardData" in answer:
                self._change(self.cards[self._events[about][1]["outTrackId"]], answer)

    async def _open(self, request: web.Request) -> web.Response:
        body = await request.json()
        if (body.get("clientId"), body.get("clientSecret")) != (CLIENT_ID, CLIENT_SECRET):
            raise Refusal("authFailed", "authentication failed", 401)
        topics = {one["topic"] for one in body["subscriptions"] if one["type"] == "CALLBACK"}
        self._tickets[ticket := secrets.token_hex(16)] = time.monotonic() + 90, topics
        return web.json_response({"endpoint": f"ws://{self._host}/connect", "ticket": ticket})

    async def _socket(self, request: web.Request) -> web.StreamResponse:
        deadline, topics = self._tickets.pop(request.query.get("ticket", ""), (0.0, set()))
        if time.monotonic() > deadline:
            raise Refusal("invalidTicket", "a ticket opens one socket within 90 seconds", 401)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self._links[socket] = Link(topics, request.transport)
        if MESSAGES in topics:
            self.connected.set()
        try:
            async for item in socket:
                if item.type is WSMsgType.ERROR:
                    break
                try:
                    self._hear(item.data)
                except (Refusal, ValueError, LookupError, TypeError, AttributeError) as error:
                    self.violations.append(f"bad frame: {error!r}")
        finally:
            self._links.pop(socket, None)
            if not any(MESSAGES in link.topics for link in self._links.values()):
                self.connected.clear()
        return socket

    # The HTTP APIs

    @web.middleware
    async def _gate(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        modern = request.path.startswith("/v1.0/")
        try:
            if request.match_info.http_exception:
                raise Refusal("InvalidAction.NotFound", "no such endpoint, or not simulated", 404)
            if modern and request.content_type != "application/json":
                raise Refusal("invalidParameter.msgBody.invalid", "the body must be application/json")
            if modern and not request.path.startswith(("/v1.0/gateway/", "/v1.0/oauth2/")):
                token = request.headers.get("x-acs-dingtalk-access-token", "")
                if not self._tokens.get(token):
                    raise Refusal("InvalidAuthentication", "invalid access token", provoked=token in self._tokens)
                self.api_calls += 1
                if self.rate_limits and self._too_fast(f"{request.method} {request.path}", 20, 1):
                    raise Refusal("Forbidden.AccessDenied.QpsLimitForAppkeyAndApi", status=403)
            return await handler(request)
        except Refusal as error:
            refusal = error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            refusal = Refusal("invalidParameter.param.invalid" if modern else 40035, repr(error))
        if not refusal.provoked:
            self.violations.append(f"{request.method} {request.path}: {refusal.code} {refusal.message}")
        if isinstance(refusal.code, int):
            return web.json_response({"errcode": refusal.code, "errmsg": refusal.message})
        body = {"code": refusal.code, "message": refusal.message, "requestid": secrets.token_hex(8)}
        return web.json_response(body, status=refusal.status)

    def _too_fast(self, key: str, limit: int, seconds: float) -> bool:
        now, recent = time.monotonic(), self._recent[key]
        while recent and now - recent[0] > seconds - 0.1:  # the slack forgives jitter in a bot that paces exactly
            recent.popleft()
        if len(recent) >= limit:
            return True
        recent.append(now)
        return False

    async def _token(self, request: web.Request) -> web.Response:
        old = request.method == "GET"
        given = dict(request.query) if old else await request.json()
        if [given.get(key) for key in (("appkey", "appsecret") if old else ("appKey", "appSecret"))] != [
            CLIENT_ID,
            CLIENT_SECRET,
        ]:
            raise Refusal(40089 if old else "invalidClientIdOrSecret")
        token = next((t for t, live in self._tokens.items() if live), secrets.token_hex(16))
        self._tokens[token] = True
        legacy = {"errcode": 0, "errmsg": "ok", "access_token": token, "expires_in": 7200}
        return web.json_response(legacy if old else {"accessToken": token, "expireIn": 7200})

    @staticmethod
    async def _robot(request: web.Request) -> Json:
        body: Json = await request.json()
        if body.get("robotCode") != CLIENT_ID:
            raise Refusal(f"invalidParameter.robotCode.{'notExsit' if body.get('robotCode') else 'empty'}")
        return body

    def _group(self, conversation: str | None) -> str:
        if conversation not in self._groups:
            raise Refusal("invalid.openConversationId" if conversation else "miss.openConversationId")
        return self._groups[conversation]

    def _direct(self, user: str) -> str:
        if user not in self._people:
            raise Refusal("staffId.notExisted")
        return self._people[user] or user  # a first DM is keyed by the user's digits

    async def _webhook(self, request: web.Request) -> web.Response:
        chat, expiry = self._sessions.get(session := request.query.get("session", ""), ("", 0))
        if _millis() > expiry or session in self._revoked:
            raise Refusal(300001, "session 不存在", provoked=_millis() <= expiry)
        if self._faults:
            code, _ = self._faults.popleft()
            raise Refusal(code if isinstance(code, int) else 130101, "refused", provoked=True)
        if request.content_type != "application/json":
            raise Refusal(43004, "the body must be application/json")
        if self.webhook_per_minute and self._too_fast(f"webhook {chat}", self.webhook_per_minute, 60):
            raise Refusal(130101, f"send too fast, exceed {self.webhook_per_minute} times per minute")
        body = await request.json()
        if len(json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()) > 20_000:
            raise Refusal(460101, "message too long, exceed 20000 bytes")
        if (kind := body["msgtype"]) == "feedCard":
            self.show(chat, "\n".join(link["title"] for link in body[kind]["links"]))
        elif kind != "empty":
            if kind not in SHAPES or kind.startswith("sample"):
                raise Refusal(400105, f"unsupported msgtype {kind}")
            if missing := [key for key in SHAPES[kind] if not body[kind].get(key)]:
                raise Refusal(40035, f"missing {kind}.{missing[0]}")
            at = body.get("at") or {}
            whom = [*(at.get("atUserIds") or ()), *(at.get("atMobiles") or ()), *(["all"] if at.get("isAtAll") else ())]
            self.pings += [(chat, who) for who in whom if _cid(chat) in self._groups]
            self.show(chat, body[kind][SHAPES[kind][0]])
        return web.json_response({"errcode": 0, "errmsg": "ok"})

    async def _send(self, request: web.Request) -> web.Response:
        body, group = await self._robot(request), "groupMessages" in request.path
        if self._faults:
            code, status = self._faults.popleft()
            raise Refusal(code, status=status, provoked=True)
        if (kind := body.get("msgKey") or "") not in SHAPES or not kind.startswith("sample"):
            raise Refusal(f"invalidParameter.msgKey.{'invalid' if kind else 'empty'}")
        try:
            params = dict(json.loads(body["msgParam"]))
        except ValueError, LookupError, TypeError:
            raise Refusal("invalidParameter.msgParam.invalid", "msgParam must be a string holding JSON") from None
        if len(body["msgParam"].encode()) > (15_000 if group else 20_000):
            raise Refusal("invalidParameter.msgParam.tooLong")
        if missing := [key for key in SHAPES[kind] if not params.get(key)]:
            raise Refusal("invalidParameter.param.invalid", f"{kind} needs {missing[0]}")
        text, file = params[SHAPES[kind][0]], None
        if SHAPES[kind][0] not in ("text", "content") and not (kind == "sampleImageMsg" and text.startswith("http")):
            if text not in self._media:
                raise Refusal("invalidParameter.param.invalid", "unknown media id")
            text, file = "", (params.get("fileName", self._media[text][0]), self._media[text][1])
        answer: Json = {"processQueryKey": secrets.token_urlsafe(24)}
        if group:
            chats = [self._group(body.get("openConversationId"))]
        else:
            if not isinstance(users := body.get("userIds"), list) or not 1 <= len(users) <= 20:
                raise Refusal(f"invalidParameter.userIds.{'overMax' if users and isinstance(users, list) else 'empty'}")
            chats = [self._direct(user) for user in users if user in self._people]
            answer |= {
                "invalidStaffIdList": [user for user in users if user not in self._people],
                "flowControlledStaffIdList": [],
            }
            self.violations += [f"batchSend: {user!r} is not a staff id" for user in answer["invalidStaffIdList"]]
        self._sent[answer["processQueryKey"]] = [(chat, self.show(chat, text, file)) for chat in chats]
        return web.json_response(answer)

    async def _recall(self, request: web.Request) -> web.Response:
        keys = (await self._robot(request))["processQueryKeys"]
        if not all(key in self._sent for key in keys):
            raise Refusal("invalid.processQueryKey")
        for key in keys:
            for chat, bubble in self._sent[key]:
                self.edit(chat, bubble, "")
        return web.json_response({"successResult": keys, "failedResult": {}})

    async def _react(self, request: web.Request) -> web.Response:
        if (await self._robot(request))["openMsgId"] not in self._events:
            raise Refusal("invalidParameter.param.invalid", "unknown openMsgId")
        return web.json_response({"success": True})

    async def _upload(self, request: web.Request) -> web.Response:
        form = await request.post()
        token, kind = (str(request.query.get(key) or form.get(key)) for key in ("access_token", "type"))
        if not self._tokens.get(token):
            raise Refusal(40014, "invalid access_token", provoked=token in self._tokens)
        self.api_calls += 1
        if kind not in ("image", "voice", "video", "file"):
            raise Refusal(40004, "invalid media type")
        if not isinstance(part := form.get("media"), web.FileField):
            raise Refusal(40035, "missing the multipart file named media")
        if not 0 < len(data := part.file.read()) <= (2 if kind == "voice" else 20) * MB:
            raise Refusal(40006, "invalid file size")
        self._media[media_id := f"@l{secrets.token_urlsafe(18)}"] = unquote(part.filename), data
        return web.json_response(
            {"errcode": 0, "errmsg": "ok", "media_id": media_id, "type": kind, "created_at": _millis()}
        )

    async def _download(self, request: web.Request) -> web.Response:
        if (code := (await self._robot(request))["downloadCode"]) not in self._downloads:
            raise Refusal("invalidParameter.robotCode.downloadCode", "wrong or expired downloadCode")
        return web.json_response({"downloadUrl": f"http://{self._host}/oss/{code}?Expires={_millis() // 1000 + 900}"})

    async def _blob(self, request: web.Request) -> web.Response:
        return web.Response(body=self._downloads[request.match_info["code"]])

    # Cards

    def _existing(self, track: str | None, missing: str = "param.cardNotExist") -> Card:
        if track not in self.cards:
            raise Refusal(
                missing if track else "param.outTrackIdEmpty",
                "card is not exist",
                provoked=self.card_fails_after == "nothing",
            )
        return self.cards[track]

    @staticmethod
    def _params(body: Json) -> Json:
        params = dict(body["cardData"]["cardParamMap"])
        if any(isinstance(value, dict | list) for value in params.values()):
            raise Refusal("param.invalid", "cardParamMap values must be strings")
        return params

    def _change(self, card: Card, body: Json) -> None:
        merge = (body.get("cardUpdateOptions") or {}).get("updateCardDataByKey")
        card.params = (card.params if merge else {}) | self._params(body)
        self._repaint(card)

    def _repaint(self, card: Card) -> None:
        for chat, bubble in card.shown.items():
            if bubble.text != card.text():
                self.edit(chat, bubble, card.text())

    def _fail_after(self, step: str) -> None:
        if self.card_fails_after == step:
            raise Refusal("gateway.timeout", status=504, provoked=True)

    async def _card(self, request: web.Request) -> web.Response:
        body, op = await request.json(), request.match_info.get("op", "create")
        if not (track := body.get("outTrackId")):
            raise Refusal("param.outTrackIdEmpty")
        self._fail_after("nothing")
        if op == "deliver":
            card = self._existing(track)
        elif body.get("cardTemplateId") not in self.templates:
            raise Refusal("param.templateNotExist" if body.get("cardTemplateId") else "param.cardTemplateIdEmpty")
        elif track in self.cards:
            raise Refusal("param.cardAlreadyExist")
        else:
            card = Card(self._params(body), {key for key in body if key.endswith("OpenSpaceModel")})
        if op == "create":
            self.cards[track] = card
            return web.json_response({"success": True, "result": track})
        prefix, _, space = body["openSpaceId"].partition("//")
        kind, _, target = space.rstrip(";").partition(".")
        if prefix != "dtv1.card" or not (model := {"IM_GROUP": "imGroup", "IM_ROBOT": "imRobot"}.get(kind.upper())):
            raise Refusal("param.openSpaceIdInvalid")
        if f"{model}OpenSpaceModel" not in card.spaces:
            raise Refusal("param.openSpaceModelInvalid", f"the card was created without {model}OpenSpaceModel")
        deliver = body.get(f"{model}OpenDeliverModel")
        if not deliver or (model == "imGroup" and deliver.get("robotCode") != CLIENT_ID):
            raise Refusal("param.openDeliverModelEmpty")
        chat = self._group(target) if model == "imGroup" else self._direct(target)
        self.pings += [(chat, "all" if who == "@ALL" else who) for who in deliver.get("atUserIds") or ()]
        self.cards[track] = card
        self._fail_after("creating")
        card.shown[chat] = self.show(chat, card.text())
        self._fail_after("delivering")
        results = [
            {"spaceType": kind.upper(), "spaceId": target, "success": True, "carrierId": secrets.token_urlsafe(24)}
        ]
        return web.json_response(
            {
                "success": True,
                "result": results if op == "deliver" else {"outTrackId": track, "deliverResults": results},
            }
        )

    async def _update(self, request: web.Request) -> web.Response:
        body = await request.json()
        self._change(self._existing(body.get("outTrackId")), body)
        return web.json_response({"success": True, "result": True})

    async def _stream(self, request: web.Request) -> web.Response:
        body = await request.json()
        card = self._existing(body.get("outTrackId"), "param.stream.outTrackId")
        if missing := [key for key in ("key", "content", "guid") if not body.get(key)]:
            raise Refusal(f"param.stream.{missing[0]}Empty")
        if not body.get("isFull") and body["key"] == "msgContent":
            raise Refusal("param.stream.isFull", "a markdown variable takes only full updates")
        if body["guid"] not in card.guids:
            card.guids.add(body["guid"])
            card.params[body["key"]] = ("" if body.get("isFull") else card.params.get(body["key"], "")) + body[
                "content"
            ]
            self._repaint(card)
        return web.json_response({"success": True, "result": True})

    async def _standard_card(self, request: web.Request) -> web.Response:
        body = await (request.json() if request.method == "PUT" else self._robot(request))
        params, track = {"text": "\n".join(_texts(json.loads(body["cardData"])))}, body["cardBizId"]
        if request.method == "PUT":
            self._change(self._existing(track), {"cardData": {"cardParamMap": params}})
        elif body["cardTemplateId"] != "StandardCard":
            raise Refusal("param.templateNotExist")
        else:
            group = body.get("openConversationId")
            chat = self._group(group) if group else self._direct(json.loads(body["singleChatReceiver"])["userId"])
            card = self.cards.setdefault(track, Card(params))
            if chat not in card.shown:
                self.pings += [(chat, "all")] if (body.get("sendOptions") or {}).get("atAll") else []
                card.shown[chat] = self.show(chat, card.text())
        return web.json_response({"processQueryKey": secrets.token_urlsafe(24)})
