"""WeChat iLink long polling.

Direct chats only. The wire knows users, not chats: a reply finds its `chat` by the context token.
Where field reports disagree, the defaults take the side that is harder on the bot.
"""

import asyncio
import base64
import hashlib
import json
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from cryptography.hazmat.primitives import ciphers, padding

from tests.simulators.base import Platform, serve

Json = dict[str, Any]
BOT = "5e1f0a7b9c3d@im.bot"
TOKEN = f"{BOT}:simulated-ilink-token"
MEDIA_ITEMS = {2: "image_item", 3: "voice_item", 4: "file_item", 5: "video_item"}


class Refused(Exception):
    """args: ret, errmsg, and the reason for `violations`."""


@dataclass
class Window:
    """What a person's latest message allows the bot to send."""

    at: float = field(default_factory=time.monotonic)
    used: int = 0


class WeChat(Platform):
    name = "wechat"
    has_groups = False
    sends_per_window = 10
    window_seconds = 86400.0
    max_chars = 2000
    hold_seconds = 25.0
    replay_old_cursor = False  # reported: a message handed out once is gone, whatever cursor comes next

    def __init__(self) -> None:
        super().__init__()
        self.overlapping_polls = 0
        self.requests: list[tuple[str, Json]] = []
        self.refusals: list[Json] = []  # the answers to the next sends
        self.lost_answers = 0  # this many sends are carried out, and then cut off
        self.deaf = False  # polls are never answered
        self.revoked = False
        self.full_urls = True  # otherwise a bot builds CDN addresses itself
        self.scans: list[Json] = []  # the statuses of a QR login before it is confirmed
        self.logins: list[Json] = []  # the query and body of each login request
        self._log: list[Json] = []
        self._handed = 0
        self._cursors: dict[str, int] = {}
        self._events: dict[str, tuple[str, Json]] = {}
        self._contexts: dict[str, tuple[str, str]] = {}  # token -> user, chat
        self._windows: dict[str, Window] = {}
        self._accepted: dict[str, tuple[Json, int]] = {}  # client_id -> item, message_id
        self._uploads: dict[str, Json] = {}
        self._blobs: dict[str, bytes] = {}
        self._polls: list[asyncio.Transport] = []
        self._arrived = asyncio.Event()
        self._ids = count(7_400_000_000_000_000_001 + time.time_ns() // 1000)  # too large for a float

    async def start(self) -> None:
        app = web.Application(client_max_size=101 << 20)
        app.router.add_route("*", "/ilink/bot/{step:get_bot_qrcode|get_qrcode_status}", self._login)
        app.router.add_post("/c2c/upload", self._cdn)
        app.router.add_get("/c2c/download", self._download)
        app.router.add_route("*", "/{path:.*}", self._api)
        self._runner, self.url = await serve(app, handler_cancellation=True)

    def settings(self) -> Json:
        return {"enabled": True, "bot_token": TOKEN, "api_base": self.url, "cdn_base": f"{self.url}/c2c"}

    def user_id(self, user: str) -> str:
        """The name under which the bot knows `user`."""
        return f"{user}@im.wechat"

    def media(self, data: bytes, key: bytes | None = b"0123456789abcdef", *, spelled: bool = True) -> Json:
        """The `media` of an item that a person sends. Its key is given raw, or `spelled` in hex."""
        media: Json = {"encrypt_query_param": (param := f"{secrets.token_hex(8)}+/=&")}
        if key:
            pad = 16 - len(data) % 16
            cipher = ciphers.Cipher(ciphers.algorithms.AES(key), ciphers.modes.ECB()).encryptor()
            data = cipher.update(data + bytes([pad]) * pad)
            media["aes_key"] = base64.b64encode(key.hex().encode() if spelled else key).decode()
        if self.full_urls:
            media["full_url"] = f"{self.url}/c2c/download?{urlencode({'encrypted_query_param': param})}"
        self._blobs[param] = data
        return media

    async def _download(self, request: web.Request) -> web.Response:
        if "Authorization" in request.headers:
            self.violations.append("download: the token was sent to the CDN")
        if (blob := self._blobs.get(request.query.get("encrypted_query_param", ""))) is None:
            raise web.HTTPNotFound
        return web.Response(body=blob)

    def deliver_raw(self, *messages: Any) -> None:
        self._log += messages
        self._arrived.set()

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
        """`fields` go into the message."""
        if group:
            raise ValueError("an iLink bot cannot be in a group")
        message_id, sender = next(self._ids), self.user_id(user)
        message: Json = {"seq": len(self._events) + 1, "message_id": message_id, "from_user_id": sender}
        message |= {"to_user_id": BOT, "client_id": secrets.token_hex(8), "create_time_ms": time.time_ns() // 10**6}
        message |= {"session_id": "", "group_id": "", "message_type": 1, "message_state": 2}
        message["item_list"] = [{"type": 1, "is_completed": True, "text_item": {"text": text}}]
        if file:
            content = {"media": self.media(file[1]), "file_name": file[0], "len": str(len(file[1]))}
            message["item_list"] = [{"type": 4, "file_item": content}]
        self._events[str(message_id)] = chat, message | fields
        self._windows[sender] = Window()
        await self.redeliver(str(message_id))
        return str(message_id)

    async def redeliver(self, event_id: str) -> None:
        chat, message = self._events[event_id]
        token = secrets.token_urlsafe(48)  # a repeat keeps its id, not its token
        self._contexts[token] = message["from_user_id"], chat
        self.deliver_raw(message | {"context_token": token})

    async def drop_connection(self) -> None:
        self.connected.clear()
        for transport in self._polls:
            transport.abort()

    async def _login(self, request: web.Request) -> web.Response:
        self.logins.append({**request.query, **(await request.json() if request.can_read_body else {})})
        if request.match_info["step"] == "get_bot_qrcode" and request.query.get("bot_type") == "3":
            return _reply({"ret": 0, "qrcode": "simulated", "qrcode_img_content": f"{self.url}/q/simulated"})
        if request.query.get("qrcode") == "simulated":
            if self.scans:
                return _reply({"ret": 0, **self.scans.pop(0)})
            account = {"bot_token": TOKEN, "ilink_bot_id": BOT, "baseurl": self.url, "ilink_user_id": self.user_id("1")}
            return _reply({"ret": 0, "status": "confirmed", **account})
        self.violations.append(f"{request.path_qs}: unknown bot_type or qrcode")
        return _reply({"ret": -2, "errmsg": "invalid arguments"})

    async def _api(self, request: web.Request) -> web.Response:
        method = request.path.removeprefix("/ilink/bot/")
        calls = {"sendmessage": self._send, "getconfig": self._config, "sendtyping": self._typing}
        calls |= {"getuploadurl": self._upload_url, "msg/notifystart": _noted, "msg/notifystop": _noted}
        if request.method != "POST" or method not in (*calls, "getupdates"):
            self.violations.append(f"{request.method} {request.path}: no such endpoint")
            raise web.HTTPNotFound
        credentials = request.headers.get("AuthorizationType"), request.headers.get("Authorization")
        if credentials != ("ilink_bot_token", f"Bearer {TOKEN}"):
            self.violations.append(f"{method}: -14 wrong AuthorizationType or token")
            return _reply({"errcode": -14, "errmsg": "session timeout"})
        if self.revoked:
            return _reply({"ret": -14, "errmsg": "session timeout"})
        try:
            try:
                self.requests.append((method, body := json.loads(await request.read())))
                if int(base64.b64decode(request.headers["X-WECHAT-UIN"], validate=True)) >> 32:
                    raise ValueError("X-WECHAT-UIN")
                if not body["base_info"]["channel_version"]:
                    raise ValueError("channel_version")
                answer = await self._poll(request, body) if method == "getupdates" else calls[method](body)
                if method == "sendmessage" and self.lost_answers:
                    self.lost_answers -= 1
                    request.transport.abort()
                return _reply(answer)
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise Refused(-2, "invalid arguments", repr(error)) from error
        except Refused as refusal:
            ret, errmsg, reason = refusal.args
            self.violations.append(f"{method}: {ret} {reason}")
            return _reply({"ret": ret, "errmsg": errmsg})

    async def _poll(self, request: web.Request, body: Json) -> Json:
        transport, cursor = request.transport, body.get("get_updates_buf", "")
        assert transport
        if self.deaf:
            await asyncio.Event().wait()
        if self.replay_old_cursor:
            self._handed = self._cursors.get(cursor, max(self._cursors.values(), default=0) if cursor else 0)
        self.overlapping_polls += any(not other.is_closing() for other in self._polls)
        self._polls.append(transport)
        self.connected.set()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self.hold_seconds):
                    while self._handed == len(self._log):
                        self._arrived.clear()
                        await self._arrived.wait()
        except asyncio.CancelledError:  # the bot hung up
            if len(self._polls) == 1:
                self.connected.clear()
            raise
        finally:
            self._polls.remove(transport)
        if transport.is_closing():
            return {}
        batch, self._handed = self._log[self._handed :], len(self._log)
        cursor = base64.b64encode(secrets.token_bytes(24)).decode()
        self._cursors[cursor] = self._handed
        return {"msgs": batch, "sync_buf": "", "get_updates_buf": cursor}  # success carries no `ret`

    def _send(self, body: Json) -> Json:
        if self.refusals:
            return self.refusals.pop(0)
        message = body["msg"]
        user, client_id, [item] = message["to_user_id"], message["client_id"], message["item_list"]
        if (window := self._windows.get(user)) is None:
            raise Refused(-3, "invalid arguments", f"{user!r} never wrote to the bot")
        if not client_id or (message["message_type"], message["message_state"]) != (2, 2):
            raise Refused(-3, "invalid arguments", "needs a client_id, message_type 2 and message_state 2")
        if client_id in self._accepted:
            first, message_id = self._accepted[client_id]
            if first.get("text_item") != item.get("text_item"):
                self.violations.append("sendmessage: client_id reused for other text, silently dropped")
            return {"message_id": message_id}
        owner, chat = self._contexts.get(message.get("context_token", ""), ("", ""))
        if owner != user:
            raise Refused(-2, "prepare failed", "context_token missing or not this user's")
        if window.used >= self.sends_per_window or time.monotonic() - window.at > self.window_seconds:
            raise Refused(-2, "prepare failed", "window closed until the user writes again")
        if item["type"] == 1:
            if not 0 < len(text := item["text_item"]["text"]) <= self.max_chars:
                raise Refused(-2, "prepare failed", f"text of {len(text)} characters")
            self.show(chat, text)
        elif item["type"] not in (11, 12):  # tool progress costs quota and adds no text
            media = item[MEDIA_ITEMS[item["type"]]]
            self.show(chat, "", (media.get("file_name", MEDIA_ITEMS[item["type"]]), self._decrypt(media["media"])))
        window.used += 1
        self._accepted[client_id] = item, next(self._ids)
        return {"message_id": self._accepted[client_id][1]}

    def _config(self, body: Json) -> Json:
        if body["ilink_user_id"] not in self._windows:
            raise Refused(-4, "GetTypingTicket rpc failed", "no conversation with this user")
        return {"ret": 0, "typing_ticket": _ticket(body["ilink_user_id"])}

    def _typing(self, body: Json) -> Json:
        if body["typing_ticket"] != _ticket(body["ilink_user_id"]) or body.get("status", 1) not in (1, 2):
            raise ValueError("typing_ticket or status")
        return {"ret": 0}

    def _upload_url(self, body: Json) -> Json:
        if body["media_type"] not in (1, 2, 3, 4) or body["filesize"] != body["rawsize"] // 16 * 16 + 16:
            raise ValueError("media_type or filesize")
        if body["to_user_id"] not in self._windows or len(bytes.fromhex(body["aeskey"])) != 16:
            raise ValueError("to_user_id or aeskey")
        self._uploads[param := secrets.token_urlsafe(24)] = body
        if not self.full_urls:
            return {"upload_param": param}
        return {"upload_full_url": f"{self.url}/c2c/upload?encrypted_query_param={param}&filekey={body['filekey']}"}

    async def _cdn(self, request: web.Request) -> web.Response:
        plan, blob = self._uploads.get(request.query.get("encrypted_query_param", "")), await request.read()
        if plan is None or len(blob) != plan["filesize"]:
            self.violations.append("upload: unknown parameter or wrong size")
            return web.Response(status=400, headers={"x-error-message": "invalid upload"})
        self._blobs[param := secrets.token_urlsafe(24)] = blob
        return web.Response(headers={"x-encrypted-param": param})

    def _decrypt(self, media: Json) -> bytes:
        key = bytes.fromhex(base64.b64decode(media["aes_key"]).decode())
        cipher = ciphers.Cipher(ciphers.algorithms.AES(key), ciphers.modes.ECB()).decryptor()
        unpad = padding.PKCS7(128).unpadder()
        return unpad.update(cipher.update(self._blobs[media["encrypt_query_param"]])) + unpad.finalize()


def _noted(body: Json) -> Json:
    return {"ret": 0}


def _ticket(user: str) -> str:
    return base64.b64encode(hashlib.sha256(user.encode()).digest()).decode()


def _reply(body: Json) -> web.Response:
    return web.Response(body=json.dumps(body, ensure_ascii=False).encode(), content_type="application/octet-stream")
