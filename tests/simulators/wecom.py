"""WeCom AI bot long connection.

A direct chat has no id on the wire: replies find their `chat` by req_id, pushes by the user's
latest direct chat. Group messages without a mention never reach a bot.
"""

import asyncio
import base64
import hashlib
import json
import re
import secrets
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from aiohttp import WSMsgType, web
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tests.simulators.base import Bubble, Platform, serve

Json = dict[str, Any]
BOT_ID, SECRET = "aibHubbubSimulated", "simulated-wecom-secret"
MAX_BYTES = 20480
MEDIA_BYTES = {"image": 10 << 20, "video": 10 << 20, "voice": 2 << 20, "file": 20 << 20}


class Refused(Exception):
    """args: errcode, errmsg."""


@dataclass
class Link:
    ws: web.WebSocketResponse
    transport: asyncio.Transport


@dataclass
class Callback:
    chat: str
    link: Link
    at: float = field(default_factory=time.monotonic)


@dataclass
class Stream:
    chat: str
    at: float = field(default_factory=time.monotonic)
    bubble: Bubble | None = None
    finished: bool = False


class WeCom(Platform):
    name = "wecom"
    quotas = ((60.0, 30), (3600.0, 1000))  # (seconds, new messages) per conversation
    stream_lifetime = 360.0
    reply_window = 86400.0
    idle_timeout = 120.0
    # The vendor is silent on both of these; scenarios may flip them.
    replay_offline = False
    req_ids_survive_reconnect = True

    def __init__(self) -> None:
        super().__init__()
        self.lost: list[str] = []  # events said while no bot was subscribed
        self.takeovers = 0  # times one connection displaced another
        self.streams: dict[tuple[str, str], Stream] = {}
        self.subscribes = 0
        self.frames: list[Json] = []  # everything that a bot sent
        self.cards: list[Json] = []
        self.replaced: dict[str, Json] = {}  # what took a card's place, by its task_id
        self.pings: list[str] = []  # who was notified
        self.refusals: dict[str, list[int]] = defaultdict(list)  # errcodes for a command's next requests
        self.unanswered: list[str] = []  # each is carried out once, and then the socket is cut
        self.deaf = False
        self.files: dict[str, tuple[str, bytes]] = {}  # name and ciphertext, by the last piece of the URL
        self.files_served = asyncio.Event()
        self.files_served.set()
        self._link: Link | None = None
        self._links: list[Link] = []
        self._events: dict[str, tuple[str, Json]] = {}
        self._callbacks: dict[str, Callback] = {}
        self._presses: dict[str, str | None] = {}  # the card's task_id, by the event's req_id
        self._groups: set[str] = set()
        self._directs: dict[str, str] = {}
        self._sent: dict[str, list[float]] = defaultdict(list)
        self._uploads: dict[str, tuple[Json, dict[int, bytes]]] = {}
        self._media: dict[str, tuple[str, bytes]] = {}

    async def start(self) -> None:
        app = web.Application()
        app.router.add_get("/", self._serve)
        app.router.add_get("/files/{id}", self._download)
        self._runner, self._root = await serve(app)
        self.url = self._root.replace("http", "ws")

    def settings(self) -> Json:
        return {"enabled": True, "bot_id": BOT_ID, "bot_secret": SECRET, "api_base": self.url}

    def link_to(self, data: bytes, name: str = "") -> Json:
        """The payload of an image, file or video that a person sends."""
        key, pad, token = secrets.token_bytes(32), 32 - len(data) % 32, secrets.token_hex(8)
        cipher = Cipher(algorithms.AES(key), modes.CBC(key[:16])).encryptor()
        self.files[token] = name, cipher.update(data + bytes([pad]) * pad)
        return {"url": f"{self._root}/files/{token}?sign=a%2Fb%3D", "aeskey": base64.b64encode(key).decode()[:-1]}

    async def _download(self, request: web.Request) -> web.Response:
        await self.files_served.wait()
        if request.match_info["id"] not in self.files or not request.raw_path.endswith("?sign=a%2Fb%3D"):
            raise web.HTTPForbidden
        name, data = self.files[request.match_info["id"]]
        return web.Response(body=data, headers={"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"})

    async def send_raw(self, text: str) -> None:
        await self._link.ws.send_str(text)

    async def event(self, user: str, event: Json) -> None:
        """Its req_id cannot carry a reply."""
        body = {"msgid": secrets.token_hex(16), "aibotid": BOT_ID, "chattype": "single", "from": {"userid": user}}
        body |= {"msgtype": "event", "event": event}
        headers = {"req_id": secrets.token_urlsafe(16)}
        self._presses[headers["req_id"]] = event.get("template_card_event", event).get("task_id")
        await self.send_raw(json.dumps({"cmd": "aibot_event_callback", "headers": headers, "body": body}))

    async def say(
        self,
        chat: str,
        user: str,
        text: str,
        *,
        group: bool = False,
        mention: bool = True,
        file: tuple[str, bytes] | None = None,
        **fields: Any,
    ) -> str:
        """`fields` go into the callback's body."""
        msgid = secrets.token_hex(16)
        if group and not mention:
            return msgid
        body: Json = {"msgid": msgid, "aibotid": BOT_ID, "chattype": "single", "from": {"userid": user}}
        body |= {"msgtype": "text", "text": {"content": f"@Hubbub {text}" if group else text}}
        if file:
            fields = {"msgtype": "file", "file": self.link_to(file[1], file[0])}
        body |= fields
        if body["msgtype"] != "text":
            del body["text"]
        if group:
            body |= {"chattype": "group", "chatid": chat}
            self._groups.add(chat)
        else:
            self._directs[user] = chat
        self._events[msgid] = chat, body
        await self.redeliver(msgid)
        return msgid

    async def redeliver(self, event_id: str) -> None:
        if event_id not in self._events:
            return
        chat, body = self._events[event_id]
        if self._link is not None:
            req_id = secrets.token_urlsafe(16)
            self._callbacks[req_id] = Callback(chat, self._link)
            with suppress(ConnectionError):
                await self._link.ws.send_json(
                    {"cmd": "aibot_msg_callback", "headers": {"req_id": req_id}, "body": body}
                )
                return
        self.lost.append(event_id)

    async def drop_connection(self) -> None:
        self._link = None
        self.connected.clear()
        for link in self._links:
            link.transport.abort()

    async def _serve(self, request: web.Request) -> web.WebSocketResponse:
        ws = web.WebSocketResponse(receive_timeout=self.idle_timeout)
        await ws.prepare(request)
        assert request.transport
        link = Link(ws, request.transport)
        self._links.append(link)
        try:
            with suppress(ConnectionError, TimeoutError):
                async for message in ws:
                    if message.type in (WSMsgType.TEXT, WSMsgType.BINARY) and not self.deaf:
                        await self._answer(link, message.data)
        finally:
            self._links.remove(link)
            if self._link is link:
                self._link = None
                self.connected.clear()
        return ws

    async def _answer(self, link: Link, raw: str | bytes) -> None:
        cmd, req_id = "frame", ""
        answer: Json = {"errcode": 0, "errmsg": "ok"}
        try:
            try:
                frame = json.loads(raw)
                cmd, req_id = frame["cmd"], frame["headers"]["req_id"]
                self.frames.append(frame)
                if self.refusals[cmd]:
                    answer = {"errcode": self.refusals[cmd].pop(0), "errmsg": "refused"}
                else:
                    answer |= self._run(link, cmd, req_id, frame.get("body") or {})
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise Refused(40058, f"invalid request parameter: {error!r}") from error
        except Refused as refusal:
            answer = {"errcode": refusal.args[0], "errmsg": refusal.args[1]}
            self.violations.append(f"{cmd}: {refusal.args[0]} {refusal.args[1]}")
        if cmd in self.unanswered:
            self.unanswered.remove(cmd)
            await self.drop_connection()
            return
        await link.ws.send_json({"headers": {"req_id": req_id}, **answer})
        if cmd == "aibot_subscribe" and not answer["errcode"]:
            await self._promote(link)

    async def _promote(self, link: Link) -> None:
        old, self._link = self._link, link
        self.subscribes += 1
        self.connected.set()
        if old is not None and old is not link:
            self.takeovers += 1
            body = {"msgid": secrets.token_hex(16), "create_time": int(time.time()), "aibotid": BOT_ID}
            body |= {"msgtype": "event", "event": {"eventtype": "disconnected_event"}}
            with suppress(ConnectionError):
                headers = {"req_id": secrets.token_urlsafe(16)}
                await old.ws.send_json({"cmd": "aibot_event_callback", "headers": headers, "body": body})
            asyncio.get_running_loop().call_later(2, old.transport.abort)
        if self.replay_offline:
            backlog, self.lost = self.lost, []
            for event_id in backlog:
                await self.redeliver(event_id)

    def _run(self, link: Link, cmd: str, req_id: str, body: Json) -> Json:
        if cmd == "aibot_subscribe":
            if (body.get("bot_id"), body.get("secret")) != (BOT_ID, SECRET):
                raise Refused(853000, "invalid bot_id or secret")
        elif cmd == "ping":
            pass  # a displaced connection still gets its heartbeats answered
        elif link is not self._link:
            raise Refused(846609, "aibot websocket not subscribed")
        elif cmd == "aibot_respond_msg":
            self._respond(link, req_id, body)
        elif cmd == "aibot_send_msg":
            self._post(self._target(body["chatid"], body.get("chat_type", 0)), body)
        elif cmd.startswith("aibot_upload_media_"):
            return self._upload(cmd.rpartition("_")[2], body)
        elif cmd == "aibot_respond_update_msg":
            self._replace_card(req_id, body)
        else:
            raise Refused(40058, "invalid request parameter: cmd")
        return {}

    def _replace_card(self, req_id: str, body: Json) -> None:
        card = body["template_card"]
        if body["response_type"] != "update_template_card" or self._presses.pop(req_id) != card["task_id"]:
            raise ValueError("response_type or task_id")
        if card["card_type"] == "text_notice" and not card.get("card_action", {}).get("url"):
            raise Refused(42045, "Template_Card.card_action missing or invalid")
        self.replaced[card["task_id"]] = card

    def _target(self, chatid: str, chat_type: int) -> str:
        if chat_type in (0, 2) and chatid in self._groups:
            return chatid
        if chat_type in (0, 1) and chatid in self._directs:
            return self._directs[chatid]
        raise Refused(93006, "invalid chatid")

    def _respond(self, link: Link, req_id: str, body: Json) -> None:
        callback = self._callbacks.get(req_id)
        if callback is None or not (self.req_ids_survive_reconnect or callback.link is link):
            raise Refused(846605, "invalid req_id")
        if time.monotonic() - callback.at > self.reply_window:
            raise Refused(846604, "websocket request expired")
        if body["msgtype"] != "stream":
            self._post(callback.chat, body)
            return
        update = body["stream"]
        text = _sized("stream", update.get("content", ""))
        if not update["id"] or update.get("msg_item"):
            raise Refused(40058, "invalid request parameter: stream.id is required, stream.msg_item unsupported")
        if (key := (req_id, update["id"])) not in self.streams:
            self._spend(callback.chat)
            self.streams[key] = Stream(callback.chat)
        stream = self.streams[key]
        if stream.finished:
            if stream.bubble and stream.bubble.text == text:
                return  # the last frame again, after a lost ack
            raise Refused(6000, "data version conflict")
        if time.monotonic() - stream.at > self.stream_lifetime:
            raise Refused(846608, "stream message update expired (>6 minutes), cannot update")
        if not text.replace("<think></think>", "").replace("\u200b", "").strip():
            return  # acknowledged, but it neither shows nor closes anything
        stream.finished = update.get("finish") is True
        self.pings += re.findall(r"<@(\w+)>", text)
        if stream.bubble is None:
            stream.bubble = self.show(stream.chat, text)
        elif stream.bubble.text != text:
            self.edit(stream.chat, stream.bubble, text)

    def _post(self, chat: str, body: Json) -> None:
        kind, file = body["msgtype"], None
        if kind == "markdown":
            if not (text := _sized(kind, body[kind]["content"])):
                raise Refused(44004, "empty content")
            self.pings += re.findall(r"<@(\w+)>", text)
        elif kind == "template_card":
            self.cards.append(card := body[kind])
            if len(card.get("button_list", [])) > 6 or not re.fullmatch(r"[\w@-]{1,128}", card["task_id"]):
                raise ValueError("button_list or task_id")
            parts = [*card.get("main_title", {}).values(), card.get("sub_title_text")]
            text = "\n".join(filter(None, parts + [button["text"] for button in card.get("button_list", [])]))
        elif kind in MEDIA_BYTES:
            if (file := self._media.get(body[kind]["media_id"])) is None:
                raise Refused(40007, "invalid media_id")
            text = ""
        else:
            raise Refused(40008, "invalid message type")
        self._spend(chat)
        self.show(chat, text, file)

    def _spend(self, chat: str) -> None:
        now = time.monotonic()
        sent = self._sent[chat]
        if any(len(sent) >= limit and now - sent[-limit] < span for span, limit in self.quotas):
            raise Refused(846607, "aibot send msg frequency limit exceeded")
        sent.append(now)

    def _upload(self, step: str, body: Json) -> Json:
        token = secrets.token_urlsafe(24)
        if step == "init":
            if not (0 < body["total_size"] <= MEDIA_BYTES[body["type"]] and 0 < body["total_chunks"] <= 100):
                raise Refused(40006, "invalid file size")
            self._uploads[token] = body, {}
            return {"body": {"upload_id": token}}
        plan, chunks = self._uploads[body["upload_id"]]
        if step == "chunk":
            data = base64.b64decode(body["base64_data"], validate=True)
            if len(data) > 512 << 10 or not 0 <= body["chunk_index"] < plan["total_chunks"]:
                raise ValueError("chunk size or index")
            chunks.setdefault(body["chunk_index"], data)
            return {}
        data = b"".join(chunks[index] for index in range(plan["total_chunks"]))
        if (
            step != "finish"
            or len(data) != plan["total_size"]
            or plan.get("md5") not in (None, hashlib.md5(data).hexdigest())
        ):
            raise ValueError("size or md5")
        self._media[token] = plan["filename"], data
        return {"body": {"type": plan["type"], "media_id": token, "created_at": str(int(time.time()))}}


def _sized(kind: str, text: str) -> str:
    if len(text.encode()) > MAX_BYTES:
        raise Refused(40058, f"body.{kind}.content exceed max length {MAX_BYTES}")
    return text
